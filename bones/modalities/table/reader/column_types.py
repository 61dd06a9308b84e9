"""Decides what each column holds, and refuses to guess where a wrong guess would go unseen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api import types

from bones.errors import BonesError
from bones.modalities.table.columns import Column, Floats, category_codes, days_since_epoch, encoded
from bones.modalities.table.reader import dates, numbers

# pandas reads these as missing, so a model that was fitted on the same file has never seen them as text.
_ALWAYS_MISSING = "|NA|N/A|n/a|#N/A|#NA|<NA>|NULL|null|NaN|nan|-nan|None".split("|")  # noqa: SIM905
_OFTEN_MISSING = "na n/a n.a. nan nat null none nil missing \\n ? - -- . \u2013 \u2014".split()  # noqa: SIM905
_FLAGS = {"true": True, "false": False}


@dataclass(frozen=True)
class ColumnHints:
    """What the user has settled. `missing` adds to the usual spellings, and `not_missing` takes from them."""

    categorical: Collection[str] = ()
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    decimal: str | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class TypedColumn:
    """A column's type, its cells as numbers [n], and a `remark` on how they were read."""

    column: Column
    values: Floats
    remark: str = ""


class _TextColumn:
    """A column of text, less its missing cells."""

    def __init__(self, name: str, cells: pd.Series, hints: ColumnHints) -> None:
        self.name = name
        self.all = cells.astype("string[pyarrow]").fillna("").str.strip()
        if self.all.str.contains(r"[^ -~]").any():
            self.all = self.all.str.normalize("NFC")
        kept = self.all.isin(hints.not_missing)
        self.blank = self.all.isin([*_ALWAYS_MISSING, *hints.missing]) & ~kept
        self.doubtful = self.all.str.lower().isin(_OFTEN_MISSING) & ~kept & ~self.blank
        self.filled = self.all[~self.blank & ~self.doubtful]

    @cached_property
    def plain(self) -> tuple[pd.Series, str]:
        return numbers.without_notation(self.filled) if len(self.filled) else (self.filled, "")

    @cached_property
    def readable(self) -> dict[str, pd.Series]:
        """By decimal mark, the cells that are numbers."""
        return {mark: numbers.readable(self.plain[0], mark) for mark in ".,"}

    @cached_property
    def marks(self) -> list[str]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, cells in self.readable.items() if len(cells) and cells.all()]

    def spread(self, filled: pd.Series) -> pd.Series:
        return filled.reindex(self.all.index)

    def spellings(self, missing: pd.Series) -> str:
        found = [word for word in self.all[missing].unique() if word]
        return f"missing spelt {', '.join(found[:5])}" if found else ""

    def where(self, chosen: pd.Series) -> tuple[int, str]:
        line = chosen.index[chosen.to_numpy(bool)][0]
        return line, self.all[line]


class TypeInference:
    """Columns help each other: one that shows the file's decimal mark or order of dates settles the rest."""

    def __init__(self, table: pd.DataFrame, hints: ColumnHints, delimiter: str | None) -> None:
        self.hints, self.delimiter = hints, delimiter
        self.cells = {str(name): _with_own_type(cells) for name, cells in table.items()}
        texts = {name: cells for name, cells in self.cells.items() if _is_text(cells)}
        self.texts = {name: _TextColumn(name, cells, hints) for name, cells in texts.items()}

    def typed(self, name: str) -> TypedColumn:
        """The column of that name, as flags, numbers, dates or categories."""
        as_category = name in self.hints.categorical
        if name not in self.texts:
            return self._already_typed(name, as_category)
        text = self.texts[name]
        if text.filled.empty:
            return TypedColumn(*encoded(name, text.spread(pd.Series(dtype=float))), "empty")
        if text.filled.str.lower().isin(list(_FLAGS)).all():
            flags = text.spread(text.filled.str.lower().astype(object).map(_FLAGS))
            return TypedColumn(*encoded(name, flags), text.spellings(flags.isna()))
        if as_category:
            whole = text.filled.str.fullmatch(r"-?[0-9]+(\.0)?").all()
            return self._numbers(text, as_category) if whole else self._categories(text)
        if (text.readable["."] | text.readable[","]).mean() > 0.5:
            return self._numbers(text, as_category)
        are_dates = dates.look_like_dates(text.filled).mean() > 0.5
        return self._dates(text) if are_dates else self._categories(text)

    def _already_typed(self, name: str, as_category: bool) -> TypedColumn:
        cells = self.cells[name]
        if types.is_numeric_dtype(cells) and not types.is_bool_dtype(cells):
            cells = self._without_sentinels(cells)
        column, values = encoded(name, cells, as_category)
        if np.isinf(values).any():
            line = cells.index[np.isinf(values)][0]
            advice = "dataset.missing=[inf,-inf] makes it missing."
            raise BonesError(f"Column {name!r} is infinite on line {line}. {advice}")
        return TypedColumn(column, values)

    def _without_sentinels(self, cells: pd.Series) -> pd.Series:
        sentinels = pd.to_numeric(pd.Series(self.hints.missing, dtype=object), errors="coerce").dropna()
        return cells.mask(cells.isin(sentinels)) if len(sentinels) else cells

    def _numbers(self, text: _TextColumn, as_category: bool) -> TypedColumn:
        plain, unit = text.plain
        mark = self.hints.decimal or self._decimal_mark(text)
        if not text.readable[mark].all():
            advice = " Or set dataset.decimal." if text.marks else ""
            raise self._stray_cell_error(text, ~text.readable[mark], "numbers", advice)
        values = text.spread(numbers.parse_numbers(plain, mark))
        if np.isinf(values).any():
            raise self._stray_cell_error(text, np.isinf(values), "numbers")
        has_fractions = plain.str.contains(f"[{mark}eE]").any()
        whole = values.notna().all() and not has_fractions and values.abs().max() < 2**63
        remarks = [
            "decimal comma" if mark == "," and plain.str.contains(",").any() else "",
            "thousands separators" if plain.str.contains(numbers.SEPARATORS[mark]).any() else "",
            f"without the unit {unit}" if unit else "",
            text.spellings(values.isna()),
        ]
        cells = values.astype("int64") if whole else values
        return TypedColumn(*encoded(text.name, cells, as_category), ", ".join(filter(None, remarks)))

    def _decimal_mark(self, text: _TextColumn) -> str:
        if len(text.marks) < 2:
            return max(".,", key=lambda mark: text.readable[mark].sum())
        plain = text.plain[0]
        separated = plain.str.contains("[.,]")
        shown = {each.marks[0] for each in self.texts.values() if len(each.marks) == 1}
        if not separated.any() or len(shown) == 1:
            return shown.pop() if separated.any() else "."
        only_points = not plain.str.contains(",").any()
        if only_points and "," not in shown and self.delimiter != ";" and not numbers.may_be_thousands(plain):
            return "."
        line, cell = text.where(separated)
        raise BonesError(
            f"Column {text.name!r} has {cell!r} on line {line}, which could be a decimal or thousands. "
            "Settle it with dataset.decimal=point or dataset.decimal=comma."
        )

    def _dates(self, text: _TextColumn) -> TypedColumn:
        day_first = self.hints.day_first
        if day_first is None and (day_first := dates.day_comes_first(text.filled)) is None:
            day_first = self._order_of_other_dates()
        matters = dates.order_matters(text.filled)
        if day_first is None and matters.any():
            line, cell = text.where(matters)
            raise BonesError(
                f"Column {text.name!r} has {cell!r} on line {line}, where the day or the month could come "
                "first. Settle it with dataset.day_first=true or dataset.day_first=false."
            )
        moments = dates.parse_dates(text.filled, bool(day_first))
        if moments.isna().any():
            advice = " Or set dataset.day_first." if matters.any() else ""
            raise self._stray_cell_error(text, moments.isna(), "dates", advice)
        values, cells = days_since_epoch(text.spread(moments)), text.spread(text.filled.astype(object))
        order = ("day first" if day_first else "month first") if matters.any() else ""
        remarks = ", ".join(filter(None, [order, text.spellings(cells.isna())]))
        return TypedColumn(Column.of(text.name, "date", values, cells), values, remarks)

    def _order_of_other_dates(self) -> bool | None:
        orders = {dates.day_comes_first(each.filled) for each in self.texts.values()} - {None}
        return orders.pop() if len(orders) == 1 else None

    def _categories(self, text: _TextColumn) -> TypedColumn:
        """A word such as 'none' may be a category. It is missing only if that merges it with nothing."""
        alone = not text.blank.any() and text.all[text.doubtful].nunique() == 1
        missing = text.blank | (text.doubtful & alone)
        cells = text.all.astype(object).mask(text.blank, np.nan)
        values = category_codes(text.all.mask(missing))
        return TypedColumn(Column.of(text.name, "category", values, cells), values, text.spellings(missing))

    def _stray_cell_error(
        self, text: _TextColumn, strays: pd.Series, kind: str, advice: str = ""
    ) -> BonesError:
        line, cell = text.where(strays)
        others = f", and {strays.sum() - 1} more such cell(s)" if strays.sum() > 1 else ""
        return BonesError(
            f"Column {text.name!r} holds {kind}, but line {line} has {cell!r}{others}. Mend it, or use "
            f"\"dataset.missing=['{cell}']\", dataset.skip_lines=[{line}] or "
            f"\"dataset.categorical=['{text.name}']\".{advice}"
        )


def _with_own_type(cells: pd.Series) -> pd.Series:
    """A workbook's cells have types of their own, which need no reading if they all agree."""
    if cells.dtype != object:
        return cells
    filled = cells.mask(cells.isin(_ALWAYS_MISSING), None)
    kind = types.infer_dtype(filled)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return pd.to_numeric(filled)
    return pd.to_datetime(filled) if kind in ("datetime", "date") else cells


def _is_text(cells: pd.Series) -> bool:
    return bool(cells.dtype == object or isinstance(cells.dtype, pd.StringDtype))
