"""A column of text, whose distinct cells are each read once."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Column, Floats
from bones.modalities.table.reader.source import TableSource
from bones.support.errors import BonesError

PANDAS_MISSING = "NA|N/A|n/a|#N/A|#NA|<NA>|NULL|null|NaN|nan|-nan|None".split("|")  # noqa: SIM905
"""pandas reads these as missing, so a model that was fitted on the same file has seldom seen them as text."""
_OFTEN_MISSING = "na n/a n.a. nan nat null none nil missing \\n ? - -- . \u2013 \u2014".split()  # noqa: SIM905
HANDFUL, FEW_LEVELS = 5, 20
"""Counts of distinct cells. A handful shows no pattern, and a few still serve well as categories."""


@dataclass(frozen=True)
class TypedColumn:
    """A column's type, its cells as numbers [n], and a `remark` on how they were read."""

    column: Column
    values: Floats
    remark: str = ""
    unit: str = ""


class TextColumn:
    """`cells` are the distinct texts, indexed by the line on which each first occurs.

    `words` are those that never stand for a missing cell, and `filled` those that may be numbers or dates.
    """

    def __init__(self, name: str, cells: pd.Series, source: TableSource, is_target: bool) -> None:
        self.name, self.source, self.is_target = name, source, is_target
        text = cells.astype("string[pyarrow]").fillna("").str.strip()
        if text.str.contains(r"[^ -~]").any():
            text = text.str.normalize("NFC")
        self.codes = pd.factorize(text)[0].astype(np.int32)
        self.cells = text[~pd.Series(self.codes).duplicated().to_numpy()]
        self.counts = pd.Series(np.bincount(self.codes), self.cells.index)
        kept, lower = self.cells.isin(source.listed("not_missing")), self.cells.str.lower()
        self.blank = self.cells.isin(["", *source.listed("missing")]) & ~kept
        self.usually_missing = self.cells.isin(PANDAS_MISSING) & ~kept
        self.often_missing = lower.isin(_OFTEN_MISSING) & ~kept
        is_word = ~(self.blank | self.usually_missing | self.often_missing)
        self.words, self.filled = self.cells[is_word], self.cells[is_word & (kept | ~lower.isin(["unknown"]))]

    def mostly(self, chosen: pd.Series) -> bool:
        """Whether the `chosen` cells are in most rows, or are over a handful and most of the words."""
        in_most_rows = 2 * self.counts[chosen.index][chosen].sum() > self.counts[self.words.index].sum()
        return bool(in_most_rows or chosen.sum() > max(HANDFUL, len(self.words) / 2))

    def is_varied(self) -> bool:
        """Whether its words are too many, or recur too seldom, to pass for the levels of a category."""
        rows = self.counts[self.words.index].sum()
        return bool(len(self.words) > min(FEW_LEVELS, max(HANDFUL, rows / 2)))

    def typed(self, column: Column, values: Floats, *remarks: str) -> TypedColumn:
        """Spreads the `values` of the distinct cells over the rows."""
        missing = tuple(self.cells[np.isnan(values)])
        spelt = ", ".join([word for word in missing if word][:5])
        remark = ", ".join(filter(None, [*remarks, spelt and f"missing spelt {spelt}"]))
        return TypedColumn(replace(column, missing_words=missing), values[self.codes], remark)

    def refusal(self, chosen: pd.Series, reason: str) -> BonesError:
        """The error that names the first of the `chosen` cells, and goes on with the `reason`."""
        line = chosen.idxmax()
        return BonesError(f"Column {self.name!r} has {self.cells[line]!r} on line {line}, {reason}")

    def stray_refusal(self, strays: pd.Series, kind: str, advice: str = "") -> BonesError:
        """The error for cells that are not of the column's `kind`."""
        line, count = strays.idxmax(), self.counts[strays.index][strays].sum()
        others = f", and {count - 1:,} more such cell(s)" if count > 1 else ""
        return BonesError(
            f"Column {self.name!r} holds {kind}, but line {line} has {self.cells[line]!r}{others}. Use "
            f"{self.source.adding('missing', self.cells[line])}, {self.source.skipping([line])} or "
            f"{self.source.adding('categorical', self.name)}.{advice}"
        )


def whole_numbers(digits: pd.Series, index: pd.Index) -> pd.Series:
    """The `digits` in the type that pandas reads them as, with missing cells in the rest of the `index`.

    Floats are exact only up to 2^53, so longer numbers get a whole type even beside missing cells.
    """
    numbers = pd.to_numeric(digits.astype(object), errors="coerce")
    is_long = len(digits) < len(index) and numbers.dtype.kind in "iu" and (numbers.abs() >= 2**53).any()
    return (numbers.convert_dtypes() if is_long else numbers).reindex(index)
