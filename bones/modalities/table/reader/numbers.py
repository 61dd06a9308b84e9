"""Reads a column as numbers, as people write them.

Babel would need the locale, and reads neither units nor accountants' signs.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bones.modalities.table.columns import encoded
from bones.modalities.table.reader.categories import read_categories
from bones.modalities.table.reader.text_column import (
    FEW_LEVELS,
    HANDFUL,
    TextColumn,
    TypedColumn,
    whole_numbers,
)

_SIGNS = "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc")
# Any three letters would also take the codes of products and diagnoses for amounts.
CURRENCY = (
    rf"[A-Z]{{0,2}}[{_SIGNS}]|AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|NOK|NZD|"
    r"PLN|RMB|RUB|SEK|SGD|THB|TRY|USD|ZAR|Rs\.?|Rp|kr\.?|Fr\."
)
_WITH_UNIT = (
    rf"^(?P<sign>[+-]?)(?P<currency>(?:{CURRENCY}) ?)?(?P<number>[+-]?[0-9.,][0-9.,' ]*?)"
    r"(?P<unit>(?: ?[^0-9 .,:'+()/_#-]| 1?/(?![0-9])|'$).{0,19})?$"
)
_PLAIN_SIGNS = {0x2212: "-", 0x2019: "'"} | dict.fromkeys([0xA0, 0x2009, 0x202F, 0x3000], " ")
_PLAIN_SIGNS |= {0xFF01 + offset: chr(0x21 + offset) for offset in range(94)}  # Full-width forms.
_SEPARATORS = {",": "[. ']", ".": "[, ']"}


def _pattern(mark: str) -> str:
    point, other = re.escape(mark), r"\." if mark == "," else ","
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:{each}[0-9]{{3}})+" for each in (other, " ", "'"))
    if mark == ".":
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India writes 12,34,567.
    return rf"[+-]?(?:(?:[0-9]+|{grouped})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"


class Numbers:
    """A column's `bare` cells, which lack its `unit`. One that `is_declared` is known to hold numbers."""

    def __init__(self, text: TextColumn, is_declared: bool) -> None:
        self.text, self.is_declared = text, is_declared
        is_plain = text.filled.str.fullmatch("-?[0-9.,]+").all()
        self.bare, self.unit = (text.filled, "") if is_plain else self._without_unit(text.filled)
        self.readable = {mark: self.bare.str.fullmatch(_pattern(mark)) for mark in ".,"}
        self.marks = [mark for mark, cells in self.readable.items() if len(cells) and cells.all()]
        self.are_likely = is_declared or text.mostly(self.readable["."] | self.readable[","])

    def read(self, decimal: str | None, others: Collection["Numbers"], delimiter: str | None) -> TypedColumn:
        """The column as numbers, or as codes if numbers would lose digits. `others` may show the mark."""
        text, mark = self.text, decimal or self._decimal_mark(others, delimiter)
        if not self.readable[mark].all():
            advice = " Or set dataset.decimal." if self.marks else ""
            raise text.stray_refusal(~self.readable[mark], "numbers", advice)
        if self._may_list_options and not (decimal or self.is_declared or delimiter == ";"):
            raise self._code_refusal(self._has(","), "which could be a decimal or a list of options")
        digits = self.bare.str.replace(_SEPARATORS[mark], "", regex=True).str.replace(",", ".")
        if np.isinf(floats := digits.astype("float64")).any():
            raise text.stray_refusal(np.isinf(floats), "numbers")
        lines, is_whole = text.cells.index, not self._has(f"[{mark}eE]").any()
        cells = whole_numbers(digits, lines) if is_whole else floats.reindex(lines)
        column, values = encoded(text.name, cells)
        if not (self.is_declared or self.unit) and self._are_codes(digits, pd.Series(values, lines)):
            return read_categories(text)
        if is_whole:
            column = replace(column, spellings=tuple(text.filled[self._has("^-?0[0-9]")]), has_digits=True)
        remarks = (
            "decimal comma" if mark == "," and self._has(",").any() else "",
            "thousands separators" if self._has(_SEPARATORS[mark]).any() else "",
            f"without the unit {self.unit}" if self.unit else "",
        )
        return replace(text.typed(column, values, *remarks), unit=self.unit)

    def _has(self, pattern: str) -> pd.Series:
        return self.bare.str.contains(pattern)

    def _without_unit(self, cells: pd.Series) -> tuple[pd.Series, str]:
        """Takes off the commonest unit, unless the cells are a few labels such as '36 months'."""
        cells = _with_plain_signs(cells)
        numbered = cells[cells.str.contains("[0-9]")]
        is_bare = numbered.str.fullmatch(f"{_pattern('.')}|{_pattern(',')}")
        parts = numbered[~is_bare].astype(object).str.extract(_WITH_UNIT).dropna(subset="number").fillna("")
        if not (units := (parts["currency"] + parts["unit"]).str.strip()).astype(bool).any():
            return cells, ""
        unit = units[units != ""].mode()[0]
        parts, is_money = parts[units == unit], re.fullmatch(CURRENCY, unit)
        most_labels = FEW_LEVELS
        if len(parts) == (~is_bare).sum():
            most_labels = 2 if is_money or unit == "%" else HANDFUL
        is_rare = not is_money and 2 * len(parts) <= is_bare.sum()
        if is_rare or (len(cells) <= most_labels and not self.is_declared):
            return cells, ""
        # Beside 10k or 50%, a bare number may be on another scale, so it is made unreadable.
        cells = cells.mask(cells.index.isin(numbered.index[is_bare]) & (cells != "0") & (not is_money), "")
        return cells.mask(cells.index.isin(parts.index), parts["sign"] + parts["number"]), unit

    def _decimal_mark(self, others: Collection["Numbers"], delimiter: str | None) -> str:
        """The mark that this column shows, or else the one that the others show beyond doubt."""
        if len(self.marks) < 2 or not self._has("[.,]").any():
            return max(".,", key=lambda mark: self.readable[mark].sum())
        showing = [each for each in others if len(each.marks) == 1]
        marks = {each.marks[0] for each in showing if not each._may_list_options}
        if not self._has(",").any() and not any(each._has(r"\..*,").any() for each in showing):
            # A comma elsewhere is weak evidence that 1.125 has thousands. It takes cells like 53.745 too.
            may_group = "," in marks and self._has(r"^\W?[0-9]{2}").any()
            if delimiter == "," or not may_group:
                marks -= {","}
            has_commas = (
                may_group
                if delimiter == ","
                else delimiter == ";" or any(each.marks == [","] for each in showing)
            )
            if not has_commas and not self._points_may_group_thousands():
                marks.add(".")
        if len(marks) != 1:
            advice = "Set dataset.decimal=point or dataset.decimal=comma."
            raise self.text.refusal(self._has("[.,]"), f"which could be a decimal or thousands. {advice}")
        return marks.pop()

    def _points_may_group_thousands(self) -> bool:
        """Whether cells like 2.103 stand beside 950. A program that writes 950 so would shorten 12.500."""
        pointed = self._has(r"\.")
        has_tens = self.bare[~pointed].str.fullmatch(r"[+-]?[0-9]{2,3}").any()
        return bool(has_tens or (not pointed.all() and self.bare[pointed].str.endswith("0").any()))

    @cached_property
    def _may_list_options(self) -> bool:
        """Whether cells such as 1,2 could be choices among a few numbered options, none made twice."""
        if self.marks != [","] or not self.text.filled.str.fullmatch(r"[0-9]{1,2}(?:,[1-9][0-9]?)?").all():
            return False
        lists = [cell.split(",") for cell in self.bare]
        options, choices = set().union(*lists), self.text.counts[self.bare.index] @ list(map(len, lists))
        are_few = max(map(int, options)) <= FEW_LEVELS and len(options) <= choices / 2
        return bool(are_few and all(len(set(each)) == len(each) for each in lists))

    def _are_codes(self, digits: pd.Series, values: pd.Series) -> bool:
        """Whether numbers would merge cells such as 1.1 and 1.10, or lose the zeros of 02134.

        Such cells are codes if they are a few labels that recur side by side. Otherwise they are refused.
        """
        spellings = digits.str.lstrip("+").str.replace(r"^(-?)\.", r"\10.", regex=True)
        spellings = spellings.str.replace(r"^-?0(\.0*)?(e.00?)?$", "0", regex=True).drop_duplicates()
        twins = values[spellings.index].duplicated(keep=False)
        if not (lossy := twins | spellings.str.fullmatch("0[0-9]{2,}")).any():
            return False
        # Exports that were joined spell a number differently too, but each in its own block of rows.
        rows = self.text.codes[twins.reindex(values.index, fill_value=False).to_numpy()[self.text.codes]]
        changes = pd.Series(rows).groupby(values.to_numpy()[rows]).diff().fillna(0) != 0
        are_mixed = not twins.any() or changes.sum() >= twins.sum()
        is_retyped = twins.any() and not spellings[twins].str.contains(r"\.[0-9]+0$|^0[0-9]|[0-9]{17}").any()
        # Prices are typed as 9.5 and 9.50 too. Codes such as 1.1 and 1.10 are subdivisions of one number.
        is_retyped |= spellings[twins].str.contains(".", regex=False).any() and (values // 1).nunique() > 1
        if are_mixed and not is_retyped and not self.text.is_varied():
            return True
        reason = "whose number is also spelt another way" if twins.any() else "which looks like a code"
        raise self._code_refusal(twins if twins.any() else lossy, reason)

    def _code_refusal(self, cells: pd.Series, reason: str) -> Exception:
        codes, numbers = (self.text.source.adding(key, self.text.name) for key in ("categorical", "numeric"))
        return self.text.refusal(cells, f"{reason}. Use {codes} for codes, or {numbers} for quantities.")


def _with_plain_signs(cells: pd.Series) -> pd.Series:
    """Rewrites typographers' signs, and accountants' negatives such as (12) and 12-."""
    if cells.str.contains(r"[^ -~]").any():
        cells = cells.str.translate(_PLAIN_SIGNS)
    cells = cells.str.replace(rf"^({CURRENCY}) *\(", r"(\1", regex=True)
    cells = cells.str.replace(
        rf"^({CURRENCY}) *-$", r"\1 0", regex=True
    )  # Excel's Accounting format has this for 0.
    cells = cells.str.replace(rf"^\(((?:[0-9.,' ]|{CURRENCY})+)\)$", r"-\1", regex=True)
    return cells.str.replace(r"^([0-9.,' ]+)-$", r"-\1", regex=True)
