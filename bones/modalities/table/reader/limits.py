"""The size limits of a table."""

from bones.support.errors import BonesError

LIMITS = {
    "bytes": 2**31,
    "rows": 5_000_000,
    "columns": 1_000,
    "cells": 200_000_000,
    "categories": 10_000,
    "classes": 1_000,
    "texts": 200_000,
    "characters": 50_000_000,
}
SAVE_A_SAMPLE = "Save a sample of its rows: a benchmark needs far fewer."


def require_within(unit: str, count: int, subject: object, advice: str) -> None:
    """Raises an error if `count` exceeds the limit for its `unit`."""
    if count > LIMITS[unit]:
        raise BonesError(f"{subject} has more than {LIMITS[unit]:,} {unit}, which is the limit. {advice}")


def require_size(rows: int, columns: int, subject: object) -> None:
    """Raises an error if a table has too many rows, columns or cells."""
    require_within("columns", columns - 1, subject, "Save it with fewer.")  # The target is not counted.
    for unit, count in (("rows", rows), ("cells", rows * columns)):
        require_within(unit, count, subject, SAVE_A_SAMPLE)
