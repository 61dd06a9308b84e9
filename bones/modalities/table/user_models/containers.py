"""The arrays, tensors, sparse matrices and frames in which users hold their rows, to and from a table."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from bones.modalities.table.columns import Column, Floats, decoded_frame, typed_array

CHECKED_ROWS = 512


class Container:
    """The user's `rows` in a numpy array [n, ...]. Subclasses are for the other ways to hold them.

    `kind` is the value of `takes` that asks for the same. `labels` are the columns' own, if they have any.
    A table holds the cells at `places`, which is all of them unless the rows are wide and sparse.
    """

    kind = "array"
    labels: list[Hashable] | None = None

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.places = np.arange(math.prod(self.shape[1:]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.rows.shape)

    @property
    def is_flat(self) -> bool:
        """Whether the rows are a table already, with no column left out."""
        return self.shape[1:] == self.places.shape

    @property
    def has_text_labels(self) -> bool:
        return bool(self.labels) and all(isinstance(label, str) for label in self.labels or ())

    def in_own_shape(self, cells: NDArray[Any]) -> NDArray[Any]:
        """[N, columns] -> [N, ...], with zeros in the columns that were left out."""
        if len(self.places) < (width := math.prod(self.shape[1:])):
            kept, cells = cells, np.zeros((len(cells), width), cells.dtype)
            cells[:, self.places] = kept
        return cells.reshape(len(cells), *self.shape[1:])

    def table(self) -> pd.DataFrame:
        """[n, cells], with each cell in its own type."""
        return pd.DataFrame(self.rows.reshape(len(self.rows), -1)[:, self.places]).infer_objects()

    def used_places(self) -> NDArray[np.int64]:
        """Those of the cells that are not zero in every row."""
        return np.flatnonzero((self.table() != 0).any())

    def filled(self, columns: Sequence[Column], rows: Floats) -> Any:
        """A game's rows [N, columns], held as the user's are."""
        cells = typed_array(columns, rows)
        if self.rows.dtype == object:
            cells = decoded_frame(columns, rows).astype(object).to_numpy()
        elif self.rows.dtype.kind in "US":
            cells = cells.astype(self.rows.dtype.kind)
        return self.in_own_shape(cells)

    def head(self, names: Sequence[str]) -> Any:
        """A copy of the user's own first rows, with a frame's columns in the order of `names`."""
        return copy.deepcopy(self.rows[:CHECKED_ROWS])


class Lists(Container):
    """Nested lists, which do not say what type a model wants."""

    kind = "list"


class Tensors(Container):
    """A torch tensor [n, ...]."""

    kind = "tensor"

    def table(self) -> pd.DataFrame:
        rows = self.rows.float() if self.rows.dtype == torch.bfloat16 else self.rows
        return pd.DataFrame(rows.flatten(1).numpy(force=True)[:, self.places])

    def filled(self, columns: Sequence[Column], rows: Floats) -> Any:
        cells = torch.tensor(typed_array(columns, rows), device=self.rows.device)
        cells = cells.to(self.rows.dtype) if self.rows.is_floating_point() else cells
        return cells.reshape(len(rows), *self.shape[1:])

    def head(self, names: Sequence[str]) -> Any:
        return self.rows[:CHECKED_ROWS].clone()


class SparseRows(Container):
    """One of SciPy's matrices of compressed rows."""

    kind = "sparse"

    def used_places(self) -> NDArray[np.int64]:
        return np.unique(self.rows.indices)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows[:, self.places].toarray())

    def filled(self, columns: Sequence[Column], rows: Floats) -> Any:
        narrow = sparse.csr_matrix(typed_array(columns, rows))
        parts = narrow.data, self.places[narrow.indices].astype(narrow.indices.dtype), narrow.indptr
        return type(self.rows)(parts, shape=(len(rows), self.shape[1]))


class PandasFrame(Container):
    """A DataFrame, whose labels need not be text."""

    kind = "frame"
    labels: list[Hashable]

    def __init__(self, rows: pd.DataFrame) -> None:
        super().__init__(rows)
        self.labels = list(rows.columns)
        self._label_of = {str(label): label for label in self.labels}

    def table(self) -> pd.DataFrame:
        return self.rows.iloc[:, self.places]

    def filled(self, columns: Sequence[Column], rows: Floats) -> Any:
        labels = [self._label_of.get(column.name, column.name) for column in columns]
        return decoded_frame(columns, rows).set_axis(pd.Index(labels), axis=1)

    def head(self, names: Sequence[str]) -> Any:
        places = {name: place for place, name in enumerate(self._label_of)}
        return self.rows.iloc[:CHECKED_ROWS, [places[name] for name in names]].copy()


class OtherFrame(Container):
    """A frame of polars or Arrow, in narwhals's wrapping."""

    kind = "frame"

    def __init__(self, rows: nw.DataFrame[Any]) -> None:
        super().__init__(rows)
        self.labels = list(rows.columns)
        self._arrow_types = {field.name: field.type for field in rows.head(0).to_arrow().schema}

    def table(self) -> pd.DataFrame:
        """Whole numbers beside a null would otherwise become floats."""
        arrow = self.rows.to_arrow()
        table = arrow.to_pandas(date_as_object=False, ignore_metadata=True)
        for name, cells in zip(arrow.column_names, arrow.columns, strict=True):
            if pa.types.is_integer(cells.type) and cells.null_count:
                table[name] = pd.array(cells.to_pylist())
        return table.iloc[:, self.places]

    def filled(self, columns: Sequence[Column], rows: Floats) -> Any:
        frame = decoded_frame(columns, rows)
        arrow = pa.table(
            {name: self._as_arrow(cells, self._arrow_types[name]) for name, cells in frame.items()}
        )
        if self.rows.implementation.is_pyarrow():
            return arrow
        filled = nw.from_arrow(arrow, backend=self.rows.implementation)
        enums = {name: dtype for name, dtype in self.rows.schema.items() if dtype == nw.Enum}
        return filled.with_columns(nw.col(name).cast(dtype) for name, dtype in enums.items()).to_native()

    def head(self, names: Sequence[str]) -> Any:
        return self.rows[:CHECKED_ROWS, list(names)].to_native()

    def _as_arrow(self, cells: pd.Series, own_type: Any) -> Any:
        """A missing number is NaN if that is how the user's column has it, and else null."""
        is_float = pa.types.is_floating(own_type)
        has_nan = is_float and self.rows.get_column(cells.name).is_nan().any()
        array = pa.array(cells, from_pandas=not has_nan)
        # Beside a background of means, a column of whole numbers is no longer one.
        return array if pa.types.is_floating(array.type) and not is_float else array.cast(own_type)


class OneRow(PandasFrame):
    """A Series or a dict. Its cells may have lost their types when it was taken out of a frame."""

    kind = "row"


def container_of(rows: Any) -> Container:
    """A row by itself stays as it is, unless its cells have labels or it is sparse."""
    if isinstance(rows, Mapping):
        is_one_row = all(map(pd.api.types.is_scalar, rows.values()))
        rows = pd.Series(rows, dtype=object) if is_one_row else pd.DataFrame(rows)
    is_records = isinstance(rows, list) and bool(rows) and all(isinstance(row, Mapping) for row in rows)
    if is_records or (isinstance(rows, np.ndarray) and rows.dtype.names):
        rows = pd.DataFrame(rows)
    if isinstance(rows, pd.Series):
        return OneRow(rows.to_frame().T.infer_objects())
    if isinstance(rows, pd.DataFrame):
        return PandasFrame(rows)
    if isinstance(rows, Tensor):
        return Tensors(rows.detach())
    if sparse.issparse(rows):
        return SparseRows((rows.reshape(1, -1) if rows.ndim == 1 else rows).tocsr())
    rows = pa.Table.from_batches([rows]) if isinstance(rows, pa.RecordBatch) else rows
    frame = nw.from_native(rows, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return OtherFrame(frame.collect() if isinstance(frame, nw.LazyFrame) else frame)
    if isinstance(rows, np.ma.MaskedArray):
        rows = np.where(rows.mask, np.nan, rows.data)
    if isinstance(rows, list | tuple):
        np.shape(rows)  # This refuses rows of different lengths.
        return Lists(np.array(rows, dtype=object))
    return Container(np.asarray(rows))
