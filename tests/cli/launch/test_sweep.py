"""A real sweep, through the installed command, into a store that it creates."""

import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from tests.helpers.common import COMMAND, client_of, stored_arrays, stored_runs, tied_kendall

pytestmark = pytest.mark.xdist_group("one sweep for all")

TRADITIONAL = ["exact", "monte_carlo", "permutation", "kernelshap", "unbiased_kernelshap"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a sweep")
    commands = [
        ["+experiment=quick", f"explainer={','.join(TRADITIONAL)}", "seed=0,1"],
        ["explainer=fastshap", "explainer.steps=80"],
    ]
    ran = [
        subprocess.run(COMMAND + each, cwd=folder, capture_output=True, text=True, check=True)
        for each in commands
    ]
    return SimpleNamespace(folder=folder, ran=ran, runs=stored_runs(folder))


def test_every_job_is_a_finished_run_with_its_tags(sweep):
    assert [run.info.status for run in sweep.runs] == ["FINISHED"] * 11
    tags = [run.data.tags for run in sweep.runs]
    assert [each["explainer"] for each in tags[::2]] == [*TRADITIONAL, "fastshap"]
    assert [each["family"] for each in tags] == ["traditional"] * 10 + ["neural"]
    assert {(each["dataset"], each["blackbox"], each["estimand"]) for each in tags} == {
        ("monks", "mlp", "game")
    }
    assert len({each["problem_id"] for each in tags}) == 1
    assert len({each["sweep"] for each in tags[:10]}) == 1 and tags[10]["sweep"] != tags[0]["sweep"]
    assert sweep.runs[3].info.run_name == "monks monte_carlo budget=32 seed=1"


def test_a_run_records_its_configuration_and_dataset(sweep):
    client = client_of(sweep.folder)
    run = client.get_run(sweep.runs[3].info.run_id)
    expected = {
        "budget": "32",
        "game.removal": "marginal",
        "train_size": "302",
        "validation_size": "130",
        "players": "6",
    }
    assert run.data.params.items() >= expected.items()
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["monks"]
    client.download_artifacts(run.info.run_id, "config.yaml", str(sweep.folder))
    config = yaml.safe_load((sweep.folder / "config.yaml").read_text())
    assert (config["seed"], config["tracking"]["experiment"]) == (1, "bones")


def test_the_metrics_follow_from_the_artifact(sweep):
    for run in sweep.runs:
        arrays = stored_arrays(sweep.folder, run)
        values, reference = arrays["values"], arrays["reference"]
        assert {arrays[name].shape for name in ("values", "reference", "x", "background")} == {(100, 6)}
        assert {arrays[name].shape for name in ("target", "full", "empty")} == {(100,)}
        assert arrays["players"][4] == "jacket_color" and set(arrays["x"][:, 4]) == {1, 2, 3, 4}
        expected = {
            "l1": np.abs(values - reference).sum(1).mean(),
            "l2": np.square(values - reference).sum(1).mean(),
            "kendall": tied_kendall(sweep.folder, run),
            "efficiency_gap": np.abs(values.sum(1) - arrays["full"] + arrays["empty"]).mean(),
            "reference_l1": 0,
        }
        assert {name: run.data.metrics[name] for name in expected} == pytest.approx(expected)
        assert run.data.metrics["blackbox_accuracy"] > 0.97


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_p_covers_both_commands(sweep, distance):
    methods = np.array([run.data.tags["method"] for run in sweep.runs])
    measured = np.array([run.data.metrics[distance] for run in sweep.runs])
    means = np.array([measured[methods == method].mean() for method in methods])
    expected = 1 - (means - means.min()) / (means.max() - means.min())
    assert [run.data.metrics[f"p_{distance}"] for run in sweep.runs] == pytest.approx(expected)


def test_fastshap_has_a_falling_curve_and_its_costs(sweep):
    run = sweep.runs[-1]
    for name in ("train_loss", "held_out_loss"):
        curve = client_of(sweep.folder).get_metric_history(run.info.run_id, name)
        assert [point.step for point in curve] == list(range(2, 81, 2))
        assert curve[-1].value < curve[0].value
    assert run.data.metrics["train_model_rows"] > 80 * 128 * 128
    assert run.data.metrics["inference_model_rows"] == 1


def test_each_run_has_a_figure_and_the_sweep_a_summary(sweep):
    client, (summary,) = client_of(sweep.folder), stored_runs(sweep.folder, summaries=True)
    for run in sweep.runs:
        assert "attributions.png" in [each.path for each in client.list_artifacts(run.info.run_id)]
    assert (
        summary.data.tags["sweep"] == sweep.runs[0].data.tags["sweep"] and summary.info.status == "FINISHED"
    )
    assert re.search(r"^ *1  +exact  ", summary.data.tags["mlflow.note.content"], re.MULTILINE)
    files = {path.name for path in (sweep.folder / "mlartifacts" / summary.info.run_id).rglob("*")}
    assert {"index.html", "leaderboard.csv", "quadrant.png", "attributions.png"} <= files
    assert f"viewStateShareKey={summary.data.tags['sweep']}" in sweep.ran[0].stdout


def test_the_terminal_shows_a_leaderboard_and_nothing_from_libraries(sweep):
    for ran in sweep.ran:
        assert (
            re.search(r"^exact +0 +0 +0 +1.000 +1.00 +1.00", ran.stdout, re.MULTILINE)
            and "bones ui" in ran.stdout
        )
        ours = r"(\[\d+\] )?monks .* seed=\d|  (Training|Computing).*"
        assert [line for line in ran.stderr.splitlines() if not re.fullmatch(ours, line)] == []
    assert {"mlflow.db", "mlartifacts", "outputs"} <= (left := {file.name for file in sweep.folder.iterdir()})
    assert not left & {"mlruns", "lightning_logs"}
