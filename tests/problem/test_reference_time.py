"""The clock here is made up: a piece of the reference takes a second per instance, times the threads."""

import pytest
import torch

from bones.problem import reference
from bones.support.runtime import Stopwatch, threads
from tests.helpers.common import configured_problem, stored_runs

BRIEF = ("blackbox.steps=5", "blackbox.hidden=[4]", "instances=6", "game.background=3")


@pytest.fixture
def computed(monkeypatch, empty_cache):
    """The pieces that were worked out. Anything else that reads the clock finds it standing still."""
    now, parts, exact = [0.0], [], reference._exact

    def slow(plan, task, x, target, part):
        now[0] += len(x[part]) * torch.get_num_threads()
        parts.append(part)
        return exact(plan, task, x, target, part)

    monkeypatch.setattr(Stopwatch, "_now", lambda _: now[0])
    monkeypatch.setattr(reference, "_exact", slow)
    monkeypatch.setattr(reference, "_LARGEST_PIECE", 4)
    with threads(1):
        yield parts


def test_it_is_per_instance_and_a_hit_equals_a_miss(computed):
    assert [configured_problem(*BRIEF).reference_seconds for _ in range(2)] == [1, 1]
    assert len(computed) == 2


def test_other_threads_get_a_time_of_their_own_unless_that_takes_long(computed, monkeypatch):
    configured_problem(*BRIEF)
    with threads(2):
        assert [configured_problem(*BRIEF).reference_seconds for _ in range(2)] == [2, 2]
    monkeypatch.setattr(reference, "_MOST_SECONDS_TO_TIME_AGAIN", 0)
    with threads(3):
        assert configured_problem(*BRIEF).reference_seconds is None
    assert len(computed) == 4


def test_timing_again_takes_only_the_first_instances_of_a_long_reference(computed, monkeypatch):
    configured_problem(*BRIEF)
    monkeypatch.setattr(
        reference, "_expected_cost", lambda plan, task, x: (task.game.exact_rows(x), 2 * len(x))
    )
    with threads(2):
        assert configured_problem(*BRIEF).reference_seconds == 2
    assert len(computed) == 3


def test_a_sampled_reference_gives_none(computed):
    assert configured_problem(*BRIEF, "reference.mode=sampled").reference_seconds is None


@pytest.mark.parametrize(("change", "seconds", "pieces"), [("none", 1, 2), ("threads", 2, 4)])
def test_a_resumed_reference_has_the_time_of_a_whole_one(
    computed, empty_cache, monkeypatch, change, seconds, pieces
):
    def die_at_the_second(*given):
        if computed:
            raise KeyboardInterrupt
        return exact(*given)

    exact = reference._exact
    monkeypatch.setenv("BONES_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reference, "_exact", die_at_the_second)
        configured_problem(*BRIEF)
    with threads(2 if change == "threads" else 1):
        assert configured_problem(*BRIEF).reference_seconds == seconds
    assert len(computed) == pieces


def test_a_run_logs_it_and_the_report_weighs_it(computed, bones, workdir, monkeypatch):
    monkeypatch.setattr("bones.report.output.contents.problem_plots", lambda *_: iter(()))
    bones(*BRIEF, "budget=16")
    assert stored_runs(workdir)[0].data.metrics["reference_seconds"] == 1
    assert "the cheapest is exact, at 50.0 s" in bones("report", "--volume", "50", "--max-error", "1e-12")[1]
