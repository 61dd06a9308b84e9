"""Where the runs are stored, and how to link to them. Light to import."""

import argparse
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from bones.support.urls import without_password as without_password

ARTIFACT_FOLDER = "mlartifacts"
DEFAULT_PORT = 5000
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path.cwd() / "mlflow.db")


def command_parser(command: str, description: str) -> argparse.ArgumentParser:
    """The parser of a command that works on one experiment's stored runs."""
    parser = argparse.ArgumentParser(f"bones {command}", description=description)
    usual = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "bones"
    parser.add_argument("--experiment", default=usual, metavar="NAME", help="default: %(default)s")
    return parser


def sqlite_uri(path: Path) -> str:
    # Left as they are, these two characters would open another database without a word.
    return _SQLITE + str(path).replace("%", quote("%")).replace("?", quote("?"))


def sqlite_path(uri: str) -> Path | None:
    """The database's file, if the store is SQLite."""
    found = re.match(r"sqlite(?:\+\w+)?:///([^?]*)", uri)
    return Path(unquote(found[1])).resolve() if found else None


def is_server(uri: str) -> bool:
    """Whether the store has a UI of its own, and keeps the artifacts itself."""
    return uri.startswith(("http://", "https://", "databricks://")) or uri == "databricks"


def runs_link(server: str, experiment_id: str) -> str:
    """Without `workflowType`, a fresh browser opens on MLflow's GenAI overview, with no runs in sight."""
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
