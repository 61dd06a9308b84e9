"""Numbers as people write them. Each function takes a column's filled cells, as text."""

import re

import pandas as pd

_UNIT = (
    r"^(?P<before>[+-]?)(?P<currency>[$€£¥] ?)?(?P<number>[+-]?[\d.,][\d.,' ]*?)"
    r"(?P<unit> ?[%$€£¥]| ?[^\W\d][^\d]{0,11})?$"
)
_FEW_LEVELS = 20
SEPARATORS = {",": "[. ']", ".": "[, ']"}
"""By decimal mark, a pattern for what may stand between thousands."""


def _pattern(decimal: str) -> str:
    point, other = re.escape(decimal), r"\." if decimal == "," else ","
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (other, " ", "'"))
    return rf"[+-]?(?:(?:[0-9]+|{grouped})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"


def readable(text: pd.Series, decimal: str) -> pd.Series:
    """Which cells are numbers under that decimal mark."""
    return text.str.fullmatch(_pattern(decimal))


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    digits = text.str.replace(SEPARATORS[decimal], "", regex=True)
    return digits.str.replace(",", ".").astype("float64")


def without_notation(text: pd.Series) -> tuple[pd.Series, str]:
    """With typographers' and accountants' signs made plain, and without the unit, if all cells have one.

    A few distinct cells such as '36 months' are left as they are: those are categories.
    """
    if text.str.contains(r"[^ -~]").any():
        text = text.str.normalize("NFKC").str.replace("\u2212", "-").str.replace("\u2019", "'")
    if text.str.contains(r"[-)]$").any():
        text = text.str.replace(r"^\(([0-9.,' $€£¥]+)\)$", r"-\1", regex=True)
        text = text.str.replace(r"^([0-9.,' ]+)-$", r"-\1", regex=True)
    first = re.match(_UNIT, text.iloc[0])
    if not first or not (first["currency"] or first["unit"]) or text.nunique() <= _FEW_LEVELS:
        return text, ""
    parts = text.astype(object).str.extract(_UNIT).fillna("")
    units = (parts["currency"] + parts["unit"]).str.strip()
    bare = (parts["before"] + parts["number"]).astype(text.dtype)
    return bare.where(units == units.iloc[0], text), units.iloc[0]


def may_be_thousands(text: pd.Series) -> bool:
    """Whether points before three digits look like 12.500 beside 950, which decimals never do."""
    pointed = text.str.contains(".", regex=False)
    return bool(not pointed.all() and text[pointed].str.endswith("0").any())
