"""The settings that describe a table's file, and the limits on its size."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from bones.support.errors import BonesError, as_list
from bones.support.schema import Count, Flag, Settings

MAX_LINES_NAMED = 50

Year = Annotated[int, Field(ge=1800, le=2200, description="a year from 1800 to 2200")]
LineNumbers = Annotated[Sequence[Count] | Count | None, Field(description="a list of line numbers")]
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


@dataclass(frozen=True)
class TableSource(Settings, section="dataset"):
    """A file with a `target` column. Settings that are None are inferred. `str` gives its path."""

    path: str
    target: str
    _: KW_ONLY
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    match_case: Flag | None = None
    delimiter: str | None = None
    quotes: Flag | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: Count | None = None
    skip_lines: LineNumbers = ()
    row_names: Flag = False
    keep_totals: Flag = False
    drop_unlabelled: Flag = False

    def __str__(self) -> str:
        return str(self.file)

    @property
    def file(self) -> Path:
        return Path(str(self.path)).expanduser()

    @cached_property
    def skipped(self) -> set[int]:
        return set(as_list(self.skip_lines))

    def listed(self, key: str) -> list[str]:
        """Returns the items of a list setting as strings."""
        return [str(item) for item in as_list(getattr(self, key))]

    def adding(self, key: str, *items: str) -> str:
        """Returns the command-line argument that adds `items` to the list setting `key`."""
        quoted = (item.replace("'", r"\'") for item in dict.fromkeys([*self.listed(key), *items]))
        return f'"dataset.{key}=[' + ",".join(f"'{item}'" for item in quoted) + ']"'

    def skipping(self, lines: Iterable[int]) -> str:
        """Returns the command-line argument that adds `lines` to `skip_lines`."""
        skipped = sorted({*self.skipped, *islice(lines, MAX_LINES_NAMED)})
        return f"dataset.skip_lines=[{','.join(map(str, skipped))}]"


@dataclass(frozen=True, kw_only=True)
class TypedSource(TableSource):
    """A source whose columns are parsed as numbers, dates, booleans or categories."""

    task: Literal["auto", "classification", "regression"] = "auto"
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    decimal: Literal["point", ".", "comma", ","] | None = None
    day_first: Flag | None = None
    year_first: Flag | None = None
    last_year: Year | None = None


def require_within(unit: str, count: int, subject: object, advice: str) -> None:
    """Raises an error if `count` exceeds the limit for its `unit`."""
    if count > LIMITS[unit]:
        raise BonesError(f"{subject} has more than {LIMITS[unit]:,} {unit}, which is the limit. {advice}")


def require_size(rows: int, columns: int, subject: object) -> None:
    """Raises an error if a table has too many rows, columns or cells."""
    require_within("columns", columns - 1, subject, "Save it with fewer.")  # The target is not counted.
    for unit, count in (("rows", rows), ("cells", rows * columns)):
        require_within(unit, count, subject, SAVE_A_SAMPLE)
