"""What an export holds, and what it must not."""

import getpass
import json
import socket

import numpy as np
import pandas as pd

from bones.tracking.store.store import Store
from tests.helpers.common import stored_arrays, stored_runs
from tests.helpers.loans import loans
from tests.tracking.sharing.exports import enter_new_store, everything_in, log_made_up, made_up, unpacked

EXPLAINER = """
from dataclasses import dataclass

import torch

import bones


@dataclass
class Even(bones.Explainer):
    weights: str = ""
    fault: str = ""

    def unsupported(self, task):
        return f"it cannot open {self.weights}" if self.fault == "skip" else None

    def explain(self, task, x, target, rng):
        if self.fault == "fail":
            raise ValueError(f"no use for the row {x[0].tolist()} of a hushed client")
        return bones.Estimate(torch.ones(len(x), task.game.players))
"""


def test_real_runs_travel_without_their_data(
    bones, workdir, tmp_path, empty_database, monkeypatch, forget_modules
):
    (folder := workdir / "hushed folder").mkdir()
    (table := loans(60)).to_csv(folder / "loans.csv", index=False)
    (workdir / "explainer").mkdir()
    (workdir / "explainer/even.py").write_text(EXPLAINER)
    (workdir / "explainer/even.yaml").write_text(f"_target_: even.Even\nweights: {folder}/w\nfault: ''")
    job = ["dataset=csv", f"dataset.path={folder}/loans.csv", "dataset.target=default", "instances=3"]
    job += ["blackbox.steps=5", "game.background=4", "budget=16"]
    assert bones(*job)[0] == 0 and bones("-m", *job, "explainer=even", "explainer.fault=no,skip,fail")[0] == 1
    assert (
        bones("export", "../plain.bones")[0] == 0 and bones("export", "../full.bones", "--with-data")[0] == 0
    )
    sent = stored_runs(workdir)

    plain, full = (b"\n".join(unpacked(tmp_path / name).values()) for name in ("plain.bones", "full.bones"))
    amount = np.nanmax(stored_arrays(workdir, sent[0])["x"][:, 0])
    assert amount in table["amount"].values
    for private in ("hushed", str(tmp_path), str(amount), "columns:", "no, yes", "PNG"):
        assert private.encode() in full and private.encode() not in plain
    for name in (socket.gethostname(), getpass.getuser(), sent[0].data.tags["process"]):
        assert f'"{name}"'.encode() not in full

    there = enter_new_store(tmp_path / "there", empty_database, monkeypatch)
    assert bones("import", "../plain.bones")[0] == 0
    received = stored_runs(there)
    assert [run.data.metrics for run in received] == [run.data.metrics for run in sent]
    assert received[2].data.tags["skipped"] == "The reason was left out of the export."
    assert received[3].info.status == "FAILED" and "ValueError" not in received[3].data.tags["error"]
    assert bones("export", "../back.bones")[0] == 0

    # An imported run does not stand in for the user's own, and its rerun needs the file's path again.
    monkeypatch.setattr("bones.report.plots.canvas.Plot.to_bytes", lambda *_, **__: b"")
    monkeypatch.setattr("bones.report.output.files.png_of", lambda _: b"")
    assert "add dataset.path=PATH" in bones("rerun", received[0].info.run_id)[2]
    assert "Already finished" not in bones(*job, "resume=true")[2]
    assert bones("rerun", received[0].info.run_id, job[1])[:2] == (0, "The attributions are identical.\n")
    assert ["imported" in run.data.tags for run in stored_runs(there)] == [True] * 4 + [False] * 2
    status, out, _ = bones("report")
    assert status == 0 and out.count("Cost on") == 2 and list(there.glob("report/*/instance.png"))
    assert len(pd.read_csv(next(there.glob("report/*/leaderboard.csv")))) == 2

    monkeypatch.chdir(workdir)
    before = everything_in(workdir)
    assert "4 run(s) were there already" in bones("import", "../back.bones")[1]
    assert everything_in(workdir) == before


def test_only_listed_arrays_files_tags_params_and_metrics_are_exported(bones, workdir):
    tags = {"suite": "1", "team": "hush", "notes": "see /home/hush/a", "mlflow.user": "hush", "host": "hush"}
    run = made_up("a", 1, **tags, **{"mlflow.note.content": "hush"})
    run["arrays"] |= {"texts": np.array(["hush"] * 3), "score_hush": np.full(3, np.nan)}
    run["params"] |= {"suite": "1", "dataset.url": "https://hush:hush@example.org/a.csv?key=hush"}
    run["params"] |= {"hush": "1", "note": "hush", "precision": "hush"}
    run |= {"name": "renamed to hush", "curves": {"hush": [(1, 1.0)]}}
    run["metrics"] |= {"hush_median": 1, "l1_median": 1, "blackbox_accuracy": 1}
    run_id = log_made_up(store := Store("bones"), run)
    store.client.log_text(run_id, "hush", "notes.txt")
    assert bones("export", "out.bones")[0] == 0
    members = unpacked("out.bones")
    fields = json.loads(members[f"{run_id}/run.json"])
    assert "hush" not in str(members) and fields["params"]["suite"] == "1"
    assert fields["tags"]["suite"] == "1" and fields["metrics"].keys() == run["metrics"].keys() - {
        "hush_median"
    }
    assert bones("export", "out.bones", "--with-data")[0] == 0
    members = unpacked("out.bones")
    url = json.loads(members[f"{run_id}/run.json"])["params"]["dataset.url"]
    assert url.startswith("https://example.org/a.csv?") and "hush" not in url
    assert f"{run_id}/attributions.npz/texts" in members and f"{run_id}/notes.txt" not in members


def test_runs_are_chosen_as_for_a_report_and_must_have_ended(bones, workdir):
    store = Store("bones")
    assert "no runs" in bones("export", "out.bones")[2]
    log_made_up(store, made_up("a", 1, sweep="first"))
    lost = log_made_up(store, made_up("b", 1, sweep="second", start_time=1_700_000_000_001) | {"arrays": {}})
    log_made_up(store, made_up("c", 1, sweep="second") | {"status": "RUNNING"})
    status, _, err = bones("export", "out.bones", "--sweep", "last")
    assert status == 0 and "1 run(s) that have not ended" in err and "lost its attributions.npz" in err
    assert list(json.loads(unpacked("out.bones")["manifest.json"])["runs"]) == [lost]
    assert "No chosen run has the dataset" in bones("export", "out.bones", "--dataset", "other")[2]


def test_a_failed_export_loses_nothing(bones, workdir):
    run_id = log_made_up(Store("bones"), made_up("a", 1))
    (workdir / "notes.txt").write_text("mine")
    assert bones("export", "out.bones")[0] == 0
    (workdir / "mlartifacts" / run_id / "artifacts/attributions.npz").write_text("damaged")
    before = {path: path.read_bytes() for path in workdir.iterdir() if path.is_file()}
    for name in ("notes.txt", "mlflow.db", "mlartifacts"):
        assert "exists and is not an export" in bones("export", name)[2]
    assert "no folder none" in bones("export", "none/out.bones")[2]
    assert f"{run_id} is damaged" in bones("export", "out.bones")[2]
    assert {path: path.read_bytes() for path in workdir.iterdir() if path.is_file()} == before
    assert not list(workdir.glob(".partial*"))
