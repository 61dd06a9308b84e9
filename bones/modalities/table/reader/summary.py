"""Says how a table was read."""

from collections import Counter
from pathlib import Path

import numpy as np

from bones.errors import first_few
from bones.modalities.table.reader.column_types import TypedColumn


def task_summary(classes: tuple[str, ...]) -> str:
    if not classes:
        return "regression"
    names = first_few(classes, 6)
    return f"binary classification ({names})" if len(classes) == 2 else f"{len(classes)} classes ({names})"


def column_summary(typed: TypedColumn) -> str:
    levels, missing = len(typed.column.levels), int(np.isnan(typed.values).sum())
    parts = [f"{levels} categories" if levels else typed.column.kind, f"{missing} missing" if missing else ""]
    return ", ".join(filter(None, [*parts, typed.remark]))


def form_summary(form: dict[str, str]) -> str:
    shown = {key: repr(value) if key == "delimiter" else value for key, value in form.items()}
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in shown.items())


def table_summary(path: Path, form: dict[str, str], rows: int, columns: list[TypedColumn], task: str) -> str:
    counts = Counter(each.column.kind for each in columns)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    lines = [f"{path.name}: {rows:,} rows; columns: {kinds}; {form_summary(form)}"]
    lines.append(f"  Target {task}; dataset.task overrides that")
    unusual = [each for each in columns if column_summary(each) != "number"]
    lines += [f"  {each.column.name}: {column_summary(each)}" for each in unusual[:12]]
    if len(unusual) > 12:
        lines.append(f"  The run's inferred.yaml has {len(unusual) - 12} more")
    return "\n".join(lines)
