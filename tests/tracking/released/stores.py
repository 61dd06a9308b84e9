"""Unpacks what a release stored, so that a test can read it and add runs to it."""

import shutil
import sqlite3
import subprocess
import sys
import tarfile

from tests.helpers.common import ROOT

STORES = ROOT / "tests/tracking/released/archives"


def unpack(release, user_files, folder):
    """Fills the folder with a user's files and what the release made of them, in today's MLflow schema."""
    shutil.copytree(user_files, folder, dirs_exist_ok=True)
    with tarfile.open(STORES / f"{release}.tar.xz") as members:
        members.extractall(folder, filter="data")
    upgrade = [sys.executable, "-m", "mlflow", "db", "upgrade", "sqlite:///mlflow.db"]
    subprocess.run(upgrade, cwd=folder, check=True)
    return folder


def copy_store(unpacked, folder):
    """The copy's new artifacts go into its own folder."""
    shutil.copytree(unpacked, folder, dirs_exist_ok=True)
    with sqlite3.connect(folder / "mlflow.db") as database:
        database.execute("update experiments set artifact_location = ?", [(folder / "mlartifacts").as_uri()])
    database.close()
    return folder


def identity(run):
    return run.data.tags["problem_id"], run.data.tags["method"], run.data.params["seed"]
