"""Small pieces of English for the report's sentences."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bones.report.numbers import significant


def listed(items: Iterable[object], most: int | None = None, conjunction: str = "and") -> str:
    """As in "a, b and c". Past the first `most`, items are only counted."""
    words = list(map(str, items))
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most} others"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def joined(clauses: Sequence[str], conjunction: str = "and") -> str:
    """Like `listed`, for clauses that may hold lists of their own."""
    mark = ";" if any(", " in clause for clause in clauses[:-1]) else ","
    return (
        f"{mark} ".join([*clauses[:-1], f"{conjunction} {clauses[-1]}"]) if len(clauses) > 1 else clauses[0]
    )


def as_ranges(numbers: Sequence[int], link: str, shortest: int = 2) -> list[str]:
    """Rising numbers, where `shortest` or more in a row become their two ends around the `link`."""
    texts = []
    for run in np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1):
        texts += [f"{run[0]}{link}{run[-1]}"] if len(run) >= shortest else list(map(str, run))
    return texts


def rank_range(best: int, worst: int) -> str:
    """As in "3" and "3 to 5"."""
    return f"{best} to {worst}" if worst > best else str(best)


def with_proxy_mark(name: object, method: pd.Series) -> str:
    """A sentence has no footnote, so it says in words what a table says by a star."""
    return f"{name} (a proxy)" if method["estimand"] == "proxy" else str(name)


def asked_budget(method: pd.Series) -> str:
    """The budget as the method's name has it, such as 8d. It is empty if the method takes none."""
    return str(method.name).removeprefix(method["series"]).removeprefix(" budget=")


def at_budgets(budgets: list[str]) -> str:
    return f"at {'budget' if len(budgets) == 1 else 'budgets'} {listed(budgets)}"


def milliseconds(seconds: float) -> str:
    return f"{significant(1000 * seconds)} ms"
