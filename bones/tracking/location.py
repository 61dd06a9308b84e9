"""Where the runs are stored, and how to link to them. Light to import."""

import argparse
import os
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit, urlunsplit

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
    path = unquote(uri.removeprefix(_SQLITE).partition("?")[0])
    return Path(path).resolve() if uri.startswith(_SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def without_password(uri: str) -> str:
    parts = urlsplit(uri)
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2])) if "@" in parts.netloc else uri


def runs_link(server: str, experiment_id: str) -> str:
    """Without `workflowType`, a fresh browser opens on MLflow's GenAI overview, with no runs in sight."""
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
