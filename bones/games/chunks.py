"""Splits a grid of work into tiles of bounded size."""

from collections.abc import Iterator


def tiles(rows: int, columns: int, cells: int) -> Iterator[tuple[slice, slice]]:
    """Covers a rows x columns grid in reading order with tiles of at most `cells` cells (at least one)."""
    width = max(1, min(columns, cells))
    height = max(1, cells // width)
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            yield slice(top, top + height), slice(left, left + width)
