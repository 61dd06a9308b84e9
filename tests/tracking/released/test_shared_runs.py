"""The store and the exports of the release d7ed6c0 open whole."""

import numpy as np
import pytest

from tests.helpers.common import stored_arrays, stored_runs
from tests.tracking.released.shared_runs import SWEEPS, USER, arguments
from tests.tracking.released.stores import STORES, copy_store, identity, unpack


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack("d7ed6c0", USER, tmp_path_factory.mktemp("d7ed6c0"))


@pytest.fixture
def old_store(unpacked, workdir, monkeypatch, forget_modules):
    """The user's files, with the release's store and cache."""
    monkeypatch.setenv("BONES_CACHE", str(workdir / "cache"))
    return copy_store(unpacked, workdir)


def released_arrays(unpacked, run):
    with np.load(unpacked / "mlartifacts" / run.info.run_id / "artifacts/attributions.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("sweep", SWEEPS)
def test_its_sweeps_give_the_same_problems_methods_and_values(bones, unpacked, old_store, sweep):
    released = stored_runs(unpacked)
    status, _, err = bones(*arguments(sweep)[:-1], "tracking.summary=false")
    assert status == 0, err
    runs = stored_runs(old_store)[len(released) :]
    assert runs
    for run in runs:
        (old,) = (each for each in released if each.info.run_name == run.info.run_name)
        # A Python model's id now covers its answers on the background too.
        assert (identity(run) == identity(old)) == (sweep != "own model")
        assert ("skipped" in run.data.tags) == ("skipped" in old.data.tags)
        if "skipped" not in run.data.tags:
            found, expected = stored_arrays(old_store, run), released_arrays(unpacked, old)
            for name in ("values", "reference"):
                np.testing.assert_allclose(found[name], expected[name], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("sweep", [sweep for sweep in SWEEPS if sweep != "own model"])
def test_its_runs_count_as_finished(bones, old_store, sweep):
    status, _, err = bones(*arguments(sweep)[:-1], "tracking.summary=false", "resume=true")
    assert status == 0 and "Already finished" in err and len(stored_runs(old_store)) == 14


@pytest.mark.parametrize("explainer", ["kernelshap", "monte_carlo", "mine", "leverage_shap"])
def test_its_saved_configurations_run_again(bones, old_store, explainer):
    old = next(run for run in stored_runs(old_store) if run.data.tags["explainer"] == explainer)
    status, out, _ = bones("rerun", old.info.run_id)
    assert status == 0 and "method_version" not in out
    assert identity(stored_runs(old_store)[-1]) == identity(old)


def test_an_imported_run_of_it_runs_again_without_naming_its_classes(bones, workdir):
    assert bones("import", str(STORES / "d7ed6c0.bones"))[0] == 0
    old = next(run for run in stored_runs(workdir) if run.data.tags["explainer"] == "leverage_shap")
    assert bones("rerun", old.info.run_id)[0] == 0 and identity(stored_runs(workdir)[-1]) == identity(old)


@pytest.mark.parametrize("name", ["d7ed6c0.bones", "d7ed6c0-with-data.bones"])
def test_its_exports_are_imported_whole_and_reported(bones, unpacked, workdir, monkeypatch, name):
    monkeypatch.setattr("bones.report.output.contents.problem_plots", lambda *_: iter(()))
    assert bones("import", str(STORES / name))[0] == 0
    imported = {run.data.tags["imported"]: run for run in stored_runs(workdir)}
    released = stored_runs(unpacked)
    assert len(imported) == len(released) == 14
    for old in released:
        run = imported[old.info.run_id]
        metrics = {key: value for key, value in old.data.metrics.items() if not key.startswith("p_")}
        assert identity(run) == identity(old) and run.data.metrics.items() >= metrics.items()
        if "skipped" not in old.data.tags:
            found, expected = stored_arrays(workdir, run), released_arrays(unpacked, old)
            assert ("x" in found) == ("x" in expected and "with-data" in name)
            for array in expected if "with-data" in name else ("values", "reference", "score_l1"):
                np.testing.assert_array_equal(found[array], expected[array])
    status, out, _ = bones("report")
    assert status == 0 and all(method in out for method in ("mine", "permutation", "leverage_shap"))
