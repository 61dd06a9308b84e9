"""Finds rows of totals, by their labels or by their numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Floats
from bones.modalities.table.reader.source import MOST_LINES_NAMED, TableSource
from bones.modalities.table.reader.stray_rows import Mask, occurs_once, stray_refusal
from bones.modalities.table.reader.text_column import TypedColumn

_WORD = r"(?i:(?:grand |sub-? ?)?(?:total|sum|mean|average|avg|median)s?)"
_LABEL = rf"\W*(?:{_WORD}|(?:\S+ ){{1,3}}(?:Total|TOTAL|Subtotal))(?:\W*| ?[(\[:].*| (?:of |for |all |\d).*)"
_FEWEST_TERMS, _MOST_SUMMARY_ROWS, _MOST_COLUMNS = 4, 12, 8
_ROUNDED, _EXACT = 2e-3, 1e-9
_CHANCE = 2e-4
_BY_NUMBERS = "a row of totals: its numbers are the sums, means or other statistics of other rows"


def refuse_labelled_totals(table: pd.DataFrame, source: TableSource) -> None:
    """Refuses a label such as 'Total (30 rows)' that only one row has, and every Subtotal."""
    for name, cells in table.select_dtypes(["object", "string"]).items():
        text = cells.astype("string[pyarrow]").dropna()
        text = text[text.str.contains("[A-Za-z]{3}")].str.strip()  # Spares numbers the slow pattern.
        labels = text[text.isin([cell for cell in text.unique() if re.fullmatch(_LABEL, cell)])]
        labels = labels[~labels.duplicated(keep=False) | labels.str.contains("sub-? ?total", case=False)]
        if len(labels):
            raise stray_refusal(labels.index, f"a row of totals: its {name!r} is {labels.iloc[0]!r}", source)


def refuse_totals(columns: Sequence[TypedColumn], lines: pd.Index, used: Mask, source: TableSource) -> None:
    """Refuses `used` rows whose numbers sum up other rows, under any label or none."""
    end = len(used) - int(used[::-1].argmax())  # Notes may follow the totals.
    if not (numbers := [each.values[:end] for each in columns if each.column.kind == "number"]):
        return
    found = set(_running_sums(numbers)) | set(_closing_summary(numbers))
    found |= {end - 1 - index for index in _closing_summary([each[::-1] for each in numbers])}
    for each in [each for each in columns if each.column.levels][:_MOST_COLUMNS]:
        values = each.values[:end]
        named = [code for code, level in enumerate(each.column.levels) if re.fullmatch(_LABEL, level)]
        last = "" if np.isnan(values[-1]) else each.column.levels[int(values[-1])]
        if occurs_once(values)[-1] and re.search(rf"\b{_WORD}\b|^(?i:count|min|max|std|overall)$", last):
            raise stray_refusal(lines[end - 1 : end], f"a row of totals: it has {last!r}", source)
        closing = values == values[-1]  # Subtotals in any language recur, and one of them comes last.
        for marked in (
            np.isin(values, named),
            occurs_once(values),
            closing & (closing.sum() < _MOST_SUMMARY_ROWS),
        ):
            found = found or set(_block_summaries(numbers, marked))
    if used[list(found)].any():
        raise stray_refusal(lines[sorted(found)], _BY_NUMBERS, source)


def _running_sums(numbers: list[Floats]) -> list[int]:
    """The rows of which half the numbers are the sums of the rows since the last such row, or of all below.

    One column may add up by chance somewhere, so a row in the middle takes two, and no rounding.
    """
    found: list[int] = []
    while len(found) < MOST_LINES_NAMED and (start := found[-1] + 1 if found else 0) < len(numbers[0]):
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
    """A sum of several terms is far above each of them. That rules out small counts and powers of two."""
    with np.errstate(over="ignore", invalid="ignore"):
        total, count, largest = terms.cumsum(), (terms != 0).cumsum(), np.maximum.accumulate(abs(terms))
        matches = abs(terms[1:] - total[:-1]) <= tolerance[1:] * abs(terms[1:])
        return np.append(False, matches & (count[:-1] >= _FEWEST_TERMS) & (abs(terms[1:]) > 2 * largest[:-1]))


def _closing_summary(numbers: list[Floats]) -> range:
    """The last rows, if they are statistics of all rows before them, with sums or averages among them."""
    count = len(numbers[0])
    for start in range(max(count - _MOST_SUMMARY_ROWS, count // 2, _FEWEST_TERMS), count):
        chances = _chances(numbers, slice(start), slice(start, count), 2)
        is_summary = chances.min(axis=0) < _CHANCE
        if (chances[:2] < _CHANCE).any() and is_summary[0] and is_summary.sum() >= min(2, count - start):
            return range(start, count)
    return range(0)


def _block_summaries(numbers: list[Floats], marked: Mask) -> list[int]:
    """Those of the `marked` rows that hold statistics of the block above or below them.

    Blocks that merely repeat one another have the same chance, and count as one piece of evidence.
    """
    edges = [-1, *np.flatnonzero(marked).tolist(), len(marked)][: MOST_LINES_NAMED + 2]
    hits = {}
    for before, row, after in zip(edges, edges[1:], edges[2:], strict=False):
        blocks = slice(before + 1, row), slice(row + 1, after)
        if (chance := min(_chances(numbers, each, slice(row, row + 1), 1).min() for each in blocks)) < 0.5:
            hits[row] = chance
    return list(hits) if math.comb(len(edges), len(hits)) * math.prod(set(hits.values())) < _CHANCE else []


def _chances(numbers: list[Floats], block: slice, rows: slice, fewest: int) -> Floats:
    """How likely the `rows` are to match statistics of the `block` as well as they do, if they are data.

    The result is [statistics, rows]. Sums or means come first, medians second. It is 1 unless half of a
    row's numbers are that statistic as far as their own decimals go: at least `fewest` for the first two
    statistics, and two for the rest.
    """
    used = [each for each in numbers if np.isfinite(each[rows]).any() and np.isfinite(each[block]).sum() > 1]
    chances = np.ones((11, rows.stop - rows.start))
    matches, filled = np.zeros_like(chances), np.zeros_like(chances)
    for values in used[:_MOST_COLUMNS]:
        cells, terms = values[rows], np.sort(values[block][np.isfinite(values[block])])
        with np.errstate(all="ignore"):
            least, lower, median, upper, most = np.quantile(terms, [0, 0.25, 0.5, 0.75, 1])
            spreads = [terms.std(ddof=1), terms.std(), terms.var(ddof=1), terms.var()]
            statistics = [terms.sum(), terms.mean(), median, least, lower, upper, most, len(terms), *spreads]
            decimals = [len(np.format_float_positional(cell).partition(".")[2]) for cell in cells]
            reach = np.maximum(0.5 * 0.1 ** np.array(decimals), _EXACT * abs(cells)) * (1 + _EXACT)
            is_near = abs(np.array(statistics)[:, None] - cells) <= reach
            is_near = np.vstack([is_near[0] | is_near[1], is_near[2:]])
            neighbours = terms.searchsorted(cells + reach, "right") - terms.searchsorted(cells - reach)
            density = 0.4 / (min(spreads[0], upper - lower) or spreads[0])  # At a normal distribution's peak.
            chance = np.maximum(2 * reach * density, (neighbours - 1) / len(terms))
        # Each column that does not match gave the others another way to match by chance.
        chances *= np.where(is_near, np.fmin(chance, 1), np.where(np.isnan(cells), 1, 4))
        matches, filled = matches + is_near, filled + np.isfinite(cells)
    needed = np.maximum(np.array([fewest, fewest] + [2] * 9)[:, None], filled / 2)
    return np.where(matches >= needed, chances, 1)
