"""Resolves the `target` of a library call on texts or images, which may be one of the model's labels."""

from collections import defaultdict
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np

from bones.modalities.table.targets import target_cells
from bones.support.errors import BonesError, first_few

_MOST_LISTED = 20


def targets_of_each(target: Any, count: int) -> list[Any]:
    """Returns the `target` of each of `count` instances."""
    given = target_cells(target)
    if given.shape not in ((), (count,)):
        raise BonesError(f"target must be one output, or one for each of the {count} instance(s) in x.")
    return list(np.broadcast_to(given, count))


def has_index(target: Any, names: tuple[str, ...]) -> bool:
    """Returns whether `target` gives any output by its position, and not by one of the `names`."""
    cells = np.ravel(target_cells(target))
    return any(isinstance(each, Integral) and str(each) not in names for each in cells)


def with_whole_labels(target: Any, names: tuple[str, ...]) -> Any:
    """Completes a label that is written in another case, or as one of its synonyms, as in "tabby"."""
    if np.ndim(target):
        return [with_whole_labels(each, names) for each in targets_of_each(target, len(target))]
    if not isinstance(target, str) or target == "predicted" or names.count(target) == 1:
        return target
    spellings = defaultdict(list)
    for index, name in enumerate(names):
        for spelling in {name.casefold(), *name.casefold().split(", ")}:
            spellings[spelling].append(index)
    if len(found := spellings[target.casefold()]) > 1:
        listed = first_few([f"{index} ({names[index]})" for index in found], 8)
        raise BonesError(f"target={target!r} names several outputs: {listed}. Give the index of one.")
    if not found and len(names) > _MOST_LISTED:
        close = get_close_matches(
            target.casefold(), [each for each in spellings if spellings[each]], cutoff=0
        )
        raise BonesError(
            f"target={target!r} is none of the model's labels. The closest are {', '.join(close)}."
        )
    return names[found[0]] if found else target
