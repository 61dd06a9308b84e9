"""Real processes: the command, the command with a signal sent at a chosen point, and MLflow's server."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from bones.tracking.ui.server import _wait_until_up
from tests.helpers.common import COMMAND

_STRIKE = """
import os, pkgutil, signal, sys
import bones.tracking
from bones.cli import main

place, calls, number, victim, *sys.argv[1:] = sys.argv[1:]
owner, _, name = place.rpartition(".")
owner, calls = pkgutil.resolve_name(owner), iter(range(int(calls) - 1, -10**9, -1))
original = getattr(owner, name)

def struck(*given, **named):
    if next(calls) == 0:
        os.kill(int(victim) or os.getpid(), int(number))
    return original(*given, **named)

setattr(owner, name, struck)
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def struck(place, call, number, *arguments, victim=0):
    """Runs `bones`, and signals it (or the `victim`) at that `call` of the function named by `place`."""
    command = [sys.executable, "-c", _STRIKE, place, str(call), str(int(number)), str(victim), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@contextmanager
def started(*arguments):
    # A shell's background job ignores SIGINT, and so would its children unless a handler is set.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    signal.signal(signal.SIGINT, inherited)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def mlflow_server(folder, port):
    """Runs a server that also serves the artifacts. Yields its negated process group id, for signals."""
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    command += [f"--artifacts-destination={folder}/served"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    server = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
    try:
        assert _wait_until_up(server, port)
        yield -server.pid
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
