import hashlib
import io
import os
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bones.support.download import fetch, fetch_folder
from bones.support.errors import BonesError

CONTENT = b"1,2,3\n" * 50_000
SHA256 = hashlib.sha256(CONTENT).hexdigest()
NAME = "toy/table.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BONES_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    return tmp_path


@pytest.fixture
def server():
    """Answers each request with the next of `server.answers`: a body or an error status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = self.server.answers.pop(0)
            if isinstance(answer, int):
                return self.send_error(answer)
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT if CONTENT.startswith(answer) else answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/table.csv"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_with_progress(server, folder, monkeypatch, capsys):
    monkeypatch.setattr("bones.support.console._SECONDS_BETWEEN_LOG_LINES", 0)
    server.answers = [CONTENT, 500]
    assert fetch(NAME, server.url, SHA256) == fetch(NAME, server.url, SHA256) == folder / NAME
    assert (folder / NAME).read_bytes() == CONTENT
    assert server.answers == [500]
    assert "table.csv: 44%" in capsys.readouterr().err


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077], ids=oct)
def test_a_download_gets_the_mode_of_any_new_file(server, umask):
    server.answers, before = [CONTENT], os.umask(umask)
    try:
        path = fetch(NAME, server.url, SHA256)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o666 & ~umask


def test_a_mirrors_credentials_are_not_shown(server, capsys):
    server.answers = [403] * 3
    with pytest.raises(BonesError, match=f"Get it from {server.url} ") as raised:
        fetch(NAME, server.url.replace("//", "//me:hush@") + "?token=hush", SHA256)
    assert "hush" not in f"{raised.value} {capsys.readouterr().err}"


def test_an_error_and_a_cut_connection_are_retried(server):
    server.answers = [503, CONTENT[:1000], CONTENT]
    assert fetch(NAME, server.url, SHA256).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("answer", "reason"), [(CONTENT[::-1], "wrong checksum"), (404, "answered 404")], ids=["body", "status"]
)
def test_a_bad_download_is_explained_and_not_kept(server, folder, answer, reason):
    server.answers = [answer] * 3
    with pytest.raises(BonesError, match=reason):
        fetch(NAME, server.url, SHA256)
    assert [file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock"] == []


def test_offline_the_message_names_the_file_the_url_and_the_place(folder):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/source.csv"
        with pytest.raises(BonesError) as error:
            fetch(NAME, url, SHA256)
    assert all(part in str(error.value) for part in ("table.csv is missing", url, str(folder / NAME)))


def test_a_corrupt_file_is_refused_and_left_alone(server, folder):
    server.answers = [CONTENT]
    (folder / "toy").mkdir()
    (folder / NAME).write_bytes(CONTENT[:-6])
    with pytest.raises(BonesError, match="corrupt"):
        fetch(NAME, server.url, SHA256)
    assert (folder / NAME).read_bytes() == CONTENT[:-6]


def test_an_archive_is_verified_and_its_folder_put_in_place(server, folder):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(__file__, "photos-320/train/a.txt")
    md5 = hashlib.md5(packed.getvalue()).hexdigest()
    server.answers = [packed.getvalue() + b"!"] * 3
    with pytest.raises(BonesError, match=r"wrong checksum.*Unpack http"):
        fetch_folder("photos", server.url, md5)
    assert [each.name for each in folder.iterdir() if each.suffix != ".lock"] == []
    server.answers = [packed.getvalue()]
    assert fetch_folder("photos", server.url, md5) == fetch_folder("photos", server.url, md5)
    assert (folder / "photos/train/a.txt").read_text().startswith("import hashlib")


def test_an_archive_writes_nothing_outside_its_folder(server, folder):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(__file__, "photos/../../../outside.txt")
    server.answers = [packed.getvalue()]
    with pytest.raises(BonesError, match="outside its folder"):
        fetch_folder("photos", server.url, hashlib.md5(packed.getvalue()).hexdigest())
    assert not list(folder.rglob("outside.txt"))
