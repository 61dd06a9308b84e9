"""Splits work into chunks of bounded size."""

from collections.abc import Iterator

_CELLS_PER_BLOCK = 2**21


def block_sizes(samples: int, cells_each: int) -> Iterator[int]:
    """Splits `samples` into blocks whose memory does not grow with the budget."""
    size = max(1, _CELLS_PER_BLOCK // cells_each)
    return (min(size, samples - start) for start in range(0, samples, size))


def tiles(rows: int, columns: int, cells: int) -> Iterator[tuple[slice, slice]]:
    """Covers a rows x columns grid in reading order with tiles of at most `cells` cells (at least one)."""
    width = max(1, min(columns, cells))
    height = max(1, cells // width)
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            yield slice(top, top + height), slice(left, left + width)
