"""Serves MLflow's UI on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from tempfile import TemporaryFile

from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.urls import without_password
from bones.tracking.store.location import is_server
from bones.tracking.store.store import Store
from bones.tracking.ui.views import HOST, link_to_runs

_START_SECONDS = 180
# Only the link to all runs gets this advice. The button also saves the link's filter, and a sweep's filter
# would then hide the runs of every later sweep.
_KEEP_COLUMNS = 'To keep the columns on reload and Back, click "Override saved view" at this link, once.'


def serve(experiment: str, port: int) -> None:
    """Prints the link once the server answers, then serves until interrupted."""
    store = Store(experiment)
    store.close_dead_runs()
    if is_server(store.uri):
        print(f"The runs are at {link_to_runs(store)}\n{_KEEP_COLUMNS}")
        return
    _require_free(port)
    if not store.client.search_runs([store.experiment_id], max_results=1):
        say(f"{without_password(store.uri)} has no runs in {experiment!r} yet. Try: bones +experiment=quick")
    say("Starting MLflow's UI")
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", "--workers=1"]
    # MLflow's defaults start 16 processes, most of them for background jobs that BONES does not use.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri
    with TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            if _wait_until_up(server, port):
                link = link_to_runs(store, port=port)
                print(f"Open {link}\n{_KEEP_COLUMNS}\nCtrl-C stops the server.", flush=True)
                server.wait()
        finally:
            server.terminate()
            server.wait()
        log.seek(0)
        raise BonesError(f"MLflow's server stopped. Its last output was: {' '.join(log.readlines()[-3:])}")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise BonesError(f"Cannot use port {port}: {reason}. Choose another with --port.") from error


def _wait_until_up(server: "subprocess.Popen[bytes]", port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection(HOST, port, timeout=5)
        with suppress(OSError):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                connection.close()
                return True
        connection.close()
        time.sleep(0.2)
    return False
