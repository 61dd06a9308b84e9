"""Dates as people write them. Each function takes a column's filled cells, as text."""

import re

import pandas as pd

from bones.modalities.table.reader.numbers import FEW_LEVELS

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_FIRST = r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
_YEAR_LAST = r"[0-9]{1,2}[-/][0-9]{1,2}[-/](?:[0-9]{4}|[0-9]{2})"
_YEAR_LAST += r"|[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
_NAMED = rf"[0-9]{{1,2}}[-. ]+{_MONTH}[- ,]+[0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"
_YEAR, _MONTH_NUMBER = "(?:1[89]|2[01])[0-9]{2}", "(?:0?[1-9]|1[0-2])"
_WHOLE_MONTH = rf"{_YEAR}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]{_YEAR}|{_MONTH}[- ]{_YEAR}"
_SHORT_YEAR_LAST = (
    rf"(?i)^([0-9]{{1,2}}(?:[-/.][0-9]{{1,2}}[-/.]|[-. ]+{_MONTH}[- ,]+))([0-9]{{2}})({_TIME})$"
)
_SHORT_YEAR_FIRST = rf"(?i)^()([0-9]{{2}})([-/.](?:[0-9]{{1,2}}|{_MONTH})[-/.][0-9]{{1,2}}{_TIME})$"
_OFFSET_FROM_UTC = r"(?i)(?: |([0-9]))(?:GMT|UTC?) ?([+-][0-9:]+)(?: \(.*\))?$"
_ZONE_WITHOUT_OFFSET = r"^[^:]*:[^+-]*?(?<![A-Za-z])(?!UTC|GMT|[AP]M)[A-Z]{2,5}\b[^+-]*$"
_DAYS_WIDER_THAN_YEARS = 10

LAST_YEAR = 2075
"""The latest year that two digits stand for. It is fixed, so that a file's problem outlasts New Year."""


def are_dates(text: pd.Series) -> bool:
    """Whether most cells are days, or are months of which there are more than a few."""
    is_month = text.str.fullmatch(_WHOLE_MONTH, case=False)
    are_months = is_month.mean() > 0.5 and text[is_month].nunique() > FEW_LEVELS
    return bool(are_months or _look_like_days(text).mean() > 0.5)


def _look_like_days(text: pd.Series) -> pd.Series:
    """Which cells have the form of a date, valid or not."""
    return text.str.fullmatch(f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}", case=False)


def start_with_a_month(text: pd.Series) -> pd.Series:
    """Which cells are like Apr-19, where the number may be a day or a year."""
    return text.str.fullmatch(f"{_MONTH}[- ][0-9]{{2}}", case=False)


def have_short_years(text: pd.Series) -> pd.Series:
    """Which cells have a year of two digits."""
    return text.str.fullmatch(_SHORT_YEAR_LAST.removeprefix("(?i)"), case=False)


def year_may_come_first(text: pd.Series) -> bool:
    """Whether cells like 23-01-05 are valid with the year first, and their last number varies like a day."""
    short = text[have_short_years(text)].drop_duplicates().astype(object)
    parts = short.str.extract(r"^(\d\d)\D(\d\d?)\D(\d\d)").astype(float)
    if parts.empty or not (parts[1].between(1, 12) & parts[2].between(1, 31)).all():
        return False
    spread = parts.max() - parts.min()
    return bool(spread[2] > max(spread[0], _DAYS_WIDER_THAN_YEARS))


def with_whole_years(text: pd.Series, year_first: bool, last_year: int) -> pd.Series:
    """Each year of two digits becomes the latest such year up to `last_year`."""

    def whole(match: re.Match[str]) -> str:
        return f"{match[1]}{last_year - (last_year - int(match[2])) % 100}{match[3]}"

    pattern = _SHORT_YEAR_FIRST if year_first else _SHORT_YEAR_LAST
    short = text.str.fullmatch(pattern.removeprefix("(?i)"), case=False)
    return text.mask(short, text[short].astype(object).str.replace(pattern, whole, regex=True))


def _leading_pairs(text: pd.Series) -> pd.DataFrame:
    """The first two numbers of the dates that end in their year."""
    year_last = text[text.str.fullmatch(f"(?:{_YEAR_LAST}){_TIME}")]
    return year_last.astype(object).str.extract(r"^(\d+)\D(\d+)").astype(int)


def day_comes_first(text: pd.Series) -> bool | None:
    """None if the cells do not tell. Dates with points have the day first wherever they are written."""
    pairs = _leading_pairs(text)
    if (pairs > 12).any(axis=None):
        return bool((pairs[0] > 12).sum() >= (pairs[1] > 12).sum())
    return True if text[pairs.index].str.match(r"[0-9]+\.").all() and len(pairs) else None


def order_matters(text: pd.Series) -> pd.Series:
    """Which cells would be another date with their day and month swapped."""
    pairs = _leading_pairs(text)
    return (pairs[0] != pairs[1]).reindex(text.index, fill_value=False)


def parse_dates(text: pd.Series, day_first: bool) -> pd.Series:
    """In UTC, and NaT where a cell is no date."""
    if text.str.contains(":.*[A-Za-z] ?[+-]").any():
        text = _with_plain_offsets(text)
    year_first = text.where(text.str.match(r"[0-9]{4}\D"))
    found = pd.to_datetime(year_first, format="ISO8601", utc=True, errors="coerce")
    is_known = _look_like_days(text) | text.str.fullmatch(f"{_WHOLE_MONTH}|{_YEAR}.{_MONTH}.*", case=False)
    others = text[found.isna() & is_known].astype(object)
    if others.empty:
        return found
    others = others.mask(others.str.contains(_ZONE_WITHOUT_OFFSET), "")  # pandas 2 takes EST for UTC.
    month_and_day = r"\2/\1/" if day_first else r"\1/\2/"
    month_first = others.str.replace(r"^(\d\d?)\D(\d\d?)\D", month_and_day, regex=True)
    # pandas would swap an impossible month with the day, unasked.
    month_first = month_first.mask(month_first.str.match(r"(1[3-9]|[2-9]\d)/\d"))
    rest = pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce")
    return found.dt.as_unit("us").fillna(rest.dt.as_unit("us"))


def _with_plain_offsets(text: pd.Series) -> pd.Series:
    """People mean two hours ahead of UTC by GMT+2. pandas follows POSIX, which means two hours behind.

    After another zone's name, as in CET+1, either may be meant, so that cell is no date.
    """
    text = text.str.replace(_OFFSET_FROM_UTC, r"\1 \2", regex=True)
    return text.mask(text.str.contains(":.*[A-Za-z]{3}[+-][0-9]"), "")
