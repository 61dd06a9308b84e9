"""What needs a process of its own: the UI's server, and the help."""

import json
import re
import socket
import subprocess
from http.client import HTTPConnection

import pytest

from tests.helpers.common import COMMAND, EXPLAINERS
from tests.helpers.processes import started


@pytest.mark.slow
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
