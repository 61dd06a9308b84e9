"""Times an explainer's two phases, training and explaining, and counts their model rows."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, TrainingWork
from bones.explainers.batches import explain_in_batches
from bones.games.game import Game
from bones.games.speed import rows_per_second
from bones.models.meter import Meter, OverBudgetError
from bones.support.checkpoints import resumable
from bones.support.console import duration, progress, require_time, say
from bones.support.runtime import Stopwatch, stream

_MOST_ROWS = int(sys.float_info.max)  # A closed form can count as more rows than a float can hold.
_FEWEST_EXPLAINING_CHUNKS = 1000  # The model is timed only for work of at least this size.
_LONG_TRAINING_SECONDS, _LONG_EXPLAINING_SECONDS = 30, 60

Numbers = dict[str, float]
CurveLogger = Callable[[int, Numbers], None]


def announce_training(explainer: Explainer, task: Task) -> TrainingWork | None:
    """Returns the expected work of training, and prints it if it is long. Call this off the clock."""
    if (work := explainer.expected_training(task.metered(Meter()))) is None:
        return None
    require_time("Training", work.seconds)
    if work.seconds >= _LONG_TRAINING_SECONDS:
        steps, setting = sum(steps for steps, _ in work.stages), work.setting
        say(
            f"  Training asks for about {work.rows:.2g} model rows and {steps:,} steps, which take about "
            f"{duration(work.seconds)}. To shorten it, lower {setting} from {getattr(explainer, setting)}, "
            f"with settings={{'{setting}': ...}} in the library or explainer.{setting}=..."
        )
    return work


def timed_fit(
    explainer: Explainer,
    task: Task,
    seed: int,
    log_curves: CurveLogger,
    checkpoints: Path | None,
    work: TrainingWork | None = None,
    most_rows: int | None = None,
) -> Numbers:
    """Runs `fit` and returns its costs. Progress is a share of the expected `work`, or else of the steps."""
    clock, meter, steps_done, rows_done = Stopwatch(task.device), task.game.meter, 0, 0
    meter.restart(limit=most_rows)
    if type(explainer).fit is not Explainer.fit:
        rng = stream(seed, "fit")
        with progress("Training", announced=work is not None) as update:

            def report(step: int, steps: int, curves: Numbers) -> None:
                nonlocal steps_done
                steps_done = step
                with clock.paused():
                    update(work.share_done(rows_done, step) if work else step / steps)
                    if curves:
                        log_curves(step, curves)

            def show_rows(rows: int) -> None:
                nonlocal rows_done
                rows_done = max(rows_done, rows)
                if work:
                    with clock.paused():
                        update(work.share_done(rows_done, steps_done))

            task = replace(task, report=report)
            with resumable(checkpoints, clock, meter), meter.watched(show_rows), clock.running():
                try:
                    explainer.fit(task, rng)
                    meter.check()  # An explainer may have swallowed the error.
                except OverBudgetError as error:
                    raise OverBudgetError(f"Training went over the track's cap: {error}.") from error
    return {"train_seconds": clock.seconds, "train_model_rows": meter.rows}


def timed_explain(
    explainer: Explainer, task: Task, x: Tensor, target: Tensor, seed: int, warms_up: bool = True
) -> tuple[Estimate, Numbers]:
    """Returns the estimate for `x` [n, ...] and its classes `target` [n], and the costs per instance."""
    row, row_target, warm_up_rng = _warm_up(task, x, target, seed)
    rows_each, count = (explainer.expected_rows(task, x) or 0) / len(x), warms_up + len(x)
    _announce_explaining(task.game, row, count * rows_each)
    clock, finished, shown = Stopwatch(task.device), 0.0, 0.0
    with progress("Explaining") as update:

        def show(instances: float) -> None:
            nonlocal shown
            with clock.paused():
                update(shown := min(1, max(shown, instances / count)))

        def show_rows(rows: int) -> None:
            if rows_each:
                show(finished + rows / rows_each)

        def on_batch(done: float) -> None:
            nonlocal finished
            show(finished := warms_up + done * len(x))

        with task.game.meter.watched(show_rows):
            rows: float = rows_each or task.row_budget
            if warms_up:
                _, rows = explain_in_batches(explainer, task, row, row_target, warm_up_rng, size=1)
            rng, size = stream(seed, "explain"), explainer.instances_at_once(task, rows)
            on_batch(0)
            with clock.running():
                estimate, rows = explain_in_batches(explainer, task, x, target, rng, size, on_batch)
    costs = {"inference_seconds": clock.seconds, "inference_model_rows": min(rows, _MOST_ROWS)}
    return estimate, {name: cost / len(x) for name, cost in costs.items()}


def _announce_explaining(game: Game, x: Tensor, rows: float) -> None:
    """Prints the expected time of `rows` model rows if it is long. It times the model on `x` [1, ...]."""
    if rows < _FEWEST_EXPLAINING_CHUNKS * game.chunk_rows:
        return
    require_time("Explaining", seconds := rows / rows_per_second(game, x))
    if seconds >= _LONG_EXPLAINING_SECONDS:
        say(f"  Explaining asks for {rows:.2g} model rows, which take this model about {duration(seconds)}")


def _warm_up(task: Task, x: Tensor, target: Tensor, seed: int) -> tuple[Tensor, Tensor, np.random.Generator]:
    """Returns the instance [1, ...], the class [1] and the random stream of the untimed first run."""
    if task.game.has_row_cache:  # The timed run then finds the warm-up's coalitions in the cache.
        return x[:1], target[:1], stream(seed, "explain")
    # A training row is used so that the explainer cannot cache anything about a timed instance.
    row = task.train[:1] if len(task.train) else x[:1]
    return row, torch.zeros(1, dtype=torch.long, device=task.device), stream(seed, "warm-up")
