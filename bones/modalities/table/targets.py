"""Resolves the `output` and the `target` of a library call, given what the model returns."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.modalities.table.user_models.outputs import ModelOutputs
from bones.models.dataset import cell_text
from bones.models.output import LOGIT, OUTPUTS, PROBABILITY, VALUE, BuiltInOutput, Output
from bones.support.errors import BonesError, first_few

_AS_TEXT = "For an array of labels, such as model.predict(x), that is labels.astype(str)."
_DEFAULT_OUTPUTS = {"probabilities": PROBABILITY, "logits": LOGIT, "values": VALUE}


def asked_output(output: Output | str) -> BuiltInOutput | None:
    """Returns the built-in output that the argument names or transforms, or None for `"auto"`."""
    return output.origin if isinstance(output, Output) else OUTPUTS.get(output)


def means_regression(output: Output | str) -> bool | None:
    """Returns whether the argument shows that the model returns plain values, or None if it does not tell."""
    asked = asked_output(output)
    return None if asked is None or asked.uses_margin else asked.is_for_regression


def chosen_output(output: Output | str, outputs: ModelOutputs) -> BuiltInOutput:
    """Returns the asked output, or by default the one that the model returns."""
    asked, setting = asked_output(output), f"{output}.base" if isinstance(output, Output) else "output"
    if asked and outputs.returns == "values" and not (asked.uses_margin or asked.is_for_regression):
        raise BonesError(f"{setting}={asked.name!r} is for classifiers, and this model returns plain values.")
    return asked or _DEFAULT_OUTPUTS[outputs.returns]


def target_indices(target: Any, rows: int, outputs: ModelOutputs) -> Tensor | None:
    """Converts `target` to each row's output index [rows], or to None for each row's predicted class."""
    is_predicted = isinstance(target, str) and target == "predicted"
    if target is not None and not is_predicted:
        return torch.tensor(np.broadcast_to(_given_indices(target, rows, outputs), rows), dtype=torch.long)
    if outputs.are_unrelated or (outputs.may_be_unrelated and not is_predicted):
        raise outputs.needs_target("target=")
    if outputs.count == 1 or (outputs.count == 2 and not is_predicted):
        return torch.full((rows,), outputs.count - 1)
    return None


def target_cells(target: Any) -> NDArray[np.object_]:
    """Returns one target or several as an array of plain Python values."""
    return np.asarray(target.tolist() if hasattr(target, "tolist") else target, dtype=object)


def _given_indices(target: Any, rows: int, outputs: ModelOutputs) -> Any:
    """An integer may be an index or a class. It is refused if both readings are valid and differ."""
    given = target_cells(target)
    count, names, cells = outputs.count, outputs.names, given.ravel().tolist()
    readings = []
    if all(
        type(cell) is not bool and isinstance(cell, Integral) and int(cell) in range(count) for cell in cells
    ):
        readings.append(cells)
    index_of = {name: index for index, name in enumerate(names)}
    if all(_class_name(cell, index_of) in index_of for cell in cells):
        readings.append([index_of[_class_name(cell, index_of)] for cell in cells])
    if not readings or given.shape not in ((), (rows,)):
        formats = f'the index of an output, from 0 to {count - 1}, one per row of x, or "predicted"'
        by_name = f" It may also be a class's name as text: {first_few(names, 20)}. {_AS_TEXT}"
        raise BonesError(f"target must be {formats}.{by_name if names else ''}")
    for index, as_class in zip(readings[0], readings[-1], strict=True):
        if index != as_class:
            raise BonesError(
                f"target={index} could be the class {index}, or the position of the class {names[index]}. "
                f'Name the class as text, as in target="{index}". {_AS_TEXT}'
            )
    return np.reshape(readings[0], given.shape)


def _class_name(cell: object, names: dict[str, int]) -> str:
    """Finds the class name: `astype(str)` writes the class 1.0 as "1.0", and its name is "1"."""
    text = cell_text(cell)
    return text if text in names else text.removesuffix(".0")
