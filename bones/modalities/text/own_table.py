"""`dataset=text_csv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from openpyxl.utils.escape import unescape

from bones.console import say
from bones.data.dataset import cell_text
from bones.errors import BonesError, as_list
from bones.modalities.table.reader.column_types import ColumnHints, TypeInference
from bones.modalities.table.reader.delimited import TextFormat
from bones.modalities.table.reader.files import file_contents, read_cells
from bones.modalities.table.reader.grid import TableFile, TableLayout, find_column
from bones.modalities.table.reader.limits import require_within
from bones.modalities.table.reader.stray_rows import refuse_second_header
from bones.modalities.table.reader.summary import form_summary, task_summary
from bones.modalities.table.reader.table import LineNumbers, rows_with_a_target
from bones.modalities.table.reader.workbook import refuse_unsaved_formulas
from bones.modalities.text.dataset import TextDataset, text_dataset
from bones.schema import Count, Flag, Settings

_SAMPLE = "Save a sample of its rows: a benchmark needs far fewer."


@dataclass(frozen=True)
class OwnTexts(Settings, section="dataset"):
    """The columns `text` and `target` of a CSV, TSV, Parquet or xlsx file. Other settings are a table's."""

    path: str
    text: str
    target: str
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: Count | None = None
    skip_lines: LineNumbers = ()
    row_names: Flag = False
    quotes: Flag | None = None

    def load(self, rng: np.random.Generator) -> TextDataset:
        path = Path(str(self.path)).expanduser()
        file = TableFile(path, file_contents(path))
        layout = TableLayout(
            str(self.target), self.header_line, set(as_list(self.skip_lines)), self.row_names
        )
        text_format = TextFormat(self.delimiter, self.encoding, self.quotes, holds_prose=True)
        cells = read_cells(file, layout, text_format, self.sheet)
        text, target = (
            find_column(name, list(cells.table.columns), f"dataset.{key}")
            for key, name in (("text", self.text), ("target", self.target))
        )
        if text == target:
            raise BonesError(f"dataset.text and dataset.target both name the column {text!r}.")
        if "header_line" in cells.form:
            refuse_second_header(cells.table, target, layout, file)
        if "sheet" in cells.form:
            refuse_unsaved_formulas(cells.table[[text, target]], file, can_be_dropped=False)
        require_within("texts", len(cells.table), file, _SAMPLE)

        missing, kept = ([str(word) for word in as_list(each)] for each in (self.missing, self.not_missing))
        hints = ColumnHints([target], missing, kept)
        outcome = TypeInference(cells.table[[target]], hints, None, layout, file).typed(target)
        known = rows_with_a_target(outcome, cells.table.index, file)
        codes, labels = np.unique(outcome.values[known], return_inverse=True)
        require_within("classes", len(codes), f"The target {target!r}", "Is it the right column?")
        classes = tuple(map(cell_text, outcome.column.decoded(codes)))
        texts = [_as_written(cell, text) for cell in cells.table[text][known]]
        if "sheet" in cells.form:  # A workbook spells a control character out, as in _x000D_.
            texts = [_as_written(unescape(each), text) for each in texts]
        require_within("characters", sum(map(len, texts)), f"Column {text!r}", _SAMPLE)

        say(f"{path.name}: {len(texts):,} texts in the column {text}; {form_summary(cells.form)}")
        say(f"  Target {target}: {task_summary(classes)}")
        inferred = {**cells.form, "task": task_summary(classes), "target": target, "text": text}
        labelled = list(zip(texts, labels.tolist(), strict=True))
        return text_dataset(labelled, classes, path.resolve().as_uri(), rng, inferred)


def _as_written(cell: object, column: str) -> str:
    """No word stands for a missing text. Line ends and outer spaces depend on the program that saved it."""
    if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell):
        raise BonesError(f"Column {column!r} holds values of the type {type(cell).__name__}, not text.")
    return "" if pd.isna(cell) else cell_text(cell).replace("\r\n", "\n").strip()
