"""Locates the store. This module imports quickly, without MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote

ARTIFACT_FOLDER = "mlartifacts"
DEFAULT_PORT = 5000
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    """Returns `MLFLOW_TRACKING_URI`, or else the URI of mlflow.db in the working directory."""
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path.cwd() / "mlflow.db")


def sqlite_uri(path: Path) -> str:
    """Returns the URI of a database file. An unquoted % or ? would silently open another file."""
    return _SQLITE + str(path).replace("%", quote("%")).replace("?", quote("?"))


def sqlite_path(uri: str) -> Path | None:
    """Returns the database's file if the store is SQLite, and otherwise None."""
    found = re.match(r"sqlite(?:\+\w+)?:///([^?]*)", uri)
    if found and "uri" in parse_qs(uri.partition("?")[2]):  # SQLite's own form: file:PATH?mode=ro&uri=true
        return Path(unquote(re.sub("^file:(//)?", "", found[1]))).resolve()
    return Path(unquote(found[1])).resolve() if found else None


def is_read_only(uri: str) -> bool:
    """Returns whether the URI asks SQLite to open the database without writing to it."""
    return bool(re.search(r"[?&](mode=ro|immutable=(1|true))(&|$)", uri))


def is_server(uri: str) -> bool:
    """Returns whether the store has its own UI and keeps the artifacts itself."""
    return uri.startswith(("http://", "https://", "databricks://")) or uri == "databricks"
