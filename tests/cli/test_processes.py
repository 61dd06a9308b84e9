"""What needs a process of its own: signals and the UI's server."""

import json
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from tests.support import COMMAND, EXPLAINERS, stored_runs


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_during_training_kills_the_run_and_ends_the_sweep(workdir, number):
    with started("-m", "explainer=permutation,fastshap,exact") as process:
        while not any("train_loss" in run.data.metrics for run in stored_runs(workdir)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert [run.info.status for run in stored_runs(workdir)] == ["FINISHED", "KILLED"]
    assert "permutation" in out and "fastshap" not in out and "Traceback" not in err


def test_the_ui_links_to_the_runs_and_stops_cleanly(bones, workdir):
    bones("instances=5")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in bones("ui", "--port", str(port))[2]
    with started("ui", "--port", str(port)) as process:
        link = process.stdout.readline()
        match = re.fullmatch(
            rf"Open http://127.0.0.1:{port}/#/experiments/(\d+)/runs\?workflowType=machine_learning&\S+\n",
            link,
        )
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        query = json.dumps({"experiment_ids": [match[1]]})
        connection.request("POST", "/api/2.0/mlflow/runs/search", query, {"Content-Type": "application/json"})
        runs = json.load(connection.getresponse())["runs"]
        assert [run["info"]["run_name"] for run in runs] == ["monks kernelshap budget=128 seed=0"]
        connection.close()
    socket.create_server(("127.0.0.1", port)).close()


def test_help_lists_every_explainer_and_examples():
    text = subprocess.check_output([*COMMAND, "--help"], text=True)
    assert all(name in text for name in [*EXPLAINERS, "Examples:", "bones ui"])
