import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from bones.report.metric_info import column_info, describe_metrics
from bones.report.output.terminal import terminal
from bones.report.sentences.answers import answers
from bones.report.tables.formats import latex, markdown
from bones.report.tables.leaderboard import accuracy_table
from bones.support.discovery import built_in_class, built_in_options
from tests.helpers.common import rng
from tests.report.made_up import Runs

SPREAD = rng().gamma(9, 1 / 9, 40)
SPREAD /= SPREAD.mean()
NET = {"family": "neural", "train_seconds": 306.0, "train_model_rows": 1e6, "inference_seconds": 0.01}


def said(runs):
    return answers(runs.results())


def samplers(**columns):
    """The error is 1 / sqrt(budget), and a coalition takes a millisecond."""
    runs = Runs()
    for budget in (25, 400):
        runs.add(f"s budget={budget}", SPREAD * budget**-0.5, inference_seconds=budget / 1000, **columns)
    return runs


def scored_by(name, measure, scores, **columns):
    """Runs that have this metric alone."""
    runs = Runs()
    for number, (method, each) in enumerate(scores.items()):
        own = {name: np.mean(each), "measures": {name: measure}, **columns.get(method, {})}
        runs.add(method, SPREAD * columns.get("errors", 1), **own)
        del runs.rows[-1]["l1"]
        runs.arrays[f"run{number}"][f"score_{name}"] = each
    return runs


def test_the_best_at_each_budget_its_lead_and_the_break_even():
    runs = samplers().add("t budget=25", SPREAD * 0.4).add("t budget=400", SPREAD[::-1] * 0.049)
    runs.rows[-1]["inference_seconds"] = runs.rows[-2]["inference_seconds"] = 9.0
    # At an error of 0.1 the sampler needs 100 coalitions, so each explanation saves 0.09 s of the 306.
    assert said(runs.add("net", SPREAD * 0.1, **NET)) == [
        "By l1, the best method is s at budget 25, t at budget 400, and t budget=400 among all methods.",
        "The lead is significant at budget 25 (next is t). It is not significant at budget 400 "
        "(tied with s), nor among all methods (tied with s budget=400).",
        "net pays off after about 3,400 explanations, against the time of s near budget=100, "
        "the fastest traditional method at that error.",
    ]


def test_a_lead_over_the_next_is_not_called_significant_while_the_third_is_tied():
    wild = np.where(np.arange(40), 0.1, 60)
    runs = Runs().add("a budget=8", SPREAD).add("b budget=8", SPREAD * 1.1).add("c budget=8", wild)
    assert said(runs)[1] == "The lead is not significant at budget 8 (tied with c)."


def test_a_budget_is_one_cost_however_it_was_asked_for():
    runs = Runs().add("a budget=8d", SPREAD).add("b budget=16", SPREAD * 2)
    assert said(runs)[0] == "By l1, the best method is a at budget 16/8d."


def test_one_method_has_no_lead_and_the_control_is_no_rival():
    runs = Runs().add("a", SPREAD)
    assert said(runs) == ["a is the only method with a score, so there is no comparison. Its l1 is 1.00."]
    first, second = said(runs.add("random", SPREAD / 2, family="control"))
    assert first.startswith("a is the only method besides the control")
    assert second == "No method is significantly better than the control, random."
    assert len(said(runs.add("random", SPREAD * 9, family="control"))) == 1
    assert "Only the control" in said(Runs().add("random", SPREAD, family="control"))[0]


def test_exact_methods_share_the_first_place_whatever_rounding_does():
    runs = Runs().add("a", SPREAD * 1e-16).add("b", SPREAD * 1e-9).add("c", SPREAD)
    assert said(runs)[0] == "By l1, the best method is a or b (both exact) among all methods."
    assert runs.results().methods["rank"].to_dict() == {"a": 1, "b": 1, "c": 3}
    nmse = {"heading": "nmse", "precedence": 2}
    runs = scored_by("nmse", nmse, {"a": SPREAD * 1e-32, "b": SPREAD * 1e-18}, errors=1e-9)
    assert said(runs)[0] == "By nmse, the best method is a or b (both exact) among all methods."
    area = {"heading": "AUC", "needs_reference": False}
    runs = scored_by("own", area, {"a": SPREAD + 0.001, "b": SPREAD}, errors=1e-9)
    assert runs.results().methods["rank"].to_dict() == {"a": 1, "b": 1}


def test_nothing_is_called_exact_against_a_sampled_reference():
    runs = Runs().add("a", SPREAD * 0, reference_l1=0.05).add("b", SPREAD / 50, reference_l1=0.05)
    assert "a or b (both closer than the reference can resolve)" in said(runs)[0]


def test_exact_values_that_are_faster_than_the_winner_are_pointed_out():
    runs = samplers().add("t budget=25", SPREAD).add("t budget=400", SPREAD)
    assert said(runs.add("exact", SPREAD * 0, inference_seconds=0.1))[2] == (
        "Exact values took 100 ms per explanation, by exact, which is faster than s budget=400."
    )
    assert said(runs.add("exact", SPREAD * 0, inference_seconds=1))[2].endswith(
        "1000 ms per explanation, by exact."
    )


def test_a_proxy_is_called_one_and_a_single_training_is_owned_up_to():
    runs = Runs().add("net", SPREAD, estimand="proxy", **NET).add("a", SPREAD * 2)
    best, _, cost, limits = said(runs)
    assert "is net (a proxy) among all" in best and "on the same setup is as accurate" in cost
    assert "one training run of net" in limits
    assert "two training runs of net" in said(runs.add("net", SPREAD, seed=1, **NET))[3]
    assert len(said(runs.add("net", SPREAD, seed=2, **NET))) == 3


@pytest.mark.parametrize(
    ("measure", "opening"),
    [
        ({"heading": "mine", "best": "high"}, "By mine, the best method is large "),
        ({"heading": "mine", "best": 2.1}, "By mine, the best method is middle "),
        (
            {"heading": "AUC", "needs_reference": False},
            "By AUC, which uses no reference, the best method is small",
        ),
    ],
)
def test_any_metric_is_read_in_its_own_direction(measure, opening):
    scores = {"small": SPREAD, "middle": SPREAD + 1, "large": SPREAD + 2}
    best, lead, cost = said(scored_by("own", measure, scores, small={"family": "neural"}))
    assert best.startswith(opening) and lead.startswith("The lead is significant") and "needs its l1" in cost


def test_scores_as_far_from_the_target_on_either_side_are_tied():
    runs = scored_by("own", {"heading": "own", "best": 2}, {"under": SPREAD, "over": SPREAD + 2.01})
    assert said(runs)[1].startswith("The lead is not significant")


def test_without_a_test_neither_a_lead_nor_a_tie_is_claimed():
    one_instance = Runs().add("a", 1).add("b", 9)
    lost = Runs().add("a", SPREAD).add("b", SPREAD * 9)
    del lost.arrays["run1"]
    for runs in (one_instance, lost):
        assert said(runs)[1] == "The lead cannot be tested among all methods (against b)."
        assert [row[4].text for row in accuracy_table(runs.results()).rows] == ["not tested"] * 2
    assert said(one_instance)[2] == "Note that a single instance allows no test."


def test_skips_and_failures_are_named():
    runs = Runs().add("a", SPREAD).add("b", SPREAD * 2).add("c", 0, skipped="too deep")
    runs.add("d", 0, status="FAILED").add("a", SPREAD, seed=1, status="FAILED")
    runs.rows[2]["instances"] = runs.rows[3]["instances"] = "40"
    assert said(runs)[2] == (
        "Note that this leaves out c (skipped) and d (failed), and some runs of a gave no result."
    )
    assert said(Runs().add("d", 0, status="FAILED")) == []


@pytest.mark.parametrize(
    ("error", "costs", "expected"),
    [
        (
            0.1,
            {"inference_seconds": 0.2},
            "net never pays off, since s near budget=100 is at least as accurate",
        ),
        (0.1, {"train_seconds": 0.0}, "net pays off from the first explanation"),
        (
            0.5,
            {},
            "net pays off after at least 20,000 explanations, against the time of s budget=25, which is at",
        ),
        (0.5, {"inference_seconds": 0.03}, "net never pays off, since s budget=25 is at least as accurate"),
        (
            0.1,
            {"timed_on": "gpu"},
            "On gpu, net has no break-even, since no sampler was timed on the same setup.",
        ),
    ],
)
def test_the_break_even_claims_no_more_than_was_measured(error, costs, expected):
    assert said(samplers().add("net", SPREAD * error, **NET | costs))[2].startswith(expected)


def test_the_break_even_comes_from_the_set_up_that_has_rivals():
    runs = samplers().add("net", SPREAD * 0.1, **NET).add("net", SPREAD * 0.1, 1, timed_on="gpu", **NET)
    assert said(runs)[2].startswith("On cpu, net pays off after about 3,400 explanations")


def test_ties_are_marked_in_words():
    runs = Runs().add("a", SPREAD).add("b", SPREAD[::-1] * 1.01).add("far", SPREAD * 99)
    for number in range(4):
        runs.add(f"m{number}", np.roll(SPREAD, number) * (9 + number / 100))
    marks = [row[4].text for row in accuracy_table(runs.results()).rows]
    assert marks == ["b", "a", "ranks 4 to 6", "ranks 3, 5 and 6", "ranks 3, 4 and 6", "ranks 3 to 5", "none"]


def test_each_built_in_metric_says_what_it_means_and_a_users_borrows_no_meaning():
    built_in = describe_metrics(
        {name: built_in_class("metric", name)() for name in built_in_options("metric")}
    )
    own = scored_by("nmse", {"heading": "nmse", "precedence": 0}, {"a": SPREAD}).results().metrics
    assert column_info("nmse", own).meaning == "mean over the instances; lower is better"
    assert not any(column_info(name, built_in).meaning.startswith("mean over") for name in built_in)


@pytest.mark.parametrize("name", ["1. <b>", "- [x](y)", "+ $a_1$", "[red] #"])
def test_the_sentences_and_meanings_are_in_every_format_as_text(name):
    table = accuracy_table(Runs().add(name, SPREAD).results())
    (sentence,), meaning = table.answers, "l1: sum of absolute errors; lower is better."
    with (console := Console(width=200)).capture() as capture:
        console.print(terminal(table, 200))
    assert capture.get().startswith(sentence) and sentence.startswith(name) and meaning in capture.get()
    opening, text, *_ = MarkdownIt().parse(markdown(table))
    assert opening.type == "paragraph_open" and [each.content for each in text.children] == [sentence]
    assert meaning in markdown(table) and meaning in latex(table) and "no comparison" in latex(table)
