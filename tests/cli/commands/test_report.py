import html
import shutil
import subprocess
import sys
import tarfile

import pandas as pd
import pytest
from mlflow.entities import Metric, Param

from tests.helpers.common import ROOT, client_of, stored_runs, tied_kendall


@pytest.fixture
def without_plots(monkeypatch):
    monkeypatch.setattr("bones.report.output.contents.problem_plots", lambda *_: iter(()))


def leaderboards(folder):
    return pd.concat([pd.read_csv(path) for path in folder.glob("*/leaderboard.csv")]).set_index("method")


def test_runs_are_chosen_and_a_deleted_one_leaves_p_repaired(bones, workdir, without_plots):
    bones("-m", "explainer=exact,kernelshap,unbiased_kernelshap", "budget=16", "instances=20")
    bones("game.output=logit", "instances=20")
    assert bones("report", "--sweep", "last", "--out", "last")[0] == 0
    assert list(leaderboards(workdir / "last").index) == ["kernelshap budget=128"]
    assert "Did you mean monks" in bones("report", "--dataset", "monk")[2]
    assert "is not one of the instances" in bones("report", "--instance", "20")[2]

    _, second, worst, _ = stored_runs(workdir)
    client_of(workdir).delete_run(worst.info.run_id)
    status, out, _ = bones("report", "--dataset", "monks", "--volume", "1e3", "--max-error", "1e-3")
    assert status == 0 and "unbiased" not in out and "the cheapest is exact" in out
    assert stored_runs(workdir)[1].data.metrics["p_l1"] == 0 < second.data.metrics["p_l1"]
    assert leaderboards(workdir / "report").loc["kernelshap budget=16", "l1"] == pytest.approx(
        second.data.metrics["l1"]
    )


def test_no_store_is_made_where_there_is_none(bones, workdir):
    (workdir / "mlflow.db").unlink()
    assert "has no runs" in bones("report")[2] and not list(workdir.iterdir())


@pytest.mark.slow
def test_more_than_a_thousand_runs(bones, workdir, without_plots):
    bones("instances=5")
    client, (first,) = client_of(workdir), stored_runs(workdir)
    for seed in range(1, 1011):
        run = client.create_run(first.info.experiment_id, tags=first.data.tags).info
        metrics = [
            Metric(key, seed if key == "l1" else value, 0, 0) for key, value in first.data.metrics.items()
        ]
        client.log_batch(run.run_id, metrics, [Param("seed", str(seed))])
        client.set_terminated(run.run_id)
        shutil.copytree(workdir / "mlartifacts" / first.info.run_id, workdir / "mlartifacts" / run.run_id)
    assert bones("report")[0] == 0
    assert leaderboards(workdir / "report")[["seeds", "l1"]].to_numpy().tolist() == [
        pytest.approx([1011, 505])
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "archive",
    sorted((ROOT / "tests/tracking/released/archives").glob("*.tar.xz")),
    ids=lambda path: path.name,
)
def test_a_store_of_an_earlier_release_is_reported_whole(bones, workdir, archive):
    with tarfile.open(archive) as members:
        members.extractall(workdir, filter="data")
    subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", "sqlite:///mlflow.db"], check=True)
    runs = stored_runs(workdir)
    status, out, err = bones("report")
    assert status == 0 and "Warning" not in err and "no stored arrays" not in out
    table = leaderboards(workdir / "report").reset_index().dropna(subset="problem_id")  # Not the suite's.
    table = table.set_index(["problem_id", "method"]).sort_index()
    finished = [run for run in runs if "l1" in run.data.metrics]
    rows = [{**run.data.tags, **run.data.metrics} for run in finished]
    for row, run in zip(rows, finished, strict=True):
        row |= {"kendall": tied_kendall(workdir, run)} if "kendall" in row else {}
    stored = pd.DataFrame(rows).groupby(["problem_id", "method"])
    measures = ["l1", "l2", "kendall", "p_l1", "train_seconds", "inference_seconds", "inference_model_rows"]
    pd.testing.assert_frame_equal(table[measures], stored[measures].mean(), check_dtype=False)
    assert table["l1_low"].notna().all() and len(list(workdir.glob("report/*/quadrant.pdf"))) == len(
        table.index.levels[0]
    )
    page = html.unescape((workdir / "report/index.html").read_text())
    for run in (run for run in runs if "l1" not in run.data.metrics):
        assert (run.data.tags.get("skipped") or run.data.tags["error"]) in page

    sampled = next(run for run in runs if run.info.run_name == "monks permutation budget=16 seed=0")
    assert "no run" not in bones("rerun", sampled.info.run_id)[2]
    assert stored_runs(workdir)[-1].data.metrics["l1"] == pytest.approx(sampled.data.metrics["l1"], rel=0.3)
