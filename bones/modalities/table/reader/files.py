"""Reads the cells of a CSV, Parquet or xlsx file. The first bytes identify the format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from bones.modalities.table.reader.delimited import read_delimited
from bones.modalities.table.reader.grid import ParsedFile, column_names, find_column
from bones.modalities.table.reader.source import SAVE_A_SAMPLE, TableSource, require_size, require_within
from bones.modalities.table.reader.workbook import read_workbook
from bones.support.errors import BonesError, reworded

_OLD_EXCEL_OR_COMPRESSED = re.compile(rb"\xd0\xcf\x11\xe0|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc")


@contextmanager
def reading(source: TableSource) -> Iterator[None]:
    """Checks the file's size, and converts I/O and memory errors in its block to a `BonesError`."""
    try:
        require_within("bytes", source.file.stat().st_size, source, SAVE_A_SAMPLE)
        yield
    except OSError as error:
        raise BonesError(f"Cannot read dataset.path={source}: {error.strerror}.") from error
    except MemoryError as error:
        raise BonesError(f"{source} does not fit in memory. {SAVE_A_SAMPLE}") from error


def read_cells(source: TableSource, holds_prose: bool = False) -> ParsedFile:
    """Reads the table in a file. With `holds_prose`, cells are free text whose quotes must be preserved."""
    with source.file.open("rb") as file:
        start = file.read(8)
    if _OLD_EXCEL_OR_COMPRESSED.match(start):
        raise BonesError(f"{source} is compressed, or an old Excel file. Save it as CSV, xlsx or Parquet.")
    if start.startswith(b"PAR1"):
        with reworded(f"Cannot read {source} as Parquet"):
            return _read_parquet(source)
    if start.startswith(b"PK\x03\x04"):
        with reworded(f"Cannot read {source} as xlsx, the only kind of zip file that is read"):
            return read_workbook(source)
    return read_delimited(source, holds_prose)


def _read_parquet(source: TableSource) -> ParsedFile:
    """Reads the table, and numbers its rows from 1. The size is checked from the metadata first."""
    from pyarrow import parquet

    with parquet.ParquetFile(source.file) as stored:
        metadata = stored.metadata
        require_size(metadata.num_rows, metadata.num_columns, source)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        values = sum(
            group.column(index).num_values for group in groups for index in range(metadata.num_columns)
        )
        require_within("cells", values, source, SAVE_A_SAMPLE)  # Lists hold several values in a row.
        # An integer column with a missing value would otherwise be rounded to floats.
        table = stored.read().to_pandas(integer_object_nulls=True)
        declared = (stored.schema_arrow.pandas_metadata or {}).get("columns", [])
    target = find_column(source.target, names := column_names(list(table), source), "dataset.target")
    numbers = table.select_dtypes(exclude="category").columns
    for each in declared:  # Arrow restores categories only if they are text.
        if each["pandas_type"] == "categorical" and (name := each["name"]) in numbers and name != target:
            levels = pd.Index(table[name].dropna().unique()).infer_objects().sort_values()
            table[name] = pd.Categorical(table[name], levels, each["metadata"]["ordered"])
    table.columns, table.index = names, pd.RangeIndex(1, len(table) + 1)
    return ParsedFile(table.drop(index=list(source.skipped), errors="ignore"), target, {"format": "Parquet"})
