"""Extracts the scores from a model's return value."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from bones.support.errors import BonesError

_ADVICE = "Wrap it in a function that returns the scores to explain."


def main_output(returned: Any, rows: int) -> Any:
    """Returns the array or tensor [rows] or [rows, K] in what a model `returned` for that many rows."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        returned = _named_output(returned, rows)
    elif _holds_several_outputs(returned, rows):
        returned = _first_output(returned, rows)
    outputs = returned if isinstance(returned, Tensor) else np.asarray(returned)
    if rows == 1 and outputs.shape[:1] != (1,) and outputs.ndim < 2 and returned is not None:
        outputs = outputs[None]  # The model squeezed the batch axis.
    if outputs.shape[:1] != (rows,) or sum(size > 1 for size in outputs.shape[1:]) > 1 or 0 in outputs.shape:
        found = f"shape {list(outputs.shape)}" if outputs.ndim else f"a single {type(returned).__name__}"
        raise BonesError(f"For {rows} rows the model returned {found}, not [rows] or [rows, classes].")
    return outputs.reshape(rows, -1) if outputs.ndim > 2 else outputs


def _has_rows(output: Any, rows: int) -> bool:
    """Returns whether `output` has one entry per row. A model may squeeze a batch axis of size 1."""
    return hasattr(output, "shape") and (tuple(output.shape[:1]) == (rows,) or rows == 1)


def _holds_several_outputs(returned: Any, rows: int) -> bool:
    """Returns whether a tuple or list holds several outputs, rather than one item per row."""
    is_several = isinstance(returned, tuple) or (isinstance(returned, list) and len(returned) != rows)
    is_several |= isinstance(returned, list) and all(getattr(each, "ndim", 0) > 1 for each in returned)
    return is_several and len(returned) > 0 and _has_rows(returned[0], rows) and not np.isscalar(returned[0])


def _named_output(outputs: Mapping[Any, Any], rows: int) -> Any:
    names = [name for name, output in outputs.items() if _has_rows(output, rows) or isinstance(output, list)]
    if "logits" in outputs:
        return outputs["logits"]
    if len(names) != 1:
        listed = ", ".join(map(str, outputs))
        raise BonesError(f"The model returns several outputs ({listed}), and none is named logits. {_ADVICE}")
    return outputs[names[0]]


def _first_output(outputs: Any, rows: int) -> Any:
    """Returns the first output if all others are wider, since torch models return scores before features."""
    first, *others = (each for each in outputs if _has_rows(each, rows))
    are_scores = isinstance(first, Tensor) and first.is_floating_point()
    if not all(are_scores and math.prod(each.shape) > first.numel() for each in others):
        shapes = ", ".join(str(list(each.shape)) for each in (first, *others))
        raise BonesError(f"The model returns several outputs, of shapes {shapes}. {_ADVICE}")
    return first
