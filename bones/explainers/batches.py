"""Runs an explainer over many instances: in batches, within its budget, and with its output checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bones.errors import BonesError
from bones.explainers.base import Estimate, Explainer, Task
from bones.games.meter import OverBudgetError
from bones.runtime import images_at_once

_CELLS_PER_BATCH = 2**24
_LARGEST_BATCH = 128


def batch_size(task: Task, rows_per_instance: float) -> int:
    """As many instances as keeps a batch's coalitions within a fixed amount of memory."""
    if task.regions:
        return max(1, min(images_at_once(task.device), int(task.game.chunk_rows / max(1, rows_per_instance))))
    cells = max(1, rows_per_instance) * task.game.players * (4 if task.game.components == 1 else 1)
    return max(1, min(_LARGEST_BATCH, int(_CELLS_PER_BATCH / cells)))


def explain_in_batches(
    explainer: Explainer,
    task: Task,
    x: Tensor,
    target: Tensor,
    rng: np.random.Generator,
    size: int,
    on_batch: Callable[[float], None] = lambda done: None,
) -> tuple[Estimate, int]:
    """The estimate for all of `x`, as float64 on the CPU, and the model rows that it took.

    The task's own meter is restarted, not replaced, so a game that was kept from `fit` is counted too.
    """
    estimates, rows, meter = [], 0, task.game.meter
    for start in range(0, len(x), size):
        batch, classes = x[start : start + size].clone(), target[start : start + size].clone()
        allowed = len(batch) * task.budget * task.game.components
        meter.restart(limit=allowed if explainer.uses_budget else None)
        try:
            output = explainer.explain(task, batch, classes, rng)
            meter.check()  # An explainer may have swallowed the error.
        except OverBudgetError as error:
            raise OverBudgetError(
                f"{_name(explainer)} overspent budget={task.budget}: for {len(batch)} instance(s) {error}."
            ) from error
        estimates.append(_checked(output, task, len(batch), _name(explainer)))
        rows += meter.rows
        meter.restart()
        on_batch((start + len(batch)) / len(x))
    errors = _joined([estimate.standard_errors for estimate in estimates])
    pixels = _joined([estimate.pixels for estimate in estimates])
    return Estimate(torch.cat([estimate.values for estimate in estimates]), errors, pixels), rows


def _joined(parts: list[Tensor | None]) -> Tensor | None:
    given = [part for part in parts if part is not None]
    return torch.cat(given) if len(given) == len(parts) else None


def _name(explainer: Explainer) -> str:
    return f"Explainer {type(explainer).__name__}"


class WrongShapeError(BonesError):
    pass


class NotFiniteError(BonesError):
    pass


def _checked(output: Any, task: Task, instances: int, name: str) -> Estimate:
    given = output if isinstance(output, Estimate) else Estimate(output)
    shape = {"instances": instances, "players": task.game.players}
    values, errors, pixels = _checked_array(given.values, shape, f"{name} returned values"), None, None
    if given.standard_errors is not None:
        errors = _checked_array(given.standard_errors, shape, f"{name} returned standard errors")
    if given.pixels is not None and task.regions:
        shape = {"instances": instances, "height": task.regions.edges[-1], "width": task.regions.edges[-1]}
        pixels = _checked_array(given.pixels, shape, f"{name} returned pixels")
        if (task.regions.sums(pixels) - values).abs().max() > 1e-4 * pixels.abs().sum((1, 2)).max():
            raise BonesError(f"{name} returned pixels whose sums by region are not its values.")
    return Estimate(values, errors, pixels)


def _checked_array(array: object, shape: dict[str, int], subject: str) -> Tensor:
    if not isinstance(array, Tensor | np.ndarray):
        raise WrongShapeError(f"{subject} of type {type(array).__name__}, not a tensor or an array.")
    if tuple(array.shape) != tuple(shape.values()):
        raise WrongShapeError(
            f"{subject} of shape {list(array.shape)}, not [{', '.join(shape)}] = {list(shape.values())}."
        )
    tensor = torch.from_numpy(array.copy()) if isinstance(array, np.ndarray) else array.detach()
    tensor = tensor.to("cpu", torch.float64, copy=True)
    if not tensor.isfinite().all():
        raise NotFiniteError(f"{subject} that are NaN or infinite.")
    return tensor
