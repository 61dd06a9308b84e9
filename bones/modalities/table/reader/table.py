"""`dataset=csv`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pandas.api import types
from pydantic import Field

from bones.console import say
from bones.data.dataset import cell_text
from bones.errors import BonesError, as_list
from bones.modalities.table.dataset import TableDataset, split_rows
from bones.modalities.table.reader.column_types import ColumnHints, TypedColumn, TypeInference
from bones.modalities.table.reader.delimited import TextFormat
from bones.modalities.table.reader.files import read_cells
from bones.modalities.table.reader.grid import TableFile, TableLayout, caseless, find_column
from bones.modalities.table.reader.limits import require_within
from bones.modalities.table.reader.recent import ReadTable, read_once
from bones.modalities.table.reader.stray_rows import (
    named_as_totals,
    refuse_footer,
    refuse_second_header,
    warn_of_opening_class,
)
from bones.modalities.table.reader.summary import column_summary, table_summary, task_summary
from bones.modalities.table.reader.totals import refuse_totals
from bones.modalities.table.reader.workbook import refuse_unsaved_formulas
from bones.schema import Count, Flag, Settings

_MOST_INFERRED_CLASSES = 20
_FEWEST_ROWS = 5
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: 0$)|[a-z]I[Dd]$")
_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}

Year = Annotated[int, Field(ge=1800, le=2200, description="a year from 1800 to 2200")]
LineNumbers = Annotated[Sequence[Count] | Count | None, Field(description="a list of line numbers")]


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
    skip_lines: LineNumbers = ()
    row_names: Flag = False
    quotes: Flag | None = None
    year_first: Flag | None = None
    last_year: Year | None = None
    keep_totals: Flag = False

    def load(self, rng: np.random.Generator) -> TableDataset:
        path = Path(str(self.path)).expanduser()
        table = read_once(path, repr(self), self._read)
        say(table.summary)
        x, labels = torch.from_numpy(table.x), torch.from_numpy(table.labels)
        train, validation = split_rows(x, labels, rng.permutation, set_aside=0, validation=0.2)
        return TableDataset(train, validation, url=path.resolve().as_uri(), **table.fields)

    def _read(self, file: TableFile) -> ReadTable:
        skipped = set(as_list(self.skip_lines))
        layout = TableLayout(str(self.target), self.header_line, skipped, self.row_names)
        cells = read_cells(file, layout, TextFormat(self.delimiter, self.encoding, self.quotes), self.sheet)
        names = list(cells.table.columns)
        target = find_column(self.target, names, "dataset.target")
        dropped = [find_column(name, names, "dataset.drop") for name in as_list(self.drop)]
        players = [name for name in names if name != target and name not in dropped]
        if not players:
            raise BonesError(f"{file} has no column to explain besides the target {target!r}.")

        used = cells.table[[*players, target]]
        if used[target].dtype == "category" and types.is_numeric_dtype(used[target].cat.categories):
            used = used.assign(**{target: used[target].to_numpy()})  # Its values decide the task.
        if "header_line" in cells.form:
            refuse_second_header(cells.table, target, layout, file)
        if "header_line" in cells.form and not self.keep_totals:
            refuse_footer(cells.table, target, layout, file)
        if "sheet" in cells.form:
            refuse_unsaved_formulas(used, file)
        inference = TypeInference(used, self._hints(names), cells.form.get("delimiter"), layout, file)
        outcome, columns = inference.typed(target), [inference.typed(name) for name in players]
        if not self.keep_totals:
            _check_for_totals(outcome, columns, used.index, layout, file)
        for each in columns:
            _check_column(each, file)
        known = rows_with_a_target(outcome, used.index, file)
        labels, classes = self._labels(outcome, known)
        if classes:
            _warn_of_similar_spellings(outcome, file)
        if "header_line" in cells.form and not self.keep_totals:
            warn_of_opening_class(outcome, used.index, layout, file)

        x, task = np.stack([each.values[known] for each in columns], axis=1), task_summary(classes)
        kinds = {each.column.name: column_summary(each) for each in columns}
        fields = {
            "regression": not classes,
            "columns": tuple(players),
            "categorical": tuple(each.column.kind in ("category", "flag") for each in columns),
            "classes": classes or (target,),
            "codebook": tuple(each.column for each in columns),
            "inferred": {**cells.form, "task": task, "target": target, "columns": kinds},
        }
        summary = table_summary(file.path, cells.form, len(x), columns, f"{target}: {task}")
        return ReadTable(x, labels, fields, summary)

    def _hints(self, names: list[str]) -> ColumnHints:
        categorical = [find_column(name, names, "dataset.categorical") for name in as_list(self.categorical)]
        if self.task == "classification":
            categorical.append(find_column(self.target, names, "dataset.target"))
        missing, kept = ([str(word) for word in as_list(each)] for each in (self.missing, self.not_missing))
        mark = _MARKS.get(self.decimal or "")
        return ColumnHints(categorical, missing, kept, mark, self.day_first, self.year_first, self.last_year)

    def _labels(self, outcome: TypedColumn, known: NDArray[np.bool_]) -> tuple[NDArray[Any], tuple[str, ...]]:
        """Class numbers and the classes' names, or else the values and no names."""
        column, values = outcome.column, outcome.values[known]
        distinct, numbers = np.unique(values, return_inverse=True)
        subject = f"The target {column.name!r}"
        if len(distinct) < 2 and (words := [word for word in column.missing_words if word]):
            raise BonesError(
                f"{subject} has only one value, because {words[0]!r} is taken for a missing cell. If that is "
                f"a class, use \"dataset.not_missing=['{words[0]}']\"."
            )
        if len(distinct) < 2:
            raise BonesError(f"{subject} has the same value on every line.")
        if column.kind == "date" or (self.task == "regression" and column.kind == "category"):
            raise BonesError(f"{subject} holds {'dates' if column.kind == 'date' else 'text'}, not numbers.")
        most = min(_MOST_INFERRED_CLASSES, len(values) / 2)
        few = len(distinct) == 2 or (len(distinct) <= most and (distinct % 1 == 0).all())
        if self.task == "regression" or (self.task == "auto" and column.kind == "number" and not few):
            return values, ()
        require_within("classes", len(distinct), subject, "If it is a quantity, use dataset.task=regression.")
        return numbers, tuple(cell_text(cell) for cell in column.decoded(distinct))


def rows_with_a_target(outcome: TypedColumn, lines: pd.Index, file: TableFile) -> NDArray[np.bool_]:
    """Which rows have one [n]. It warns of the others, and refuses a table that is left too small."""
    known = ~np.isnan(outcome.values)
    if not known.all():
        file.warn(
            f"{(~known).sum():,} row(s) have no {outcome.column.name!r} and are left out, the first on line "
            f"{lines[~known][0]}. If a word there is a class, name it in dataset.not_missing."
        )
    if known.sum() < _FEWEST_ROWS:
        raise BonesError(f"{file} has {known.sum()} row(s) with a target. It takes at least {_FEWEST_ROWS}.")
    return known


def _check_for_totals(
    outcome: TypedColumn, columns: list[TypedColumn], lines: pd.Index, layout: TableLayout, file: TableFile
) -> None:
    numbers = {each.column.name: each.values for each in [outcome, *columns] if each.column.kind == "number"}
    used, words = ~np.isnan(outcome.values), named_as_totals(columns, lines)
    named = (words != "").to_numpy()
    refuse_totals(pd.DataFrame(numbers, lines, copy=False), used, named, layout, file)
    for line, word in words[named & used].head(1).items():
        file.warn(
            f"line {line} has {word!r}, and is taken for data. If such rows are totals, leave them out "
            "with dataset.skip_lines. dataset.keep_totals=true says that they are data."
        )


def _check_column(typed: TypedColumn, file: TableFile) -> None:
    column, values = typed.column, typed.values
    advice = f"Leave it out with \"dataset.drop=['{column.name}']\"."
    if column.kind == "category" and column.keys is not None:
        require_within("categories", int(np.isfinite(column.keys).sum()), f"Column {column.name!r}", advice)
        _warn_of_similar_spellings(typed, file)
    is_quantity = column.kind == "date" or (column.kind == "number" and typed.remark)
    if not is_quantity and (values % 1 == 0).all() and len(np.unique(values)) == len(values):
        counts_rows = np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all()
        if column.kind == "category" or counts_rows or _ID_NAME.search(column.name):
            file.warn(f"column {column.name!r} looks like a row id: no two rows share a value. {advice}")


def _warn_of_similar_spellings(typed: TypedColumn, file: TableFile) -> None:
    seen: dict[str, str] = {}
    for level in typed.column.levels:
        if (other := seen.setdefault(caseless(level), level)) != level:
            file.warn(f"column {typed.column.name!r} has both {other!r} and {level!r}, which are kept apart.")
            return
