import numpy as np
import pytest
from scipy import stats

from bones.report.statistics.significance import LEVEL, holm, p_values
from tests.helpers.common import rng
from tests.report.made_up import Runs

TRIALS = 400
MOST_FALSE_LEADS = 0.07


def errors(random, methods, seeds, instances, seed_effect=0.0):
    """Skewed errors [methods, seeds, instances] with one mean, on instances that differ in difficulty."""
    noise = random.exponential(size=(methods, seeds, instances))
    difficulty = random.lognormal(0, 0.7, instances)
    return noise * difficulty * random.lognormal(0, seed_effect, (methods, seeds, 1))


def differing(scores):
    return holm(p_values(list(scores), ["neural"] * len(scores), are_errors=True)) < LEVEL


def test_with_one_seed_scores_that_are_not_errors_get_scipys_paired_t_test():
    scores = rng().normal(size=(4, 1, 15)) + np.arange(4)[:, None, None] / 3
    found = p_values(list(scores), ["traditional"] * 4, are_errors=False)
    for first, second in zip(*np.triu_indices(4, 1), strict=True):
        expected = stats.ttest_rel(scores[first, 0], scores[second, 0]).pvalue
        assert found[first, second] == found[second, first] == pytest.approx(expected)


def test_where_only_the_seeds_vary_it_is_near_welchs_test_of_their_means():
    levels = rng().normal(size=(2, 6, 1)) + np.array([0, 1.5])[:, None, None]
    found = p_values(list(np.tile(levels, 20)), ["neural", "traditional"], are_errors=False)
    assert found[0, 1] == pytest.approx(stats.ttest_ind(*levels[..., 0], equal_var=False).pvalue)


def test_holms_method_worked_out_on_paper():
    pairs, given = np.triu_indices(4, 1), np.full((4, 4), np.nan)
    given[pairs] = [0.04, 0.01, np.nan, 0.011, 0.6, 0.55]
    assert holm(given)[pairs] == pytest.approx([0.12, 0.05, np.nan, 0.05, 1, 1], nan_ok=True)


@pytest.mark.parametrize(
    ("seeds", "instances", "seed_effect", "least"), [(1, 10, 0, 0.02), (1, 100, 0, 0.02), (3, 50, 0.3, 0.005)]
)
def test_ten_equal_methods_are_told_apart_in_about_one_report_of_twenty(seeds, instances, seed_effect, least):
    random = rng()
    wrong = [differing(errors(random, 10, seeds, instances, seed_effect)).any() for _ in range(TRIALS)]
    assert least <= np.mean(wrong) <= LEVEL + 2.5 * (LEVEL * (1 - LEVEL) / TRIALS) ** 0.5


def leads(methods, seeds, instances, seed_effect, families="same", ratio=1, trials=1000):
    """The share of simulated leaderboards with any lead, where the first method errs `ratio` times as much.

    The first is a trained network. With other `families` the rest are samplers, and their seeds have no
    effect unless those are "apart".
    """
    random, found = rng(), []
    names = ["neural"] + ["neural" if families == "same" else "traditional"] * (methods - 1)
    is_trained = [name == "neural" and seed_effect > 0 for name in names]
    for _ in range(trials):
        effects = random.lognormal(-(seed_effect**2) / 2, seed_effect, (methods, seeds, 1))
        effects[1:] = effects[1:] if families in ("same", "apart") else 1
        effects[0] *= ratio
        scores = errors(random, methods, seeds, instances) * effects
        found.append((holm(p_values(list(scores), names, True, is_trained)) < LEVEL).any())
    return np.mean(found)


@pytest.mark.parametrize(
    "case",
    [
        (2, 2, 100, 0.3),
        (2, 2, 100, 0.3, "apart"),
        (2, 2, 300, 0.3, "steady"),
        (2, 2, 100, 0.6),
        (2, 3, 100, 0.3),
        (2, 3, 300, 0.3, "steady"),
        (2, 1, 100, 0.3),
        (2, 1, 4, 0),
        (2, 2, 4, 0),
        (10, 2, 30, 0.3),
    ],
    ids=str,
)
def test_equal_methods_get_a_lead_in_at_most_seven_reports_of_a_hundred(case):
    assert leads(*case) <= MOST_FALSE_LEADS


@pytest.mark.parametrize(
    ("case", "ratio"),
    [
        ((2, 1, 100, 0), 2),
        ((2, 3, 100, 0), 2),
        ((2, 2, 100, 0.1), 4),
        ((2, 2, 100, 0.1, "steady"), 5),
        ((2, 1, 100, 0.1, "steady"), 8),
    ],
    ids=str,
)
def test_real_differences_are_still_found(case, ratio):
    assert leads(*case, ratio=ratio, trials=100) >= 0.85


def test_one_training_allows_no_test_of_a_score_that_is_no_error():
    scores = rng().normal(size=(3, 1, 30)) + np.arange(3)[:, None, None]
    found = p_values(list(scores), ["neural", "traditional", "traditional"], False, [True, False, False])
    assert np.isnan(found[0]).all() and found[1, 2] < LEVEL


def test_a_real_difference_is_found_more_often_than_by_bonferronis_t_tests():
    random, ours, theirs = rng(), [], []
    for _ in range(100):
        scores = errors(random, 10, 1, 30)
        scores[0] *= 5
        ours.append(differing(scores)[0, 1])
        theirs.append(stats.ttest_rel(scores[0, 0], scores[1, 0]).pvalue < LEVEL / 45)
    assert np.mean(ours) > max(0.75, np.mean(theirs) + 0.2)


def test_thousands_of_pairs_do_not_hide_clear_differences():
    scores = errors(rng(), 70, 1, 200) * 2.5 ** np.arange(70)[:, None, None]
    assert differing(scores).sum() == 70 * 69


def test_a_wide_gap_shows_on_ten_instances_and_with_two_seeds():
    runs, random = Runs(), rng()
    for number in range(8):
        runs.add(f"sampler{number}", errors(random, 1, 1, 10)[0, 0])
    for seed, level in enumerate((90, 110)):
        runs.add("net", level * random.gamma(9, 1 / 9, 10), seed, family="neural")
    ties = runs.add("exact", np.zeros(10)).results().ties
    assert ties.tied_with("exact") == ties.tied_with("net") == []


def test_undefined_scores_are_left_out_of_the_test():
    first, second = rng().normal(size=(2, 1, 30)) + np.array([0, 0.5])[:, None, None]
    first[0, :5] = second[0, :5] = np.nan
    found = p_values([first, second, first * np.nan], ["traditional"] * 3, are_errors=False)
    assert found[0, 1] == pytest.approx(stats.ttest_rel(first[0, 5:], second[0, 5:]).pvalue, rel=0.1)
    assert np.isnan(found[2]).all()
