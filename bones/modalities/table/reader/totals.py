"""Finds rows of totals and other summary statistics, by their labels or by their numbers.

A match counts only if it is unlikely by chance. Without that test, a rule that asks every number of a row to
match a sum, mean or median rejected 37 of 400 simulated tables that had no summary, against 0 with it.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Floats
from bones.modalities.table.reader.source import MAX_LINES_NAMED, TableSource
from bones.modalities.table.reader.stray_rows import Mask, occurs_once, stray_refusal
from bones.modalities.table.reader.text_column import TypedColumn

_WORD = r"(?i:(?:grand |sub-? ?)?(?:total|sum|mean|average|avg|median)s?)"
_LABEL = rf"\W*(?:{_WORD}|(?:\S+ ){{1,3}}(?:Total|TOTAL|Subtotal))(?:\W*| ?[(\[:].*| (?:of |for |all |\d).*)"
_MIN_TERMS, _MAX_SUMMARY_ROWS, _MAX_COLUMNS = 4, 12, 8
_ROUNDED, _EXACT = 2e-3, 1e-9
_ALPHA = 2e-4  # The significance level of a match.
_BY_NUMBERS = "a row of totals: its numbers are the sums, means or other statistics of other rows"


def refuse_labelled_totals(table: pd.DataFrame, source: TableSource) -> None:
    """Raises an error for a label such as 'Total (30 rows)' that occurs once, and for any Subtotal."""
    for name, cells in table.select_dtypes(["object", "string"]).items():
        text = cells.astype("string[pyarrow]").dropna()
        text = text[text.str.contains("[A-Za-z]{3}")].str.strip()  # Numbers skip the slow pattern.
        labels = text[text.isin([cell for cell in text.unique() if re.fullmatch(_LABEL, cell)])]
        labels = labels[~labels.duplicated(keep=False) | labels.str.contains("sub-? ?total", case=False)]
        if len(labels):
            raise stray_refusal(labels.index, f"a row of totals: its {name!r} is {labels.iloc[0]!r}", source)


def refuse_totals(columns: Sequence[TypedColumn], lines: pd.Index, used: Mask, source: TableSource) -> None:
    """Raises an error if a `used` row holds statistics of other rows, with or without a label."""
    end = len(used) - int(used[::-1].argmax())  # Rows without a target may follow the totals.
    if not (numbers := [each.values[:end] for each in columns if each.column.kind == "number"]):
        return
    found = set(_running_sums(numbers)) | set(_trailing_summary(numbers))
    found |= {end - 1 - index for index in _trailing_summary([each[::-1] for each in numbers])}
    for each in [each for each in columns if each.column.levels][:_MAX_COLUMNS]:
        values = each.values[:end]
        named = [code for code, level in enumerate(each.column.levels) if re.fullmatch(_LABEL, level)]
        last = "" if np.isnan(values[-1]) else each.column.levels[int(values[-1])]
        if occurs_once(values)[-1] and re.search(rf"\b{_WORD}\b|^(?i:count|min|max|std|overall)$", last):
            raise stray_refusal(lines[end - 1 : end], f"a row of totals: it has {last!r}", source)
        # In any language, the last row's label may be that of recurring subtotals.
        closing = values == values[-1]
        for marked in (
            np.isin(values, named),
            occurs_once(values),
            closing & (closing.sum() < _MAX_SUMMARY_ROWS),
        ):
            found = found or set(_block_summaries(numbers, marked))
    if used[list(found)].any():
        raise stray_refusal(lines[sorted(found)], _BY_NUMBERS, source)


def _running_sums(numbers: list[Floats]) -> list[int]:
    """Returns the rows in which half the numbers sum the rows since the last such row, or all rows below.

    One column may add up by chance, so a row in the middle needs exact sums in two columns.
    """
    found: list[int] = []
    while len(found) < MAX_LINES_NAMED and (start := found[-1] + 1 if found else 0) < len(numbers[0]):
        at_an_end = np.isin(np.arange(len(numbers[0]) - start), [0, len(numbers[0]) - start - 1])
        tolerance, sums, filled = np.where(at_an_end, _ROUNDED, _EXACT), *np.zeros((2, len(at_an_end)), int)
        for values in numbers:
            terms = np.nan_to_num(values[start:])
            sums += _is_sum_of_earlier(terms, tolerance)
            sums[0] += _is_sum_of_earlier(terms[::-1], tolerance)[-1]
            filled += ~np.isnan(values[start:])
        if not (is_sum := (2 * sums >= filled) & (sums >= np.where(at_an_end, 1, 2))).any():
            break
        found.append(start + int(is_sum.argmax()))
    return found


def _is_sum_of_earlier(terms: Floats, tolerance: Floats) -> Mask:
    """Marks the terms that are the sum of all earlier terms.

    A sum must be over twice the largest of four or more terms, which excludes small counts and powers of 2.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        total, count, largest = terms.cumsum(), (terms != 0).cumsum(), np.maximum.accumulate(abs(terms))
        matches = abs(terms[1:] - total[:-1]) <= tolerance[1:] * abs(terms[1:])
        return np.append(False, matches & (count[:-1] >= _MIN_TERMS) & (abs(terms[1:]) > 2 * largest[:-1]))


def _trailing_summary(numbers: list[Floats]) -> range:
    """Returns the last rows, if they are statistics of all rows before them.

    One of them must hold sums, means or medians that are unlikely by chance. The others may be weak matches,
    as counts and minima of small integers are. Of several such ranges, the best match is returned.
    """
    count, scores = len(numbers[0]), {}
    for start in range(max(count - _MAX_SUMMARY_ROWS, count // 2, _MIN_TERMS), count):
        chances = _chances(numbers, slice(start), slice(start, count), 2)
        best = chances.min(axis=0)
        if (chances[:2] < _ALPHA).any() and best[0] < 1 and (best < 1).sum() >= min(2, count - start):
            scores[range(start, count)] = np.prod(len(chances) * best)  # A row may match any statistic.
    return min(scores, key=scores.__getitem__, default=range(0))


def _block_summaries(numbers: list[Floats], marked: Mask) -> list[int]:
    """Returns the `marked` rows that hold statistics of the block above or below them.

    Identical blocks have the same probability, and count as one piece of evidence.
    """
    edges = [-1, *np.flatnonzero(marked).tolist(), len(marked)][: MAX_LINES_NAMED + 2]
    hits = {}
    for before, row, after in zip(edges, edges[1:], edges[2:], strict=False):
        blocks = slice(before + 1, row), slice(row + 1, after)
        if (chance := min(_chances(numbers, each, slice(row, row + 1), 1).min() for each in blocks)) < 0.5:
            hits[row] = chance
    return list(hits) if math.comb(len(edges), len(hits)) * math.prod(set(hits.values())) < _ALPHA else []


def _chances(numbers: list[Floats], block: slice, rows: slice, min_matches: int) -> Floats:
    """Returns the probability [statistics, rows] that data would match statistics of `block` as `rows` do.

    Statistic 0 is the sum or mean, and statistic 1 the median. A number matches if it equals the statistic
    rounded to its own decimals. The probability is 1 unless half of a row's numbers match, and at least
    `min_matches` for the first two statistics or two for the others.
    """
    used = [each for each in numbers if np.isfinite(each[rows]).any() and np.isfinite(each[block]).sum() > 1]
    chances = np.ones((11, rows.stop - rows.start))
    matches, filled = np.zeros_like(chances), np.zeros_like(chances)
    for values in used[:_MAX_COLUMNS]:
        cells, terms = values[rows], np.sort(values[block][np.isfinite(values[block])])
        with np.errstate(all="ignore"):
            least, lower, median, upper, most = np.quantile(terms, [0, 0.25, 0.5, 0.75, 1])
            spreads = [terms.std(ddof=1), terms.std(), terms.var(ddof=1), terms.var()]
            statistics = [terms.sum(), terms.mean(), median, least, lower, upper, most, len(terms), *spreads]
            decimals = [len(np.format_float_positional(cell).partition(".")[2]) for cell in cells]
            slack = np.maximum(0.5 * 0.1 ** np.array(decimals), _EXACT * abs(cells)) * (1 + _EXACT)
            is_near = abs(np.array(statistics)[:, None] - cells) <= slack
            is_near = np.vstack([is_near[0] | is_near[1], is_near[2:]])
            neighbours = terms.searchsorted(cells + slack, "right") - terms.searchsorted(cells - slack)
            density = 0.4 / (min(spreads[0], upper - lower) or spreads[0])  # A normal density's peak.
            chance = np.maximum(2 * slack * density, (neighbours - 1) / len(terms))
        # The factor 4 corrects for multiple comparisons, since other columns could have matched instead.
        chances *= np.where(is_near, np.fmin(chance, 1), np.where(np.isnan(cells), 1, 4))
        matches, filled = matches + is_near, filled + np.isfinite(cells)
    needed = np.maximum(np.array([min_matches] * 2 + [2] * 9)[:, None], filled / 2)
    return np.where(matches >= needed, chances, 1)
