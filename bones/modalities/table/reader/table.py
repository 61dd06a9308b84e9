"""`dataset=csv`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field

from bones.console import say, warn
from bones.data.dataset import cell_text
from bones.errors import BonesError, as_list, first_few
from bones.modalities.table.dataset import TableDataset, split_rows
from bones.modalities.table.reader.column_types import ColumnHints, TypedColumn, TypeInference
from bones.modalities.table.reader.files import read_cells
from bones.modalities.table.reader.grid import TableLayout, caseless, find_column
from bones.modalities.table.reader.limits import require_within
from bones.schema import Count, Flag, Settings

_MOST_INFERRED_CLASSES = 20
_FEWEST_ROWS = 5
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: 0$)|[a-z]I[Dd]$")
_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class OwnTable(Settings, section="dataset"):
    """A CSV, TSV, Parquet or xlsx file, split 80/20. Settings that are None are inferred."""

    path: str
    target: str
    task: Literal["auto", "classification", "regression"] = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    decimal: Literal["point", ".", "comma", ","] | None = None
    day_first: Flag | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: Count | None = None
    skip_lines: Annotated[Sequence[Count] | Count | None, Field(description="a list of line numbers")] = ()

    def load(self, rng: np.random.Generator) -> TableDataset:
        path = Path(str(self.path)).expanduser()
        layout = TableLayout(str(self.target), self.header_line, set(as_list(self.skip_lines)))
        cells = read_cells(path, layout, self.delimiter, self.encoding, self.sheet)
        names = list(cells.table.columns)
        target = find_column(self.target, names, "dataset.target")
        dropped = [find_column(name, names, "dataset.drop") for name in as_list(self.drop)]
        players = [name for name in names if name != target and name not in dropped]
        if not players:
            raise BonesError(f"{path} has no column to explain besides the target {target!r}.")

        used = cells.table[[*players, target]]
        inference = TypeInference(used, self._hints(names), cells.form.get("delimiter"))
        outcome, columns = inference.typed(target), [inference.typed(name) for name in players]
        for each in columns:
            _check_column(each)
        known = _rows_with_a_target(outcome, cells.table.index, path)
        labels, classes = self._labels(outcome, known)
        x = torch.from_numpy(np.stack([each.values[known] for each in columns], axis=1))
        train, validation = split_rows(x, torch.from_numpy(labels), rng, set_aside=0, validation=0.2)

        task = _task_summary(classes)
        kinds = {each.column.name: _column_summary(each) for each in columns}
        _print_summary(path, cells.form, len(x), columns, f"{target}: {task}")
        return TableDataset(
            train,
            validation,
            regression=not classes,
            columns=tuple(players),
            categorical=tuple(each.column.kind in ("category", "flag") for each in columns),
            classes=classes or (target,),
            url=path.resolve().as_uri(),
            codebook=tuple(each.column for each in columns),
            inferred={**cells.form, "task": task, "target": target, "columns": kinds},
        )

    def _hints(self, names: list[str]) -> ColumnHints:
        categorical = [find_column(name, names, "dataset.categorical") for name in as_list(self.categorical)]
        if self.task == "classification":
            categorical.append(find_column(self.target, names, "dataset.target"))
        missing, kept = ([str(word) for word in as_list(each)] for each in (self.missing, self.not_missing))
        return ColumnHints(categorical, missing, kept, _MARKS.get(self.decimal or ""), self.day_first)

    def _labels(self, outcome: TypedColumn, known: NDArray[np.bool_]) -> tuple[NDArray[Any], tuple[str, ...]]:
        """Class numbers and the classes' names, or else the values and no names."""
        column, values = outcome.column, outcome.values[known]
        distinct, numbers = np.unique(values, return_inverse=True)
        subject = f"The target {column.name!r}"
        if len(distinct) < 2:
            raise BonesError(f"{subject} has the same value on every line.")
        if column.kind == "date" or (self.task == "regression" and column.kind == "category"):
            raise BonesError(f"{subject} holds {'dates' if column.kind == 'date' else 'text'}, not numbers.")
        most = min(_MOST_INFERRED_CLASSES, len(values) / 2)
        few = len(distinct) == 2 or (len(distinct) <= most and (distinct % 1 == 0).all())
        if self.task == "regression" or (self.task == "auto" and column.kind == "number" and not few):
            return values, ()
        require_within("classes", len(distinct), subject, "If it is a quantity, use dataset.task=regression.")
        _warn_of_similar_spellings(outcome)
        return numbers, tuple(cell_text(cell) for cell in column.decoded(distinct))


def _rows_with_a_target(outcome: TypedColumn, lines: pd.Index, path: Path) -> NDArray[np.bool_]:
    known = ~np.isnan(outcome.values)
    if not known.all():
        warn(
            f"{(~known).sum():,} row(s) have no {outcome.column.name!r} and are left out, the first on line "
            f"{lines[~known][0]}. If a word there is a class, name it in dataset.not_missing."
        )
    if known.sum() < _FEWEST_ROWS:
        raise BonesError(f"{path} has {known.sum()} row(s) with a target. It takes at least {_FEWEST_ROWS}.")
    return known


def _check_column(typed: TypedColumn) -> None:
    column, values = typed.column, typed.values
    advice = f"Leave it out with \"dataset.drop=['{column.name}']\"."
    if column.kind == "category" and column.keys is not None:
        require_within("categories", int(np.isfinite(column.keys).sum()), f"Column {column.name!r}", advice)
        _warn_of_similar_spellings(typed)
    if column.kind != "date" and (values % 1 == 0).all() and len(np.unique(values)) == len(values):
        counts_rows = np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all()
        if column.kind == "category" or counts_rows or _ID_NAME.search(column.name):
            warn(f"column {column.name!r} looks like a row id: no two rows share a value. {advice}")


def _warn_of_similar_spellings(typed: TypedColumn) -> None:
    seen: dict[str, str] = {}
    for level in typed.column.levels:
        if (other := seen.setdefault(caseless(level), level)) != level:
            warn(f"column {typed.column.name!r} has both {other!r} and {level!r}, which are kept apart.")
            return


def _task_summary(classes: tuple[str, ...]) -> str:
    if not classes:
        return "regression"
    names = first_few(classes, 6)
    return f"binary classification ({names})" if len(classes) == 2 else f"{len(classes)} classes ({names})"


def _column_summary(typed: TypedColumn) -> str:
    levels, missing = len(typed.column.levels), int(np.isnan(typed.values).sum())
    parts = [f"{levels} categories" if levels else typed.column.kind, f"{missing} missing" if missing else ""]
    return ", ".join(filter(None, [*parts, typed.remark]))


def _print_summary(
    path: Path, form: dict[str, str], rows: int, columns: list[TypedColumn], task: str
) -> None:
    counts = Counter(each.column.kind for each in columns)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    shown = {key: repr(value) if key == "delimiter" else value for key, value in form.items()}
    how = ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in shown.items())
    lines = [f"{path.name}: {rows:,} rows; columns: {kinds}; {how}"]
    lines.append(f"  Target {task}; dataset.task overrides that")
    unusual = [each for each in columns if _column_summary(each) != "number"]
    lines += [f"  {each.column.name}: {_column_summary(each)}" for each in unusual[:12]]
    if len(unusual) > 12:
        lines.append(f"  The run's inferred.yaml has {len(unusual) - 12} more")
    say("\n".join(lines))
