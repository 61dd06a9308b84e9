"""The loader behind `dataset=text_csv`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from openpyxl.utils.escape import unescape

from bones.modalities.table.reader.column_types import target_classes
from bones.modalities.table.reader.files import read_cells, reading
from bones.modalities.table.reader.grid import find_column
from bones.modalities.table.reader.source import SAVE_A_SAMPLE, TableSource, require_within
from bones.modalities.table.reader.stray_rows import check_cells, refuse_foreign_rows, rows_with_a_target
from bones.modalities.table.reader.table import file_summary, task_summary
from bones.modalities.text.dataset import TextDataset, text_dataset
from bones.models.dataset import cell_text
from bones.support.console import say
from bones.support.errors import BonesError


@dataclass(frozen=True, kw_only=True)
class OwnTexts(TableSource):
    """Loads the columns `text` and `target` of a CSV, TSV, Parquet or xlsx file, with a table's settings."""

    text: str

    def load(self, rng: np.random.Generator) -> TextDataset:
        with reading(self):
            parsed = read_cells(self, holds_prose=True)
        table, target = parsed.table, parsed.target
        if (text := find_column(self.text, list(table), "dataset.text")) == target:
            raise BonesError(f"dataset.text and dataset.target both name the column {text!r}.")
        check_cells(parsed, [text], self)
        require_within("texts", len(table), self, SAVE_A_SAMPLE)

        outcome = target_classes(target, table[target], self)
        if not self.keep_totals:
            refuse_foreign_rows(outcome, [], table.index, self)
        known = rows_with_a_target(outcome, table.index, self)
        codes, labels = np.unique(outcome.values[known], return_inverse=True)
        require_within("classes", len(codes), f"The target {target!r}", "Is it the right column?")
        classes = tuple(map(cell_text, outcome.column.decoded(codes)))
        texts = [_as_written(cell, text) for cell in table[text][known]]
        if "sheet" in parsed.form:  # A workbook escapes control characters, as in _x000D_.
            texts = [_as_written(unescape(each), text) for each in texts]
        require_within("characters", sum(map(len, texts)), f"Column {text!r}", SAVE_A_SAMPLE)

        say(file_summary(self, parsed, known, f"texts in the column {text}", classes))
        inferred = {**parsed.form, "task": task_summary(classes), "target": target, "text": text}
        labelled = list(zip(texts, labels.tolist(), strict=True))
        return text_dataset(labelled, classes, self.file.resolve().as_uri(), rng, inferred)


def _as_written(cell: object, column: str) -> str:
    """Returns a cell's text with normalised line ends and no outer spaces. Words such as NA are kept."""
    if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell):
        raise BonesError(f"Column {column!r} holds values of the type {type(cell).__name__}, not text.")
    return "" if pd.isna(cell) else cell_text(cell).replace("\r\n", "\n").strip()
