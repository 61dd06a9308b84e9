"""Splits and joins the explanations of texts and pictures, each of which may have players of its own."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bones.games.terms import terms_of
from bones.library.results import Explanation

_TABLES = ("values", "standard_errors", "background_errors")
_PER_ROW = ("target", "empty", "full", "at_cap", "fell_back")


def instance_of(whole: Explanation, row: int, shown: Mapping[str, Any]) -> Explanation:
    """Returns one row of `whole` with the fields that are `shown`. A text's words name its own players."""
    names = _distinct(shown["pieces"]) if "pieces" in shown else whole.players
    is_own = [max(term) < len(names) for term in terms_of(len(whole.players), whole.order).sets()]
    columns = terms_of(len(names), whole.order).names(names)
    parts = {name: getattr(whole, name) for name in (*_TABLES, *_PER_ROW, "array")}
    own = {name: part[row : row + 1] for name, part in parts.items() if part is not None}
    own |= {name: own[name].loc[:, is_own].set_axis(columns, axis=1) for name in _TABLES if name in own}
    own["array"] = own["array"][:, : len(names)] if "pieces" in shown else own["array"]
    return replace(whole, **own, **shown)


def joined(instances: Sequence[Explanation], labels: Sequence[Any]) -> Explanation:
    """Returns an explanation with a row for each instance, and with NaN for the players that one lacks."""
    instances = [_labelled(each, label) for each, label in zip(instances, labels, strict=True)]
    if len(instances) == 1:
        return replace(instances[0], instances=tuple(instances))
    first, names = instances[0], [_common_names(each) for each in instances]
    players = sorted(
        set().union(*names), key=lambda name: list(map(float, re.findall(r"-?\d+", name))) or [np.inf]
    )
    own_columns = [terms_of(len(each), first.order).names(each) for each in names]

    def table(name: str) -> pd.DataFrame | None:
        if any(getattr(each, name) is None for each in instances):
            return None
        rows = (
            getattr(each, name).set_axis(own, axis=1)
            for each, own in zip(instances, own_columns, strict=True)
        )
        return pd.concat(rows).reindex(columns=terms_of(len(players), first.order).names(players))

    def array(name: str) -> Any:
        parts = [getattr(each, name) for each in instances]
        if all(part is None for part in parts):
            return None
        return np.concatenate([[False] if part is None else part for part in parts])

    fields: dict[str, Any] = {name: table(name) for name in _TABLES} | {
        name: array(name) for name in _PER_ROW
    }
    if first.pieces:
        fields["array"] = fields["values"].to_numpy()[:, : len(players)]
    else:
        fields["array"] = (
            array("array") if len({np.asarray(each.array).shape for each in instances}) == 1 else None
        )
    for name in ("method", "reason"):
        fields[name] = "; ".join(dict.fromkeys(getattr(each, name) for each in instances))
    # A function's scores can look like logits on one instance and not on another. They are never converted.
    fields["output"] = first.output if len({each.output for each in instances}) == 1 else "value"
    return replace(first, **fields, pieces=(), image=None, regions=None, instances=tuple(instances))


def _labelled(instance: Explanation, label: Any) -> Explanation:
    tables = {name: table for name in _TABLES if (table := getattr(instance, name)) is not None}
    return replace(instance, instances=(), **{name: each.set_axis([label]) for name, each in tables.items()})


def _common_names(instance: Explanation) -> tuple[str, ...]:
    return tuple(f"word {at + 1}" for at in range(len(instance.pieces))) or instance.players


def _distinct(pieces: Sequence[str]) -> tuple[str, ...]:
    """Numbers a word from its second occurrence on, as in "the (2)"."""
    names: dict[str, None] = {}
    seen: Counter[str] = Counter()
    for word in map(str.strip, pieces):
        name = word
        while name in names:
            seen[word] += 1
            name = f"{word} ({seen[word] + 1})"
        names[name] = None
    return tuple(names)
