"""Imported runs beside a store's own."""

import json
import tarfile
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from bones.report.plots.canvas import styles_for
from bones.report.plots.selection import _stored_plots
from bones.report.statistics.results import problem_results
from bones.tracking.store.store import Store
from tests.helpers.common import ROOT, stored_runs
from tests.tracking.sharing.exports import (
    MEASURE,
    REFERENCE,
    enter_new_store,
    everything_in,
    log_made_up,
    made_up,
    members_of,
    write_zip,
)

LATER = 1_750_000_000_000


@pytest.fixture
def store(workdir):
    store = Store("bones")
    log_made_up(store, made_up("mine", 2, seconds=0.25))
    store.repair_scores(store.runs())
    return store


@pytest.fixture
def receive(bones, tmp_path):
    def run(*runs, first_id=1):
        return bones(
            "import", str(write_zip(tmp_path / "theirs.bones", members_of(*runs, first_id=first_id)))
        )

    return run


def results(store):
    return problem_results(store.runs(), store.artifacts.arrays)


def p_scores(folder):
    return {run.data.tags["method"]: run.data.metrics.get("p_l1") for run in stored_runs(folder)}


def test_runs_join_the_leaderboard_and_a_second_import_changes_nothing(store, receive, workdir):
    trained = made_up("b", 5, suite="1") | {"curves": {"loss": [(10, 3.0), (20, 1.0)]}}
    theirs = made_up("a", 1), trained
    assert receive(*theirs)[1].startswith("Added 2 run(s)")
    assert p_scores(workdir) == {"mine": 0.75, "a": 1, "b": 0}
    table = store.runs().set_index("method")
    assert table["imported"].dropna().to_dict() == {"a": f"{1:032x}", "b": f"{2:032x}"}
    assert table["suite"].dropna().to_dict() == {"b": "1"}
    history = store.client.get_metric_history(table.loc["b", "run_id"], "loss")
    assert [(point.step, point.value) for point in history] == trained["curves"]["loss"]

    before = everything_in(workdir)
    assert "2 run(s) were there already" in receive(*theirs)[1] and everything_in(workdir) == before
    store.client.delete_run(table.loc["a", "run_id"])
    assert "1 run(s) were deleted" in receive(*theirs)[1] and p_scores(workdir) == {"mine": 1, "b": 0}


def test_times_of_other_stores_stay_apart_on_a_processor_of_the_same_name(store, receive):
    receive(made_up("mine", 4, seed=1, seconds=1), made_up("mine", 6, seed=2, seconds=4) | {"store": "f" * 8})
    found = results(store)
    assert found.methods.loc["mine", ["l1", "seeds"]].tolist() == [4, 3]
    assert {setup: times.loc["mine", "inference_seconds"] for setup, times in found.times.items()} == {
        "Chip (1 thread, basic launcher)": 0.25,
        "Chip (1 thread, basic launcher, imported from 0a0b0c0d)": 1,
        "Chip (1 thread, basic launcher, imported from ffffffff)": 4,
    }


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"method_version": "source-1"},
        {"metric.l1": json.dumps(MEASURE | {"version": "9", "best": "high"})},
    ],
    ids=["the same seed", "other code", "another metric"],
)
def test_a_newer_imported_run_does_not_displace_the_stores_own(store, receive, tags):
    assert receive(made_up("mine", 1, start_time=LATER, **tags))[0] == 0
    found = results(store)
    assert found.methods["l1"].to_dict() == {"mine": 2} and found.metrics["l1"].best == "low"


OTHER_PROBLEMS = {
    "reference": {"reference": REFERENCE[:, ::-1]},
    "instances": {"reference": REFERENCE[:2]},
    "players": {"reference": np.tile(REFERENCE, 2)},
    "modality": {"modality": "plain"},
}


@pytest.mark.parametrize("part", OTHER_PROBLEMS)
def test_a_run_that_claims_a_local_problem_falsely_refuses_the_whole_file(store, receive, workdir, part):
    before = everything_in(workdir)
    status, _, err = receive(made_up("a", 1, problem_id="other"), made_up("b", 1, **OTHER_PROBLEMS[part]))
    assert status == 1 and f"`{part}`" in err and everything_in(workdir) == before


def test_a_reference_that_differs_by_rounding_is_the_same(store, receive):
    assert receive(made_up("a", 1, reference=REFERENCE + 1e-6))[0] == 0
    assert list(results(store).methods.index) == ["a", "mine"]


@pytest.mark.parametrize("part", ["reference", "instances"])
def test_a_false_claim_is_left_out_once_the_problem_is_built_here(receive, workdir, capsys, part):
    assert receive(made_up("a", 1, start_time=LATER, **OTHER_PROBLEMS[part]))[0] == 0
    log_made_up(store := Store("bones"), made_up("mine", 2))
    assert list(results(store).methods.index) == ["mine"] and "are left out" in capsys.readouterr().err
    assert receive(made_up("b", 1), first_id=2)[0] == 0
    assert list(results(store).methods.index) == ["b", "mine"]


@pytest.mark.parametrize(
    ("step", "error"), [("log_artifacts", MlflowException("full")), ("set_terminated", KeyboardInterrupt())]
)
def test_an_interrupted_import_leaves_nothing_and_can_be_run_again(
    store, receive, workdir, monkeypatch, step, error
):
    theirs, original, seen = (made_up("a", 1), made_up("b", 5)), getattr(MlflowClient, step), []

    def second_call_fails(*arguments):
        seen.append(list(store.runs()["method"]))
        if len(seen) == 2:
            raise error
        original(*arguments)

    monkeypatch.setattr(MlflowClient, step, second_call_fails)
    assert receive(*theirs)[0] in (1, 130) and p_scores(workdir) == {"mine": 1}
    assert receive(*theirs)[0] == 0 and p_scores(workdir) == {"mine": 0.75, "a": 1, "b": 0}
    assert seen == [["mine"]] * 4 and len(stored_runs(workdir)) == 3


def test_an_import_that_could_not_clear_up_counts_for_nothing_until_the_next_does(
    store, receive, workdir, monkeypatch
):
    """It stops at the last moment, and leaves what SIGKILL would: finished runs, and a lock that is free."""
    theirs = made_up("a", 1), made_up("b", 5)
    with monkeypatch.context() as patch:
        patch.setattr("bones.tracking.store.liveness._end", Mock(side_effect=MlflowException("gone")))
        assert receive(*theirs)[0] == 1
    assert len(stored_runs(workdir)) == 3 and list(store.runs()["method"]) == ["mine"]
    assert receive(*theirs)[1].startswith("Added 2") and len(stored_runs(workdir)) == 3
    assert p_scores(workdir) == {"mine": 0.75, "a": 1, "b": 0}


def test_a_server_that_cannot_delete_an_experiments_tag_takes_imports_and_later_jobs(
    store, receive, workdir, monkeypatch
):
    monkeypatch.setattr(MlflowClient, "delete_experiment_tag", Mock(side_effect=MlflowException("404")))
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_terminated", Mock(side_effect=MlflowException("gone")))
        assert receive(made_up("a", 1))[0] == 1
    assert receive(made_up("a", 1))[0] == 0
    store.close_dead_runs()
    assert sorted(store.runs()["method"]) == ["a", "mine"] and len(stored_runs(workdir)) == 2


def test_images_are_drawn_from_any_run_that_has_them_and_else_as_bars(receive, workdir):
    def plots():
        found, read = results(store), store.artifacts.arrays
        return [plot.name for plot in _stored_plots(found, read, styles_for(found.methods["series"]), 0)]

    theirs, mine = made_up("a", 1, modality="image"), made_up("mine", 2, modality="image")
    theirs["arrays"]["without_data"] = True
    mine["arrays"] |= {"images": np.zeros((3, 2, 2, 3), np.uint8), "regions": [[0, 1]] * 2}
    mine["arrays"] |= {"classes": ["cat"], "target": [0, 0, 0]}
    store = Store("bones")
    assert receive(theirs)[0] == 0 and plots() == ["attributions", "instance"]
    log_made_up(store, mine)
    assert plots() == ["heat_maps"]


@pytest.mark.parametrize(
    "archive",
    sorted((ROOT / "tests/tracking/released/archives").glob("*.tar.xz")),
    ids=lambda path: path.name,
)
@pytest.mark.slow
def test_the_runs_of_an_earlier_release_are_exported_whole(
    bones, tmp_path, workdir, empty_database, monkeypatch, archive
):
    from mlflow.db import upgrade

    with tarfile.open(archive) as members:
        members.extractall(workdir, filter="data")
    upgrade.callback("sqlite:///mlflow.db")
    assert bones("export", "../old.bones")[0] == 0
    there = enter_new_store(tmp_path / "there", empty_database, monkeypatch)
    assert bones("import", "../old.bones")[0] == 0
    sent, received = (
        pd.DataFrame(
            [{**run.data.metrics, "name": run.info.run_name, "status": run.info.status} for run in runs]
        )
        for runs in (stored_runs(workdir), stored_runs(there))
    )
    own_curve = "loss"  # A plug-in reported it.
    # The migration adds the medians, and finds that the user's metric `absolute` is L1, which has a P-score.
    migrated = [name for name in set(received) - set(sent) if name.endswith(("_median", "p_absolute"))]
    sent, received = sent.drop(columns=own_curve, errors="ignore"), received.drop(columns=migrated)
    pd.testing.assert_frame_equal(sent, received, check_like=True)
