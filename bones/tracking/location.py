"""Where the runs are stored, and how to link to them. Light to import."""

import os
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit, urlunsplit

ARTIFACT_FOLDER = "mlartifacts"
DEFAULT_PORT = 5000
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path.cwd() / "mlflow.db")


def default_experiment() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "bones"


def sqlite_uri(path: Path) -> str:
    # Left as they are, these two characters would open another database without a word.
    return _SQLITE + str(path).replace("%", quote("%")).replace("?", quote("?"))


def sqlite_path(uri: str) -> Path | None:
    return (
        Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).resolve()
        if uri.startswith(_SQLITE)
        else None
    )


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def without_password(uri: str) -> str:
    parts = urlsplit(uri)
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2])) if "@" in parts.netloc else uri


def runs_link(server: str, experiment_id: str) -> str:
    """Without `workflowType`, a fresh browser opens on MLflow's GenAI overview, with no runs in sight."""
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
