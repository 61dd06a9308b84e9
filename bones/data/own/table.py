"""`dataset=csv`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from bones.console import say, warn
from bones.data.columns import label
from bones.data.dataset import Dataset, split_rows
from bones.data.own.files import read_cells
from bones.data.own.grid import Layout, find_column, folded
from bones.data.own.inference import Hints, Inference, Typed
from bones.data.own.limits import require_within
from bones.errors import BonesError, listed, require_choice, require_flag, require_whole

_MOST_INFERRED_CLASSES = 20
_FEWEST_ROWS = 5
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: 0$)|[a-z]I[Dd]$")
_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class OwnTable:
    """A CSV, TSV, Parquet or xlsx file, split 80/20. Settings that are None are inferred."""

    path: str
    target: str
    task: str = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    decimal: str | None = None
    day_first: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    skip_lines: Sequence[int] = ()

    def __post_init__(self) -> None:
        require_choice("dataset.task", self.task, ("auto", "classification", "regression"))
        if self.decimal is not None:
            require_choice("dataset.decimal", self.decimal, _MARKS)
        if self.day_first is not None:
            require_flag("dataset.day_first", self.day_first)
        if self.header_line is not None:
            require_whole("dataset.header_line", self.header_line)
        for line in listed(self.skip_lines):
            require_whole("Each of dataset.skip_lines", line)

    def load(self, rng: np.random.Generator) -> Dataset:
        path = Path(str(self.path)).expanduser()
        layout = Layout(str(self.target), self.header_line, set(listed(self.skip_lines)))
        cells = read_cells(path, layout, self.delimiter, self.encoding, self.sheet)
        names = list(cells.table.columns)
        target = find_column(self.target, names, "dataset.target")
        dropped = [find_column(name, names, "dataset.drop") for name in listed(self.drop)]
        players = [name for name in names if name != target and name not in dropped]
        if not players:
            raise BonesError(f"{path} has no column to explain besides the target {target!r}.")

        inference = Inference(
            cells.table[[*players, target]], self._hints(names), cells.form.get("delimiter")
        )
        outcome, columns = inference.typed(target), [inference.typed(name) for name in players]
        for each in columns:
            _scrutinise(each)
        known = _rows_with_a_target(outcome, cells.table.index, path)
        labels, classes = self._labels(outcome, known)
        x = torch.from_numpy(np.stack([each.values[known] for each in columns], axis=1))
        train, validation = split_rows(x, torch.from_numpy(labels), rng, set_aside=0, validation=0.2)

        task = _task_in_words(classes)
        kinds = {each.column.name: _in_words(each) for each in columns}
        _announce(path, cells.form, len(x), columns, f"{target}: {task}")
        return Dataset(
            train,
            validation,
            columns=tuple(players),
            categorical=tuple(each.column.kind in ("category", "flag") for each in columns),
            classes=classes or (target,),
            source=path.resolve().as_uri(),
            codebook=tuple(each.column for each in columns),
            inferred={**cells.form, "task": task, "target": target, "columns": kinds},
        )

    def _hints(self, names: list[str]) -> Hints:
        categorical = [find_column(name, names, "dataset.categorical") for name in listed(self.categorical)]
        if self.task == "classification":
            categorical.append(find_column(self.target, names, "dataset.target"))
        missing, kept = ([str(word) for word in listed(each)] for each in (self.missing, self.not_missing))
        return Hints(categorical, missing, kept, _MARKS.get(self.decimal or ""), self.day_first)

    def _labels(self, outcome: Typed, known: NDArray[np.bool_]) -> tuple[NDArray[Any], tuple[str, ...]]:
        """Class numbers and the classes' names, or else the values and no names."""
        column, values = outcome.column, outcome.values[known]
        distinct, numbers = np.unique(values, return_inverse=True)
        subject = f"The target {column.name!r}"
        if len(distinct) < 2:
            raise BonesError(f"{subject} has the same value on every line.")
        if column.kind == "date" or (self.task == "regression" and column.kind == "category"):
            raise BonesError(f"{subject} holds {'dates' if column.kind == 'date' else 'text'}, not numbers.")
        few = len(distinct) == 2 or (
            len(distinct) <= min(_MOST_INFERRED_CLASSES, len(values) / 2) and (distinct % 1 == 0).all()
        )
        if self.task == "regression" or (self.task == "auto" and column.kind == "number" and not few):
            return values, ()
        require_within("classes", len(distinct), subject, "If it is a quantity, use dataset.task=regression.")
        _scrutinise_spelling(outcome)
        return numbers, tuple(label(cell) for cell in column.restored(distinct))


def _rows_with_a_target(outcome: Typed, lines: pd.Index, path: Path) -> NDArray[np.bool_]:
    known = ~np.isnan(outcome.values)
    if not known.all():
        warn(
            f"{(~known).sum():,} row(s) have no {outcome.column.name!r} and are left out, the first on line "
            f"{lines[~known][0]}. If a word there is a class, name it in dataset.not_missing."
        )
    if known.sum() < _FEWEST_ROWS:
        raise BonesError(f"{path} has {known.sum()} row(s) with a target. It takes at least {_FEWEST_ROWS}.")
    return known


def _scrutinise(typed: Typed) -> None:
    column, values = typed.column, typed.values
    advice = f"Leave it out with \"dataset.drop=['{column.name}']\"."
    if column.kind == "category" and column.keys is not None:
        require_within("categories", int(np.isfinite(column.keys).sum()), f"Column {column.name!r}", advice)
        _scrutinise_spelling(typed)
    if column.kind != "date" and (values % 1 == 0).all() and len(np.unique(values)) == len(values):
        counts_rows = np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all()
        if column.kind == "category" or counts_rows or _ID_NAME.search(column.name):
            warn(f"column {column.name!r} looks like a row id: no two rows share a value. {advice}")


def _scrutinise_spelling(typed: Typed) -> None:
    seen: dict[str, str] = {}
    for level in typed.column.levels:
        if (other := seen.setdefault(folded(level), level)) != level:
            warn(f"column {typed.column.name!r} has both {other!r} and {level!r}, which are kept apart.")
            return


def _task_in_words(classes: tuple[str, ...]) -> str:
    if not classes:
        return "regression"
    names = ", ".join(classes[:6]) + ", ..." * (len(classes) > 6)
    return f"binary classification ({names})" if len(classes) == 2 else f"{len(classes)} classes ({names})"


def _in_words(typed: Typed) -> str:
    levels, missing = len(typed.column.levels), int(np.isnan(typed.values).sum())
    parts = [
        f"{levels} categories" if levels else typed.column.kind,
        f"{missing} missing" * bool(missing),
        typed.remark,
    ]
    return ", ".join(filter(None, parts))


def _announce(path: Path, form: dict[str, str], rows: int, columns: list[Typed], task: str) -> None:
    kinds = ", ".join(
        f"{count} {kind}" for kind, count in Counter(each.column.kind for each in columns).items()
    )
    how = ", ".join(
        f"{key.replace('_', ' ')} {value!r}" if key == "delimiter" else f"{key.replace('_', ' ')} {value}"
        for key, value in form.items()
    )
    lines = [
        f"{path.name}: {rows:,} rows; columns: {kinds}; {how}",
        f"  Target {task}; dataset.task overrides that",
    ]
    unusual = [
        each for each in columns if each.column.kind != "number" or each.remark or np.isnan(each.values).any()
    ]
    lines += [f"  {each.column.name}: {_in_words(each)}" for each in unusual[:12]]
    lines += [f"  The run's inferred.yaml has {len(unusual) - 12} more"] * (len(unusual) > 12)
    say("\n".join(lines))
