"""The settings that locate a table and describe its file."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from bones.support.errors import as_list
from bones.support.schema import Count, Flag, Settings

MAX_LINES_NAMED = 50

Year = Annotated[int, Field(ge=1800, le=2200, description="a year from 1800 to 2200")]
LineNumbers = Annotated[Sequence[Count] | Count | None, Field(description="a list of line numbers")]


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
