"""A disk that fills during an import or an export gets one line, and costs nothing that was stored."""

import errno
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from zipfile import ZipFile

import pytest
from sqlalchemy import Engine, event

from bones.support.errors import BonesError
from bones.tracking.store.artifacts import Artifacts
from bones.tracking.store.store import Store
from tests.cli.launch.test_faults import OWN_MOUNTS, can_mount
from tests.helpers.common import COMMAND
from tests.tracking.sharing.exports import log_made_up, made_up, members_of, write_zip

THEIRS = [
    made_up(f"method{at}", at + 1) | {"curves": {"loss": [(step, 1.0) for step in range(1, 200)]}}
    for at in range(3)
]


@pytest.fixture
def store(workdir):
    log_made_up(store := Store("bones"), made_up("mine", 2))
    write_zip(workdir / "theirs.bones", members_of(*THEIRS))
    return store


@contextmanager
def full_database(spare_pages):
    """SQLite answers a limit on its pages with the very error of a full disk."""
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute("vacuum")
        most = database.execute("pragma page_count").fetchone()[0] + spare_pages
    limited = set()

    def limit(connection):
        limited.add(raw := connection.connection.driver_connection)
        raw.execute(f"pragma max_page_count = {most}")

    event.listen(Engine, "engine_connect", limit)
    try:
        yield
    finally:
        event.remove(Engine, "engine_connect", limit)
        for raw in limited:
            raw.execute(f"pragma max_page_count = {2**30}")


@contextmanager
def full_after(owner, name, calls):
    """The function at that place writes so many files, and then finds the disk full."""
    original, made = getattr(owner, name), []

    def write(*given, **named):
        made.append(given)
        if len(made) > calls:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(*given, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, write)
        yield


FULL = {
    "the database, at once": (
        lambda: full_database(0),
        "mlflow.db: OperationalError: database or disk is full",
    ),
    "the database, midway": (
        lambda: full_database(25),
        "mlflow.db: OperationalError: database or disk is full",
    ),
    "the artifacts": (lambda: full_after(shutil, "copyfile", 3), "No space left on device"),
    "the temporary folder": (lambda: full_after(Path, "write_bytes", 3), "device). TMPDIR moves"),
}


@pytest.mark.parametrize("place", FULL)
def test_an_import_that_fills_the_disk_adds_nothing_and_can_be_repeated(bones, store, workdir, place, caplog):
    filled, cause = FULL[place]
    files = {path: path.read_bytes() for path in workdir.glob("mlartifacts/*/*/*")}
    with filled():
        status, _, err = bones("import", "theirs.bones")
    assert status == 1 and len(err.splitlines()) == 1 and cause in err and "run the import again" in err
    assert not [record for record in caplog.records if record.exc_info]
    assert list(store.runs()["method"]) == ["mine"]
    assert {path: path.read_bytes() for path in workdir.glob("mlartifacts/*/*/*")} == files
    assert bones("import", "theirs.bones")[1].startswith("Added 3")
    runs = store.runs()
    assert len(runs) == 4 and all(store.artifacts.arrays(run_id, ("values",)) for run_id in runs["run_id"])


def test_an_export_that_fills_the_disk_keeps_the_earlier_one(bones, store, workdir):
    earlier = (workdir / "theirs.bones").read_bytes()
    with full_after(ZipFile, "writestr", 1):
        assert bones("export", "theirs.bones")[::2] == (
            1,
            "Error: Cannot write theirs.bones: No space left on device.\n",
        )
    assert (workdir / "theirs.bones").read_bytes() == earlier and not list(workdir.glob(".partial*"))


def test_arrays_that_do_not_fit_into_the_temporary_folder_do_not_pass_for_lost(store):
    store.artifacts.uris[run_id := store.runs()["run_id"][0]] = "mlflow-artifacts:/1"
    with (
        full_after(store.client, "download_artifacts", 0),
        pytest.raises(BonesError, match=f"{tempfile.gettempdir()} is full"),
    ):
        store.artifacts.arrays(run_id, ("values",))


def test_a_broken_download_is_tried_again_and_a_whole_one_is_kept_as_long_as_the_store(store, monkeypatch):
    run_id, download, folders = store.runs()["run_id"][0], store.client.download_artifacts, []

    def breaks_once(run_id, name, folder):
        folders.append(Path(folder))
        if len(folders) == 1:
            (folders[0] / name).write_bytes(b"PK")
            raise ConnectionError
        download(run_id, name, folder)

    monkeypatch.setattr(store.client, "download_artifacts", breaks_once)
    artifacts = Artifacts(store.client)
    artifacts.uris[run_id] = "mlflow-artifacts:/1"
    assert [list(artifacts.arrays(run_id, ("values",))) for _ in range(3)] == [[], ["values"], ["values"]]
    assert len(folders) == 2 and folders[1].parent.exists()
    del artifacts
    assert not folders[1].parent.exists()


@pytest.mark.slow
@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
def test_on_a_disk_that_is_really_full(store, workdir):
    size = (workdir / "mlflow.db").stat().st_size // 1024 + 150
    script = f"""mkdir disk && mount -t tmpfs -o size={size}k none disk && cp mlflow.db disk && cd disk
        "$0" import ../theirs.bones && exit 1
        mount -o remount,size=20m . && "$0" import ../theirs.bones"""
    ran = subprocess.run([*OWN_MOUNTS, "bash", "-c", script, *COMMAND], capture_output=True, text=True)
    assert ran.returncode == 0 and ran.stdout.startswith("Added 3"), ran.stderr
    assert "run the import again" in ran.stderr and "Traceback" not in ran.stderr
