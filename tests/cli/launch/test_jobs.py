import pytest
import yaml

from bones.explainers.traditional.permutation import Permutation
from bones.support.discovery import BUILT_IN
from tests.helpers.common import TABLE_ESTIMATORS, stored_arrays, stored_runs


def test_failures_are_all_shown_and_spare_the_other_jobs(bones, workdir, monkeypatch):
    monkeypatch.setattr(Permutation, "explain", lambda *_: 1 / 0)
    status, out, err = bones("explainer=kernelshap,permutation,unbiased_kernelshap", "-m", "budget=8,16")
    assert status == 1
    assert [(run.data.tags["method"], run.info.status) for run in stored_runs(workdir)] == [
        ("kernelshap budget=16", "FINISHED"),
        ("permutation budget=16", "FAILED"),
        ("unbiased_kernelshap budget=8", "FINISHED"),
        ("unbiased_kernelshap budget=16", "FINISHED"),
    ]
    assert out.count("budget=") == 3 and "permutation" not in out
    summary = err.partition("3 of 6 jobs failed")[2]
    assert all(
        cause in summary for cause in ("small for KernelSHAP", "small for Permutation", "ZeroDivisionError")
    )
    assert "Traceback" not in err
    assert "Traceback" in next(workdir.glob("outputs/*/3/bones.log")).read_text()


def test_each_problem_gets_its_own_leaderboard_and_p(bones, workdir):
    status, out, _ = bones("-m", "game.output=probability,logit", "explainer=exact,permutation")
    assert status == 0 and out.count("(problem ") == 2
    assert [run.data.metrics["p_l1"] for run in stored_runs(workdir)] == [1, 0, 1, 0]


def test_settings_that_differ_make_another_method_and_each_runs_once(bones, workdir):
    assert bones("-m", "explainer=fastshap", "explainer.steps=2,3", "budget=16,32")[0] == 0
    assert [run.data.tags["method"] for run in stored_runs(workdir)] == [
        "fastshap steps=2",
        "fastshap steps=3",
    ]


def test_a_sweep_over_threads_times_each(bones, workdir):
    assert bones("-m", "hardware.threads=1,2,1", "instances=5")[0] == 0
    assert [run.data.params["threads"] for run in stored_runs(workdir)] == ["1", "2"]


def test_a_runs_saved_configuration_reproduces_it(bones, workdir):
    bones("explainer=permutation", "seed=3", "game.output=logit", "budget=24", "instances=5")
    (run,) = stored_runs(workdir)
    assert bones("rerun", run.info.run_id)[:2] == (0, "The attributions are identical.\n")
    status, out, _ = bones("rerun", run.info.run_id, "seed=4")
    assert status == 1 and "differ by at most" in out
    assert stored_runs(workdir)[1].data.params == run.data.params
    assert "has no run" in bones("rerun", "abc")[2]
    assert all(run.data.tags[name] for name in ("versions", "git_commit", "hardware", "format_version"))


def test_without_a_reference_only_costs_are_recorded(bones, workdir):
    status, out, _ = bones("reference.mode=none")
    (run,) = stored_runs(workdir)
    assert status == 0 and "kernelshap" in out
    assert (
        not {"l1", "p_l1", "reference_l1"} & set(run.data.metrics) and "inference_seconds" in run.data.metrics
    )
    assert "reference" not in stored_arrays(workdir, run)


@pytest.mark.parametrize(
    ("choice", "expected"), [("l2", {"l2", "p_l2"}), ("[kendall]", {"kendall"}), ("[]", set())]
)
def test_metrics_can_be_chosen(bones, workdir, choice, expected):
    assert bones(f"metric={choice}")[0] == 0
    assert set(stored_runs(workdir)[0].data.metrics) & {"l1", "l2", "kendall", "p_l1", "p_l2"} == expected


def test_resume_runs_only_what_is_missing(bones, workdir):
    bones("seed=0", "resume=true"), bones("seed=1", "metric=l1")
    status, out, _ = bones("-m", "seed=0,1,2", "resume=true")
    assert status == 0 and "kernelshap" in out
    assert [run.data.params["seed"] for run in stored_runs(workdir)] == ["0", "1", "1", "2"]


def test_standard_errors_are_stored_where_a_method_has_them(bones, workdir):
    bones("-m", "explainer=monte_carlo,deepshap")
    sampled, propagated = (stored_arrays(workdir, run) for run in stored_runs(workdir))
    errors = abs(sampled["values"] - sampled["reference"])
    assert 0.92 < (errors <= 1.96 * sampled["standard_errors"]).mean() < 0.98
    assert "standard_errors" not in propagated


def test_the_surrogate_game_serves_every_kind_of_explainer(bones, workdir):
    surrogate = ("game.removal=surrogate", "game.surrogate_steps=1200", "instances=10")
    assert bones("-m", *surrogate, "explainer=kernelshap,monte_carlo,gradient_shap")[0] == 0
    metrics = [run.data.metrics for run in stored_runs(workdir)]
    assert metrics[0]["l1"] < 1e-6 and 0 < metrics[0]["surrogate_gap"] < 0.1
    assert [each["inference_model_rows"] for each in metrics] == [64, 120, 128]


def test_the_tabular_experiment_has_every_built_in_explainer():
    params = yaml.safe_load((BUILT_IN / "experiment/tabular.yaml").read_text())["hydra"]["sweeper"]["params"]
    assert set(params["explainer"].split(",")) == set(TABLE_ESTIMATORS) - {"shap", "shapiq"}


def test_shapiqs_options_reach_it_and_name_the_method(bones, workdir):
    chosen = ("explainer=shapiq", "explainer.approximator=SVARM", "budget=32", "instances=5")
    assert bones("-m", *chosen, "+explainer.options.pairing_trick=true,false")[0] == 0
    paired, unpaired = (run.data for run in stored_runs(workdir))
    assert unpaired.tags["method"] == 'shapiq approximator=SVARM options={"pairing_trick":false} budget=32'
    assert paired.metrics["l1"] != unpaired.metrics["l1"]


@pytest.mark.parametrize("explainers", ["fastshap,amortized", "glob([fastshap,amortized])"])
def test_a_setting_that_every_swept_explainer_has_reaches_them_all(bones, workdir, explainers):
    assert bones("-m", f"explainer={explainers}", "explainer.steps=2")[0] == 0
    assert {run.data.tags["method"] for run in stored_runs(workdir)} == {
        "fastshap steps=2",
        "amortized steps=2",
    }


def test_threads_are_set_and_recorded(bones, workdir):
    bones("hardware=cpu", "hardware.threads=1")
    params = stored_runs(workdir)[0].data.params
    assert (params["device"], params["threads"], params["launcher"]) == ("cpu", "1", "basic")


def test_printing_the_configuration_runs_nothing(bones, workdir):
    status, out, _ = bones("dataset=credit", "--cfg", "job")
    assert status == 0 and "instances: 20" in out and not stored_runs(workdir)


def test_hydras_saved_configuration_is_rejected_with_a_pointer_to_rerun(bones, workdir):
    assert bones("instances=2", "blackbox.steps=5")[0] == 0
    (saved,) = workdir.glob("outputs/*/.hydra")
    status, _, err = bones("--config-path", str(saved), "--config-name", "config")
    assert status == 1 and "selects no options. To repeat a run, use bones rerun" in err
