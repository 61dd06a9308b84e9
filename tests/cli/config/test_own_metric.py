"""A user's metric: one Python file and one YAML file, or an object."""

import json

import numpy as np
import pandas as pd
import pytest

import bones as library
from bones.metrics.checks import checked_metric
from bones.report.statistics.results import problem_results
from bones.support.errors import BonesError
from bones.tracking.store.store import Store
from tests.helpers.common import ROOT, client_of, normal, perceptron, stored_arrays, stored_runs

EXAMPLE = ROOT / "docs/example"
SWEEP = ("-m", "instances=20", "budget=12", "explainer=permutation,exact,unbiased_kernelshap")
pytestmark = pytest.mark.usefixtures("forget_modules")


class Total(library.Metric):
    def score(self, estimate, problem):
        return estimate.values.sum(1)


def write_metric(folder, body, name="own"):
    (folder / "metric").mkdir(exist_ok=True)
    (folder / "metric/own.yaml").write_text(f"{name}:\n  _target_: own.Own\n")
    (folder / "metric/own.py").write_text(f"import bones\n\nclass Own(bones.Metric):\n    {body}\n")


def ranking(out):
    return [
        line.split()[0] for line in out.splitlines() if line.startswith(("exact", "permutation", "unbiased"))
    ]


def test_the_docs_show_the_example_as_it_is():
    page = (ROOT / "docs/own_metric.md").read_text()
    assert all(path.read_text() in page for path in (EXAMPLE / "metric").glob("sign_agreement.*"))


def test_the_example_reaches_mlflow_the_leaderboard_the_view_and_the_report(bones, workdir, forget_modules):
    status, out, _ = bones(*SWEEP, "--config-dir", str(EXAMPLE), "metric=sign_agreement")
    expected = {}
    for run in stored_runs(workdir):
        values, truth = (stored_arrays(workdir, run)[name] for name in ("values", "reference"))
        agrees = np.ma.array(values * truth > 0, mask=abs(truth) <= 0.01 * abs(truth).sum(1)[:, None])
        expected[run.data.tags["explainer"]] = agrees.mean(1).mean()
        assert run.data.metrics["sign_agreement"] == pytest.approx(agrees.mean(1).mean())
    assert status == 0 and "signs" in out and len(set(expected.values())) == 3
    assert ranking(out) == sorted(expected, key=expected.get, reverse=True)
    tags = client_of(workdir).get_experiment_by_name("bones").tags
    (view,) = (json.loads(text) for key, text in tags.items() if "sharedViewState" in key)
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`sign_agreement`", False)

    forget_modules()
    assert "ranked by right signs (higher is better)" in bones("report")[1]
    table = pd.read_csv(next(workdir.glob("report/*/leaderboard.csv")))
    assert table["sign_agreement"].tolist() == pytest.approx(sorted(expected.values(), reverse=True))
    assert (table["sign_agreement_low"] <= table["sign_agreement"]).all()
    assert "right signs" in (workdir / "report/index.html").read_text()


def test_it_ranks_only_where_it_is_listed_first(bones, workdir):
    error = "(estimate.values - problem.reference).abs().sum(1)"
    write_metric(workdir, f"best = 'high'\n    def score(self, estimate, problem): return {error}")
    by_l1 = ranking(bones(*SWEEP, "metric=[l1,own]")[1])
    assert by_l1[0] == "exact" and ranking(bones(*SWEEP, "metric=[own,l1]")[1]) == by_l1[::-1]
    assert ranking(bones(*SWEEP)[1]) == by_l1


def test_a_metric_that_needs_standard_errors_skips_the_methods_without(bones, workdir):
    score = "def score(self, estimate, problem): return estimate.standard_errors.mean(1)"
    write_metric(workdir, f"needs = ['standard_errors']\n    {score}")
    sweep = ("-m", "explainer=monte_carlo,exact", "metric=own", "reference.mode=none", "resume=true")
    assert bones(*sweep)[0] == 0 and bones(*sweep)[2].count("Already finished") == 2
    sampled, exact = stored_runs(workdir)
    errors = stored_arrays(workdir, sampled)["standard_errors"]
    assert sampled.data.metrics["own"] == pytest.approx(errors.mean()) and "own" not in exact.data.metrics


def test_an_edited_metric_is_measured_again_and_never_averaged_with_its_old_self(
    bones, workdir, forget_modules
):
    for number, seeds in ((1, "0,1"), (3, "0")):
        forget_modules()
        write_metric(workdir, f"def score(self, estimate, problem): return 0 * problem.full + {number}")
        _, out, err = bones("-m", "metric=own", f"seed={seeds}", "instances=3", "resume=true")
    assert "Already finished" not in err and " 3.00 " in out and "older code or other settings" in out
    forget_modules()
    write_metric(workdir, "def score(self, estimate, problem): return 0 * problem.full + 1")
    assert " 1.00 " in bones("metric=own", "instances=3", "resume=true")[1]


@pytest.mark.parametrize(
    ("body", "name", "message"),
    [
        ("pass", "own", "abstract method score"),
        ("score = None; best = 'hihg'", "own", "Own.best must be 'low', 'high' or a number"),
        ("score = None; needs = ['refrence']", "own", "Did you mean reference?"),
        ("score = None", "l1", "'l1' is reserved for a column"),
        ("score = None", "seed", "'seed' is reserved for a column"),
        ("score = None", "top@5", "may hold letters"),
        ("def score(self, estimate, problem): return estimate.values", "own", "scores of shape [3, 6]"),
        ("def score(self, estimate, problem): return 0.5", "own", "scores of type float"),
        ("def score(self, estimate, problem): return problem.full / 0", "own", "that are infinite"),
    ],
)
def test_a_faulty_metric_is_named(bones, workdir, body, name, message):
    write_metric(workdir, body, name)
    status, _, err = bones("metric=own", "instances=3")
    assert status == 1 and message in err.splitlines()[-1]


@pytest.mark.parametrize(("best", "order"), [("low", [1, 2, 4]), ("high", [4, 2, 1]), (2.9, [2, 4, 1])])
def test_an_object_ranks_a_comparison_in_its_own_direction(best, order):
    class Constant(library.Explainer):
        def __init__(self, value):
            self.value = value

        def explain(self, task, x, target, rng):
            return 0 * x + self.value

    class Level(library.Metric):
        def score(self, estimate, problem):
            return estimate.values.numpy().mean(1)

    Level.best, explainers = best, {str(value): Constant(value) for value in (2, 1, 4)}
    found = library.compare(
        perceptron(3, 4, 2), normal(2, 3), normal(5, 3), explainers, metrics=[Level(), "l1"]
    )
    assert found.scores["Level"].tolist() == order and "p_l1" in found.scores


def test_no_metric_can_take_the_name_of_another_column(bones, workdir):
    assert bones("-m", "explainer=exact,permutation", "seed=0,1", "instances=3")[0] == 0
    runs = (store := Store("bones")).runs()
    methods = problem_results(runs, store.artifacts.arrays).methods
    for name in {*runs, *methods} - {"l2", "kendall"}:
        with pytest.raises(BonesError, match="is reserved for a column"):
            checked_metric(name, Total())
    assert checked_metric("p_value", metric := Total()) is metric


def test_a_metric_that_replaces_a_built_in_one_is_not_averaged_with_it(bones, workdir):
    assert bones("instances=3", "budget=16")[0] == 0
    (workdir / "metric").mkdir()
    (workdir / "metric/l2.yaml").write_text("l2:\n  _target_: bones.builtin.L1\n")
    status, out, err = bones("instances=3", "budget=16", "resume=true")
    assert status == 0 and "used in place of the built-in metric=l2" in err and "l2: scores by older" in out
    built_in, own = (run.data.metrics for run in stored_runs(workdir))
    assert own["l2"] == own["l1"] == pytest.approx(built_in["l1"]) != built_in["l2"]


def test_a_yaml_file_shaped_like_an_explainers_is_explained(bones, workdir):
    write_metric(workdir, "score = None")
    (workdir / "metric/own.yaml").write_text("threshold: 1\n_target_: own.Own\n")
    assert "under the metric's name" in bones("metric=own")[2]


@pytest.mark.parametrize(
    ("metrics", "message"), [([Total], "Total'> as one of the metrics"), ({"l1": None}, "the metric 'l1'")]
)
def test_the_library_names_an_entry_that_is_no_metric(metrics, message):
    with pytest.raises(BonesError, match=f"{message}.*an instance of your bones.Metric"):
        library.compare(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], ["exact"], metrics=metrics)


def test_a_file_with_the_name_of_an_explainers_file_is_pointed_out(bones, workdir):
    write_metric(workdir, "score = None")
    (workdir / "explainer").mkdir()
    (workdir / "explainer/own.py").touch()
    assert "explainer/own.py, which has no Own" in bones("metric=own")[2]
