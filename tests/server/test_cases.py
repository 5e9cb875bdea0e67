"""Requests with several images, further inputs, a spreadsheet or a reference set."""

import asyncio
import json
import threading

import pandas as pd
import pytest

import lesionlab
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.member import Member
from lesionlab.model.metadata import Metadata
from lesionlab.server.overlays import OverlayRenderer
from lesionlab.server.similar_cases import SimilarCaseFinder


@pytest.fixture(scope="module")
def client(create_client, detailed_run):
    return create_client(detailed_run)


def post_images(client, paths, route="/v1/predict", **fields):
    return client.post(
        route, files=[("image", (path.name, path.read_bytes())) for path in paths], data=fields
    )


def post_table(client, text, names):
    return client.post("/v1/table", files={"table": ("cases.csv", text), "images": json.dumps(names)})


def test_several_images_match_predict_per_lesion(client, detailed_run, image_paths, blurred_path):
    paths, image_types = [blurred_path, *image_paths[:3]], ["", "dermoscopy", "dermoscopy", "close-up"]
    values = {"age": "0", "diameter_mm": "9,5 mm", "itch": "Often"}
    columns = {"image": [path.name for path in paths], "lesion": "A", "image_type": image_types, **values}
    table = lesionlab.predict(
        paths, model=detailed_run, metadata=pd.DataFrame(columns), per_lesion=True
    ).table
    (expected,) = table.drop(columns="lesion").to_dict("records")
    content = post_images(client, paths, "/v1/explain", image_type=image_types, **values).json()
    assert {name: content[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert content["inputs"] == {"age": 0, "sex": None, "site": None, "diameter_mm": 9.5, "itch": "often"}
    assert content["threshold"] == Ensemble(detailed_run).manifest.lesion_rule.threshold
    assert [image["status"] for image in content["images"]] == ["unfamiliar", "ok", "ok", "ok"]
    assert "focus" in content["images"][0]["advice"] and content["map"]
    assert content["photograph"] == post_images(client, paths[1:], "/v1/preview").json()["photograph"]


def test_invalid_case_is_rejected_with_its_cause(client, image_paths):
    contents = image_paths[0].read_bytes()
    for response, cause in (
        (post_images(client, image_paths[:1], diameter_mm="wide"), "diameter_mm must be a number"),
        (post_images(client, image_paths[:2], image_type="clinical"), "got 1 for 2 images"),
        (post_images(client, image_paths[:17]), "over 16 files"),
        (post_images(client, image_paths[:1], "/v1/explain?class=wart"), "class must be one of"),
        (client.post("/v1/predict", files={"image": contents, "image2": contents}), "another field"),
        (client.post("/v1/predict", files=[("image", b"x"), ("image", b"y")]), "cannot be used"),
        (client.post("/v1/preview", files={"image": b"x"}), "cannot be used"),
    ):
        assert response.status_code == 422 and cause in response.json()["detail"]


def test_unknown_category_is_reported_as_ignored(client, image_paths):
    content = post_images(client, image_paths[:1], itch="at night").json()
    assert content["ignored_inputs"] == ["itch"]
    assert content["p_malignant"] == post_images(client, image_paths[:1]).json()["p_malignant"]


def test_threshold_option_sets_the_flag_and_is_stated_beside_the_card(
    client, create_client, detailed_run, image_paths
):
    for threshold in (0, 1):
        other_client = create_client(detailed_run, threshold=threshold)
        content = post_images(other_client, image_paths[:1]).json()
        assert (content["threshold"], content["flagged"]) == (threshold, threshold == 0)
    assert "at another threshold" in other_client.get("/v1/model").json()["card_html"]
    assert "at another threshold" not in client.get("/v1/model").json()["card_html"]


def test_spreadsheet_rows_are_parsed_and_lesions_are_scoped_by_patient(client):
    text = "photo;patient;lesion;Age;sex;site;diameter_mm\n"
    text += "a;P1;1;45,5;F;Scalp;\nb;P1;1;45.5;f;ear;3\nc;P2;1;old;M;;n/a\n"
    rows = post_table(client, text, ["x/a.jpg", "x/b.jpg", "x/c.jpg", "x/d.jpg"]).json()["rows"]
    assert [row and row["inputs"] for row in rows] == [
        {"age": "45.5", "sex": "female", "site": "head/neck"},
        {"age": "45.5", "sex": "female", "site": "head/neck", "diameter_mm": "3"},
        {"age": "old", "sex": "male"},
        None,
    ]
    assert rows[0]["lesion"] == rows[1]["lesion"] != rows[2]["lesion"]


def test_unusable_spreadsheet_is_rejected_with_its_cause(client):
    for text, names, cause in (
        ("image,age\nb,40\n", ["a.jpg"], "cases.csv names none of the images"),
        ("image,age\na,40\n", ["x/a.jpg", "y/a.jpg"], "matches both 'x/a.jpg' and another image"),
        ("image,age\na,40\na,50\n", ["a.jpg"], "two ages"),
        ("", ["a.jpg"], "no rows"),
        ("image,age\na,40\n", {"a": 1}, "JSON array"),
    ):
        response = post_table(client, text, names)
        assert response.status_code == 422 and cause in response.json()["detail"]


def test_similar_cases_match_find_similar(detailed_run, other_lesions, image_paths, blurred_path):
    classifier = lesionlab.load_model(detailed_run)
    case_finder = SimilarCaseFinder(classifier, other_lesions)
    cases = case_finder.find_cases(image_paths[0].read_bytes())
    expected = classifier.find_similar(image_paths[0], other_lesions)
    assert [case["other"] for case in cases] == list(expected["other"]) and len(cases) == 5
    assert image_paths[0].stem not in list(expected["other"])
    assert all(case["photograph"].startswith("data:image/jpeg") for case in cases)
    assert case_finder.find_cases(blurred_path.read_bytes()) == []


def test_cancelled_map_stops_the_networks(detailed_run, image_paths, monkeypatch):
    has_started, may_continue, chunk_sizes = threading.Event(), threading.Event(), []
    compute_outputs = Member.compute_outputs

    def compute_after_signal(member, images, views=None):
        has_started.set()
        may_continue.wait(30)
        chunk_sizes.append(len(images))
        return compute_outputs(member, images, views)

    async def count_images_after_cancellation():
        arguments = image_paths[0].read_bytes(), Metadata.create_unknown(1), "mel"
        tasks = [asyncio.create_task(renderer.render_images(*arguments)) for _ in range(2)]
        await asyncio.to_thread(has_started.wait, 30)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        may_continue.set()
        assert (await renderer.render_images(*arguments))["map"]
        return sum(chunk_sizes)

    monkeypatch.setattr(Member, "compute_outputs", compute_after_signal)
    monkeypatch.setattr("lesionlab.server.overlays.get_thread_count", lambda: 2)
    renderer = OverlayRenderer(Ensemble(detailed_run))
    # One chunk of the running map, nothing of the queued one, and all 37 images of the last.
    assert asyncio.run(count_images_after_cancellation()) == 4 + 37
