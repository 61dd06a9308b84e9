import numpy as np

from bones.report.output.contents import sections_of
from bones.report.statistics.overall import overview_of, schulze_ranks
from bones.report.tables.overview import overview_table
from tests.helpers.common import rng
from tests.report.made_up import Runs


def runs_with(errors):
    runs = Runs()
    for problem, by_method in errors.items():
        for method, error in by_method.items():
            runs.add(method, [error] * 2, problem=problem)
    return runs


def overall(runs):
    return sections_of(runs.table(), runs.read)[0]


def texts(runs):
    return [[cell.text for cell in row] for row in overall(runs).tables[0].rows]


def test_schulzes_example_of_45_voters():
    ballots = {"ACBED": 5, "ADECB": 5, "BEDAC": 8, "CABED": 3, "CAEBD": 7, "CBADE": 2, "DCEBA": 7, "EBADC": 8}
    places = np.array([[order.index(name) for name in "ABCDE"] for order in ballots])
    margins = np.tensordot(list(ballots.values()), np.sign(places[:, None, :] - places[:, :, None]), 1)
    assert schulze_ranks(margins).tolist() == [2, 4, 3, 5, 1]


def test_methods_are_ranked_though_none_ran_everywhere_and_the_holes_are_named():
    runs = runs_with({"p": {"a": 1, "b": 2.5}, "q": {"b": 1000, "c": 40_000}, "r": {"c": 2, "d": 3}})
    runs.add("a", [0, 0], problem="q", skipped="too deep").add("a", [0, 0], problem="r", status="FAILED")
    assert texts(runs) == [
        ["1", "a", "1 of 1", "best", "skipped", "failed"],
        ["2", "b", "1 of 2", "2.5x", "best", "not run"],
        ["3", "c", "1 of 2", "not run", "40x", "best"],
        ["4", "d", "0 of 1", "not run", "not run", "1.50x"],
    ]
    table = (section := overall(runs)).tables[0]
    assert [[cell.shade for cell in row[3:]] for row in table.rows[:3]] == [[1, 0, 0], [2, 1, 0], [0, 5, 1]]
    assert table.answers == [
        "Over the 3 table problems, a (scored on 1 of 3) ranks first, regardless of cost."
    ]
    assert table.notes[-1].startswith("3 pair(s) share no problem")
    assert section.csv_files["overview_tables"]["relative_to_best"].tolist() == [1, 2.5, 1, 40, 1, 1.5]


def test_weak_rivals_do_not_lift_a_method_above_one_that_beat_it():
    strong, weak = {"a": 1, "b": 2, "c": 3, "d": 4}, {"d": 1, "e": 2, "f": 3, "g": 4}
    assert [row[1] for row in texts(runs_with({"p": strong, "q": weak}))] == list("abcdefg")


def test_a_dataset_counts_once_however_many_problems_it_has():
    runs = runs_with({"q": {"a": 2, "b": 1}, "r": {"a": 2, "b": 1}})
    for problem in ("p1", "p2", "p3"):
        runs.add("a", [1, 1], problem=problem, data="p").add("b", [2, 2], problem=problem, data="p")
    assert [row[:3] for row in texts(runs)] == [["1", "b", "1 of 1"], ["2", "a", "0 of 1"]]
    pair = overall(runs).csv_files["pairs_tables"].iloc[0]
    assert pair.tolist()[:-1] == ["a", "b", 5, 3, 2, -1]


def test_exact_results_share_a_rank_and_neither_they_nor_the_control_set_the_scale():
    runs = runs_with({"p": {"x": 0, "y": 1e-9, "a": 2, "b": 4}, "q": {"x": 0, "y": 1e-9}})
    assert texts(runs.add("random", [1, 1], family="control")) == [
        ["1", "x", "2 of 3", "exact", "exact"],
        ["1", "y", "2 of 3", "exact", "exact"],
        ["3", "a", "1 of 3", "1.00x", "not run"],
        ["4", "b", "0 of 3", "2.0x", "not run"],
        ["", "random (control)", "-", "0.50x", "not run"],
    ]


def test_two_versions_of_a_method_are_two_rows():
    runs = runs_with({"p": {"a": 2}, "q": {"a": 2}})
    runs.add("mine", [1, 1], method_version="source-x").add(
        "mine", [4, 4], problem="q", method_version="source-y"
    )
    assert [row[1:2] + row[3:] for row in texts(runs)] == [
        ["mine (version source-x)", "best", "other version"],
        ["a", "2.0x", "best"],
        ["mine (version source-y)", "other version", "2.0x"],
    ]


def test_a_metric_that_is_no_error_gives_ranks_and_no_ratios():
    runs = runs_with({"p": {"a": 1, "b": 2}})
    for method, score in (("a", -0.5), ("b", 0.5)):
        own = {"measures": {"own": {"heading": "mine", "best": "high", "precedence": 0}}, "own": score}
        runs.add(method, [1, 1], problem="q", **own)
    assert texts(runs) == [
        ["1 to 2", "a", "0 of 1", "best", "rank 2"],
        ["1 to 2", "b", "0 of 1", "2.0x", "rank 1"],
    ]
    assert overall(runs).tables[0].meanings[3:] == ["l1 relative to the best", "rank by mine"]


def test_methods_that_met_nobody_get_no_rank():
    runs = runs_with({"p": {"a": 1}, "q": {"b": 1}}).add("c", [1, 1], problem="r", status="FAILED")
    assert [row[0] for row in texts(runs)] == ["", ""]
    assert "none is ranked" in overall(runs).tables[0].answers[0]


def test_the_first_at_each_budget():
    errors = {"a budget=8d": 3, "b budget=8d": 4, "a budget=32d": 2, "b budget=32d": 1}
    sentences = overall(runs_with({"p": errors, "q": errors})).tables[0].answers
    assert sentences[1] == "At equal budgets, the highest rank goes to a at budget 8d, and b at budget 32d."


def test_a_lead_across_problems_must_be_significant_and_adds_up_from_weak_ones():
    def opening(ratio):
        runs, random = Runs(), rng()
        for problem in "pqrstuvw":
            for method, size in (("a budget=8", 1), ("b budget=8", ratio)):
                runs.add(method, size * random.exponential(size=12), problem=problem)
        problems = [runs.results(problem) for problem in "pqrstuvw"]
        alone = sum(not each.ties.tied_with("a budget=8") for each in problems)
        return alone, " ".join(overview_table(overview_of(problems)).answers)

    _, equal = opening(1)
    assert "share the first rank" in equal and " or " in equal
    alone, better = opening(1.8)
    assert alone <= 4 and "a budget=8 ranks first" in better and "goes to a at budget 8" in better
