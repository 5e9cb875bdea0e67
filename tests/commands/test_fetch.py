"""Against a server on loopback. The catalogue is emptied first, so no test can reach a real host."""

import hashlib
import io
import logging
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lesionlab.commands.fetch import fetch
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.downloads.catalogue import PUBLIC_DATASETS, PublicDataset, RemoteFile
from lesionlab.errors import InputError

TABLE = b"image_id,dx\na,mel\nb,nv\n"
FILES = {
    "train/a.jpg": b"first image",
    "train/b.jpg": b"second",
    "LICENSE.txt": b"",
    "__MACOSX/._a.jpg": b"",
}


def create_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, range_header = self.server, self.headers["Range"]
        server.requests.append((self.path, range_header))
        start = (
            int(range_header.removeprefix("bytes=").rstrip("-"))
            if range_header and server.supports_range
            else 0
        )
        if self.path not in server.files:
            return self.send_error(404)
        body = server.files[self.path][start:]
        if not body:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.truncate_at.pop(self.path, None)])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        server.files = {"/labels.csv": TABLE, "/images.zip": create_zip(FILES)}
        server.requests, server.truncate_at, server.supports_range = [], {}, True
        base = f"http://127.0.0.1:{server.server_port}"
        table = RemoteFile("labels.csv", f"{base}/labels.csv", len(TABLE), hashlib.sha256(TABLE).hexdigest())
        files = (table, RemoteFile("images.zip", f"{base}/images.zip"))
        for name in list(PUBLIC_DATASETS):
            monkeypatch.delitem(PUBLIC_DATASETS, name)
        monkeypatch.setitem(PUBLIC_DATASETS, "tiny", PublicDataset("Tiny", "CC0", ("A. Author",), files))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def list_visible_names(directory):
    return sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))


def test_layout_and_attribution(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "lesionlab"):
        fetched = fetch("Tiny", out=tmp_path)
    files = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file())
    assert files == ["SOURCE.md", "images/a.jpg", "images/b.jpg", "labels.csv", "notices/images/LICENSE.txt"]
    assert "2 images" in fetched.summary()
    for text in (caplog.text, (tmp_path / "SOURCE.md").read_text()):
        assert "Licence: CC0" in text
        assert "Cite: A. Author" in text


@pytest.mark.parametrize("supports_range", [True, False])
def test_interrupted_download_resumes(tmp_path, server, supports_range):
    server.truncate_at["/images.zip"], server.supports_range = 50, supports_range
    with pytest.raises(InputError, match="was interrupted"):
        fetch("tiny", out=tmp_path)
    assert list_visible_names(tmp_path) == []
    fetch("tiny", out=tmp_path)
    assert server.requests[2:] == [("/images.zip", "bytes=50-")]
    assert (tmp_path / "images" / "a.jpg").read_bytes() == b"first image"


def test_a_download_stopped_after_its_last_byte(tmp_path):
    (tmp_path / ".lesionlab-downloads").mkdir()
    (tmp_path / ".lesionlab-downloads" / "labels.csv.partial").write_bytes(TABLE)
    fetch("tiny", out=tmp_path)
    assert (tmp_path / "labels.csv").read_bytes() == TABLE


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/labels.csv", TABLE + b"c,nv\n", "bytes instead of"),
        ("/labels.csv", TABLE.replace(b"mel", b"bcc"), "checksum"),
        ("/images.zip", b"<html>Log in</html>", "not a zip"),
        ("/images.zip", create_zip(FILES).replace(b"second", b"SECOND"), "CRC"),
        ("/images.zip", create_zip({"../a.jpg": b"x"}), "outside"),
        ("/images.zip", create_zip({"one/a.jpg": b"x", "two/a.jpg": b"y"}), "twice"),
    ],
    ids=["size", "checksum", "page", "crc", "escape", "twice"],
)
def test_invalid_file_is_rejected_and_downloaded_again(tmp_path, server, path, body, message):
    valid_body, server.files[path] = server.files[path], body
    with pytest.raises(InputError, match=message):
        fetch("tiny", out=tmp_path / "out")
    assert (list_visible_names(tmp_path), list_visible_names(tmp_path / "out")) == (["out"], [])
    server.files[path] = valid_body
    assert fetch("tiny", out=tmp_path / "out").images == 2


def test_table_in_a_zip_is_extracted_to_the_root(tmp_path, server):
    server.files["/images.zip"] = create_zip(FILES | {"Truth/truth.csv": TABLE})
    PUBLIC_DATASETS["tiny"] = replace(PUBLIC_DATASETS["tiny"], files=PUBLIC_DATASETS["tiny"].files[1:])
    fetch("tiny", out=tmp_path)
    assert (tmp_path / "truth.csv").read_bytes() == TABLE
    assert read_dataset(tmp_path).table[["label", "part"]].to_numpy().tolist() == [["mel", ""], ["nv", ""]]


def test_missing_file_full_disk_and_unknown_name(tmp_path, server, monkeypatch):
    with pytest.raises(InputError, match="Choose one of tiny"):
        fetch("huge", out=tmp_path)
    archive = server.files.pop("/images.zip")
    with pytest.raises(InputError, match=r"images\.zip.*404"):
        fetch("tiny", out=tmp_path)
    server.files["/images.zip"] = archive
    full = shutil.disk_usage(tmp_path)._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(InputError, match="Free some space"):
        fetch("tiny", out=tmp_path)


def test_overwrite_is_required_and_keeps_other_files(tmp_path, server):
    fetch("tiny", out=tmp_path)
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(InputError, match="--overwrite"):
        fetch("tiny", out=tmp_path)
    assert len(server.requests) == 2
    fetch("tiny", out=tmp_path, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "kept"
