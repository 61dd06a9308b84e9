"""Which of a model's outputs each row of a call explains."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bones.modalities.table.user_models.outputs import Meaning
from bones.models.dataset import cell_text
from bones.support.errors import BonesError, first_few

_AS_TEXT = "For an array of labels, such as model.predict(x), that is labels.astype(str)."


def chosen_targets(target: Any, rows: int, meaning: Meaning) -> Tensor | None:
    """The index of each row's output [rows], or None if each row explains its predicted class."""
    is_predicted = isinstance(target, str) and target == "predicted"
    if target is not None and not is_predicted:
        return torch.tensor(np.broadcast_to(_indices(target, rows, meaning), rows), dtype=torch.long)
    if meaning.are_unrelated or (meaning.may_be_unrelated and not is_predicted):
        raise meaning.needs_target("target=")
    return torch.ones(rows, dtype=torch.long) if meaning.probe.classes == 2 and not is_predicted else None


def _indices(target: Any, rows: int, meaning: Meaning) -> Any:
    """Whole numbers may be indices or classes, and are refused if both readings fit and differ."""
    given = np.asarray(target.tolist() if hasattr(target, "tolist") else target, dtype=object)
    count, names, cells = meaning.probe.classes, meaning.names, given.ravel().tolist()
    readings = []
    if all(
        type(cell) is not bool and isinstance(cell, Integral) and int(cell) in range(count) for cell in cells
    ):
        readings.append(cells)
    index_of = {name: index for index, name in enumerate(names)}
    if all(_name(cell, index_of) in index_of for cell in cells):
        readings.append([index_of[_name(cell, index_of)] for cell in cells])
    if not readings or given.shape not in ((), (rows,)):
        forms = f'the index of an output, from 0 to {count - 1}, one per row of x, or "predicted"'
        by_name = f" It may also be a class's name as text: {first_few(names, 20)}. {_AS_TEXT}"
        raise BonesError(f"target must be {forms}.{by_name if names else ''}")
    for index, as_class in zip(readings[0], readings[-1], strict=True):
        if index != as_class:
            raise BonesError(
                f"target={index} could be the class {index}, or the position of the class {names[index]}. "
                f'Name the class as text, as in target="{index}". {_AS_TEXT}'
            )
    return np.reshape(readings[0], given.shape)


def _name(cell: object, names: dict[str, int]) -> str:
    """`astype(str)` writes the class 1.0 as "1.0", and its name is "1"."""
    text = cell_text(cell)
    return text if text in names else text.removesuffix(".0")
