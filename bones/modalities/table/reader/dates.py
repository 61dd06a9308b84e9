"""Dates as people write them. Each function takes a column's filled cells, as text."""

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_FIRST = r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
_YEAR_LAST = r"[0-9]{1,2}[-/][0-9]{1,2}[-/](?:[0-9]{4}|[0-9]{2})"
_YEAR_LAST += r"|[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
_NAMED = rf"[0-9]{{1,2}}[-. ]+{_MONTH}[- ,]+[0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"


def look_like_dates(text: pd.Series) -> pd.Series:
    """Which cells have the form of a date, valid or not."""
    return text.str.fullmatch(f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}", case=False)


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
    year_first = text.where(text.str.match(r"[0-9]{4}\D"))
    found = pd.to_datetime(year_first, format="ISO8601", utc=True, errors="coerce")
    others = text[found.isna() & look_like_dates(text)].astype(object)
    if others.empty:
        return found
    month_and_day = r"\2/\1/" if day_first else r"\1/\2/"
    month_first = others.str.replace(r"^(\d\d?)\D(\d\d?)\D", month_and_day, regex=True)
    # pandas would swap an impossible month with the day, unasked.
    month_first = month_first.mask(month_first.str.match(r"(1[3-9]|[2-9]\d)/\d"))
    rest = pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce")
    return found.dt.as_unit("us").fillna(rest.dt.as_unit("us"))
