import io
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image

import lesionlab
from lesionlab.errors import InputError
from lesionlab.server import uploads


@pytest.fixture(scope="module")
def client(server_url):
    with httpx.Client(base_url=server_url, trust_env=False, timeout=60) as http_client:
        yield http_client


@pytest.fixture
def jpeg_bytes(lesions):
    return (lesions / "images/SYN_0000000.jpg").read_bytes()


def post_image(client, contents, name="a.jpg", **fields):
    return client.post("/v1/predict", files={"image": (name, contents)}, data=fields)


def test_concurrent_responses_match_predict(client, run, other_lesions):
    table = lesionlab.predict(other_lesions, model=run).table
    with ThreadPoolExecutor(16) as pool:
        responses = pool.map(
            lambda name: post_image(client, (other_lesions / name).read_bytes(), name).json(), table["image"]
        )
    for response, row in zip(responses, table.to_dict("records"), strict=True):
        assert {name: response[name] for name in row} == pytest.approx(row, abs=1e-5)


def test_metadata_fields_are_parsed_like_table_cells(
    create_client, lesions, read_synthetic_table, jpeg_bytes, tmp_path
):
    run = lesionlab.train(lesions, method="metadata", out=tmp_path)
    metadata = {"age": "40-49", "sex": "F", "site": "Scalp"}
    table = read_synthetic_table(lesions)[["image_id"]].head(1).assign(**metadata)
    row = lesionlab.predict(lesions / "images/SYN_0000000.jpg", model=run, metadata=table).table.iloc[0]
    client = create_client(run)
    assert post_image(client, jpeg_bytes, **metadata).json()["p_mel"] == pytest.approx(row["p_mel"])
    assert post_image(client, jpeg_bytes).json()["p_mel"] != pytest.approx(row["p_mel"])


def test_invalid_request_gets_its_status_code_and_cause(client, jpeg_bytes, non_lesion_images):
    huge = io.BytesIO()
    Image.new("1", (13_000, 12_000)).save(huge, "PNG")
    for response, code, cause in (
        (post_image(client, b"not an image"), 422, "not an image"),
        (post_image(client, jpeg_bytes[:900]), 422, "cut off"),
        (post_image(client, jpeg_bytes, age="old"), 422, "age"),
        (post_image(client, huge.getvalue()), 413, "150 megapixels"),
        (client.post("/v1/predict", files={"photo": jpeg_bytes}), 422, "'image'"),
        (client.post("/v1/predict", json={}), 422, "multipart"),
        (
            client.post("/v1/predict", content=b"x", headers={"content-type": "multipart/form-data"}),
            422,
            "form",
        ),
        (client.get("/healthz", headers={"host": "clinic.example"}), 400, "Host"),
    ):
        assert response.status_code == code and cause in response.json()["detail"]
    rejected = post_image(client, non_lesion_images["blank"].read_bytes()).json()
    assert (rejected["status"], rejected["prediction"]) == ("unfamiliar", None)


def test_oversized_upload_is_rejected_before_the_body_is_sent(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=20) as connection:
        connection.sendall(
            b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000000\r\n\r\n"
        )
        assert b" 413 " in connection.recv(100)


def test_size_and_load_limits_apply_while_streaming(create_client, run, jpeg_bytes, monkeypatch):
    client = create_client(run)
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "MAX_FILE_BYTES", 0)
        headers = {"content-type": "multipart/form-data; boundary=b"}
        assert client.post("/v1/predict", content=iter([bytes(100_000)]), headers=headers).status_code == 413
    for limit in ("MAX_LOAD", "MAX_BUFFERED_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(uploads, limit, 0)
            response = post_image(client, jpeg_bytes)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert (
        post_image(client, jpeg_bytes).status_code == 200
        and "lesionlab_load 0.0" in client.get("/metrics").text
    )


def test_model_openapi_and_metrics_routes(client, jpeg_bytes):
    row, description = post_image(client, jpeg_bytes).json(), client.get("/v1/model").json()
    assert description["classes"] == ["bcc", "mel", "nv", "vasc"] and "<table>" in description["card_html"]
    responses = client.get("/openapi.json").json()["paths"]["/v1/predict"]["post"]["responses"]
    assert list(responses["200"]["content"]["application/json"]["schema"]["properties"]) == list(row)
    assert 'lesionlab_requests_total{code="200",route="/v1/predict"}' in client.get("/metrics").text


def test_token_is_required_and_file_names_are_not_logged(start_server, run, jpeg_bytes):
    with start_server("--model", run.out, LESIONLAB_TOKEN="secret") as (url, process):
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            status_codes = [client.get(path).status_code for path in ("/healthz", "/v1/model", "/metrics")]
            assert status_codes == [200, 401, 401]
            client.headers["authorization"] = "Bearer wrong"
            assert post_image(client, jpeg_bytes).status_code == 401
            client.headers["authorization"] = "Bearer secret"
            assert [post_image(client, file, "Doe.jpg").status_code for file in (jpeg_bytes, b"x")] == [
                200,
                422,
            ]
            client.get("/Doe.jpg")
            assert "Doe" not in client.get("/metrics").text
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == f"Stopped serving at {url}\n" and process.returncode == 0


def test_public_host_without_token_and_port_in_use_are_rejected(client, run, monkeypatch):
    monkeypatch.delenv("LESIONLAB_TOKEN", raising=False)
    with pytest.raises(InputError, match="needs a token"):
        lesionlab.serve(model=run, host="0.0.0.0")
    with pytest.raises(InputError, match="another --port"):
        lesionlab.serve(model=run, port=client.base_url.port)
