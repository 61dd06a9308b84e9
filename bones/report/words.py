"""Formats numbers, lists and method names for the report's sentences and tables."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd


def significant(value: float) -> str:
    """Formats a number with three significant digits, or with two and an exponent where that is shorter."""
    if value == 0 or 100 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.3g}".rstrip(".") if 0.001 <= abs(value) < 100 else f"{value:.1e}"


def abbreviated(value: float) -> str:
    """Formats a count with three digits and k, M or G, or with an exponent if it is larger."""
    if value >= 1e12:
        return f"{value:.1e}"
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}" if value < 999.5 * size else f"{value / size:.0f}{suffix}"
    return f"{value:.3g}" if value < 999.5 else "1k"


def milliseconds(seconds: float) -> str:
    return f"{significant(1000 * seconds)} ms"


def listed(items: Iterable[object], most: int | None = None, conjunction: str = "and") -> str:
    """Joins items as in "a, b and c". Items after the first `most` are only counted."""
    words = list(map(str, items))
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most} others"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def joined(clauses: Sequence[str], conjunction: str = "and") -> str:
    """Joins clauses with commas, or with semicolons if they contain lists."""
    *first, last = clauses
    mark = "; " if any(", " in clause for clause in first) else ", "
    return mark.join([*first, f"{conjunction} {last}"]) if first else last


def as_ranges(numbers: Sequence[int], link: str, shortest: int = 2) -> list[str]:
    """Formats ascending numbers. A run of `shortest` or more becomes its two ends, joined by `link`."""
    texts = []
    for run in np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1):
        texts += [f"{run[0]}{link}{run[-1]}"] if len(run) >= shortest else list(map(str, run))
    return texts


def rank_range(best: int, worst: int) -> str:
    """Formats ranks as in "3" and "3 to 5"."""
    return f"{best} to {worst}" if worst > best else str(best)


def with_proxy_mark(name: object, method: pd.Series) -> str:
    """Marks a proxy in words, since a sentence has no footnote for a table's star."""
    return f"{name} (a proxy)" if method["estimand"] == "proxy" else str(name)


def at_budgets(budgets: list[str]) -> str:
    return f"at {'budget' if len(budgets) == 1 else 'budgets'} {listed(budgets)}"
