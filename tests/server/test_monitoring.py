"""Request ids, the audit log and the drift metrics."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lesionlab.errors import InputError
from lesionlab.model.ensemble import Ensemble
from lesionlab.server.audit_log import AuditLog


def post_path(client, path, route="/v1/predict", **fields):
    return client.post(route, files={"image": ("Doe.jpg", path.read_bytes())}, data=fields)


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        ":".join([sample.name.removeprefix("lesionlab_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_audit_log_has_one_line_per_request_and_no_patient_data(
    create_client, detailed_run, image_paths, tmp_path, monkeypatch
):
    client = create_client(detailed_run, AuditLog(path := tmp_path / "audit.jsonl"))
    responses = [
        post_path(client, image_paths[0], age="63", sex="female", site="scalp", itch="often"),
        post_path(client, image_paths[0], age="Doe"),
        client.get("/Doe.jpg?name=Doe"),
        client.get("/healthz", headers={"host": "doe.example"}),
    ]
    monkeypatch.setattr(Ensemble, "predict_batch", lambda *_: 1 / 0)
    responses.append(post_path(client, image_paths[0]))
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record["code"] for record in records] == [200, 422, 404, 400, 500]
    assert [record["request_id"] for record in records] == [
        item.headers["x-request-id"] for item in responses
    ]
    assert len({record["request_id"] for record in records}) == 5
    content = responses[0].json()
    assert responses[0].headers["x-model-id"] == content["model_id"] == Ensemble(detailed_run).model_id
    shared_keys = ["request_id", "model_id", "status", "p_malignant", "threshold", "flagged"]
    assert records[0].keys() == {"time", "route", "code", "seconds", "image_count", *shared_keys}
    assert all(records[0][key] == content[key] for key in shared_keys)
    assert "doe" not in path.read_text().lower() and path.stat().st_mode & 0o077 == 0


def test_audit_log_appends_follows_rotation_and_changes_no_other_file(tmp_path, caplog):
    path = tmp_path / "logs/audit.jsonl"
    with pytest.raises(InputError, match="cannot be written"):
        AuditLog(path)
    path.parent.mkdir()
    for index in range(2):
        (audit_log := AuditLog(path)).append_record(index=index)
    rotated_path = path.rename(tmp_path / "audit.1")
    audit_log.append_record(index=2)
    assert [len(item.read_text().splitlines()) for item in (rotated_path, path)] == [2, 1]
    path.write_text("image,label\n")
    with pytest.raises(InputError, match="is not an audit log"):
        AuditLog(path)
    path.parent.rename(tmp_path / "moved")
    audit_log.append_record(index=3)
    assert '"index": 3' in caplog.text


def test_drift_metrics(create_client, detailed_run, image_paths, blurred_path):
    client = create_client(detailed_run)
    rows = [post_path(client, path).json() for path in image_paths[:9]]
    post_path(client, blurred_path)
    post_path(client, image_paths[0], "/v1/predict?repeat=true")
    metrics = read_metrics(client)
    assert (metrics["rejection_rate"], metrics["rejection_window"], metrics["flag_window"]) == (0.1, 10, 9)
    assert metrics["flag_rate"] == pytest.approx(sum(row["flagged"] for row in rows) / 9)
    assert metrics["p_malignant_bucket:0.3"] == sum(row["p_malignant"] <= 0.3 for row in rows)
    assert 0 < metrics["expected_p_malignant:0.3"] < metrics["expected_p_malignant:1.0"] == pytest.approx(1)
    expected_at_threshold = read_metrics(create_client(detailed_run, threshold=0.3))["expected_flag_rate"]
    assert expected_at_threshold == pytest.approx(1 - metrics["expected_p_malignant:0.3"])
    manual = Path(__file__).parents[2] / "docs/serving.md"
    assert set(re.findall(r"\blesionlab_(\w+_(?:rate|window))", manual.read_text())) <= metrics.keys()
