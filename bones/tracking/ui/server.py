"""MLflow's UI on loopback."""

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
from bones.tracking.store.location import is_server, without_password
from bones.tracking.store.store import Store
from bones.tracking.ui.views import KEEP_COLUMNS, saved_view_link, server_link

_HOST = "127.0.0.1"
_START_SECONDS = 180


def serve(experiment: str, port: int) -> None:
    """Prints the link once the server answers, then serves until interrupted."""
    store = Store(experiment)
    store.close_dead_runs()
    if is_server(store.uri):
        print(f"The runs are at {server_link(store)}\n{KEEP_COLUMNS}")
        return
    _require_free(port)
    if not store.client.search_runs([store.experiment_id], max_results=1):
        say(f"{without_password(store.uri)} has no runs in {experiment!r} yet. Try: bones +experiment=quick")
    say("Starting MLflow's UI")
    command = [sys.executable, "-m", "mlflow", "server", f"--host={_HOST}", f"--port={port}", "--workers=1"]
    # MLflow's defaults start 16 processes, most of them to run jobs that a benchmark has no use for.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri
    with TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            if _wait_until_up(server, port):
                link = saved_view_link(store, f"http://{_HOST}:{port}")
                print(f"Open {link}\n{KEEP_COLUMNS}\nCtrl-C stops the server.", flush=True)
                server.wait()
        finally:
            server.terminate()
            server.wait()
        log.seek(0)
        raise BonesError(f"MLflow's server stopped. Its last words: {' '.join(log.readlines()[-3:])}")


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise BonesError(f"Cannot use port {port}: {reason}. Choose another with --port.") from error


def _wait_until_up(server: "subprocess.Popen[bytes]", port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection(_HOST, port, timeout=5)
        with suppress(OSError):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                connection.close()
                return True
        connection.close()
        time.sleep(0.2)
    return False
