"""A table's part of an MLflow model: what a run keeps of its problem, and how requests are read."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from bones.games.conditional.distribution import restored
from bones.modalities.table.columns import Column, decoded_frame
from bones.modalities.table.conditional import Conditional
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.file_cells import FileCells, as_level
from bones.modalities.table.guard import Guard
from bones.modalities.table.plan import TablePlan
from bones.modalities.table.removals import Surrogate
from bones.modalities.table.saving import imputed_cells, restored_columns, stored_columns, synthetic_sample
from bones.modalities.table.user_models.later_tables import EncodedRows
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.models.output import VALUE
from bones.models.user_models.recipes import OwnModel
from bones.problem.call import PreparedCall, Request, ResultLabels, RowReader
from bones.problem.model_plan import class_index
from bones.problem.plan import ProblemSpec
from bones.problem.problem import Problem
from bones.problem.removal import RemovalContext
from bones.support.errors import BonesError, first_few, reworded


@torch.no_grad()
def stored_problem(problem: Problem, uses_labels: bool) -> dict[str, Any]:
    """Returns all that `restored_call` needs besides the black box. Its only whole rows are the background's.

    With `uses_labels`, each row explains its own label, which a request holds in the column `label`.
    """
    plan = problem.plan
    assert isinstance(plan, TablePlan)
    dataset, background = plan.dataset, plan.background
    columns = [_with_mean_date(*each) for each in zip(dataset.column_types, background[0], strict=True)]
    x = synthetic_sample(columns, torch.cat([dataset.train.x, dataset.validation.x]), background)
    # With the model's own predictions as labels, a user's model is never taken for worse than guessing.
    blackbox, rows = problem.blackbox, x.to(problem.x.device)
    labels = blackbox.model(VALUE)(rows)[:, 0] if dataset.regression else blackbox.predicted_classes(rows)
    fits = [plan.removal.distribution] if isinstance(plan.removal, Conditional) else []
    described = ("columns", "categorical", "classes", "regression", "notations")
    return {
        "dataset": {name: getattr(dataset, name) for name in described},
        "codebook": stored_columns(columns, torch.cat([x, background, *imputed_cells(fits)]))
        if dataset.codebook
        else [],
        "x": x,
        "labels": labels.cpu(),
        "background": background,
        "fits": [each.state() for each in fits],
        "surrogate": dict(plan.removal.network.state_dict()) if isinstance(plan.removal, Surrogate) else None,
        "label": dataset.inferred.get("target", "label") if uses_labels and not dataset.regression else None,
    }


def input_names(stored: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Returns the columns that a request must have, and those that it may have."""
    return list(stored["dataset"]["columns"]), [] if stored["label"] is None else [stored["label"]]


def instances(problem: Problem, stored: Mapping[str, Any]) -> pd.DataFrame:
    """Returns the problem's instances as a request."""
    plan = problem.plan
    assert isinstance(plan, TablePlan)
    rows = decoded_frame(plan.dataset.column_types, plan.x.numpy())
    if stored["label"] is not None:
        rows[stored["label"]] = [plan.dataset.classes[index] for index in problem.target.tolist()]
    return rows


def restored_dataset(stored: Mapping[str, Any]) -> TableDataset:
    """Returns a dataset with the original's columns and classes, whose rows are synthetic."""
    split = Split(stored["x"], stored["labels"])
    codebook, fits = restored_columns(stored["codebook"]), tuple(map(restored, stored.get("fits", ())))
    return TableDataset(split, split, codebook=codebook, saved_fits=fits, **stored["dataset"])


def restored_call(stored: Mapping[str, Any], spec: ProblemSpec) -> PreparedCall:
    """Completes a `spec` that has the `restored_dataset`, the black box and the game's settings."""
    spec = replace(spec, instances=Split(stored["x"], stored["labels"]), background=stored["background"])
    if stored["surrogate"] is not None:
        assert isinstance(spec.plan, TablePlan)
        spec.plan.removal = _TrainedSurrogate(stored["surrogate"])
    return PreparedCall(spec, reader=lambda problem: _RequestReader(problem, stored["label"]))


def request_columns(saved: Mapping[str, Any]) -> list[str]:
    """Returns the columns of a request to a library's explainer, whose file holds the rows `saved`."""
    if saved["container"] == "sparse" or np.ndim(saved["example"]) > 2:
        raise BonesError(
            "An MLflow model takes frames, and this explainer takes sparse rows or several axes."
        )
    return [column.name for column in restored_columns(saved["columns"])]


def request_converter(saved: Mapping[str, Any]) -> Callable[[pd.DataFrame], Any]:
    """Returns the function that gives a request's cells the types of the `saved` rows, which JSON lacks."""
    columns = restored_columns(saved["columns"])
    lossy = [
        each
        for each in columns
        if each.is_narrow or each.kind in ("date", "category") or each.dtype == object
    ]

    def convert(rows: pd.DataFrame) -> Any:
        rows = rows.copy()
        for column in lossy:
            rows[column.name] = _as_fitted(column, rows[column.name])
        return rows if saved["labels"] else rows.to_numpy()

    return convert


def _as_fitted(column: Column, cells: pd.Series) -> pd.Series:
    """Returns the cells in the column's own types. Encoders also tell a missing None from a missing NaN."""
    if column.is_narrow:
        return cells.map(column.nearest)
    held = types.infer_dtype(column.cells.astype(object)) if column.kind == "category" else None
    if held == "date":
        cells = _parsed_dates(column, cells).map(lambda cell: pd.Timestamp(cell).date(), "ignore")
    elif held == "string" and not isinstance(cells.dtype, pd.StringDtype):
        levels = {cell: as_level(column, cell) for cell in cells.dropna().unique().tolist()}
        cells = cells.astype(object).map(levels, "ignore")
    if column.kind != "date":
        markers = [] if column.keys is None else column.cells[np.isnan(column.keys)]
        return cells.astype(object).where(cells.notna(), next(iter(markers), np.nan))
    return _parsed_dates(column, cells)


def _parsed_dates(column: Column, cells: pd.Series) -> pd.Series:
    if types.infer_dtype(cells) != "string":
        return cells
    with reworded(f"Column {column.name!r} holds dates, which must be written as in ISO 8601"):
        return cells.astype(object).map(lambda text: pd.to_datetime(text, format="ISO8601"), "ignore")


def _with_mean_date(column: Column, value: Tensor) -> Column:
    """Gives a baseline's mean date its own cell. It stands for the next date, which may not be stored."""
    if column.kind != "date" or column.keys is None or value.isnan() or value.item() in column.keys:
        return column
    index = int(column.keys.searchsorted(value.item()))
    order = np.insert(np.arange(len(column.keys)), index, min(index, len(column.keys) - 1))
    return replace(column, keys=np.insert(column.keys, index, value.item()), cells=column.cells.take(order))


class _TrainedSurrogate(Surrogate):
    name = Surrogate.name

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights

    def prepare(self, context: RemovalContext, blackbox: BlackBox) -> list[object]:
        self.network = self.untrained(context, blackbox)
        self.network.load_state_dict(self._weights)
        self.network.eval().requires_grad_(False)
        return []


class _RequestReader(RowReader):
    """Reads frames of raw cells. Each row explains the class in its column `label`, if that is not None."""

    def __init__(self, problem: Problem, label: str | None) -> None:
        plan = problem.plan
        assert isinstance(plan, TablePlan)
        self._plan, self._label, dataset = plan, label, plan.dataset
        seen, is_own = torch.cat([plan.x, plan.background]).numpy(), isinstance(plan.spec.blackbox, OwnModel)
        self._columns = [
            FileCells(column, dataset.notations.get(column.name, {}), values, needs_text=is_own)
            for column, values in zip(dataset.column_types, seen.T, strict=True)
        ]
        self._guard = Guard(problem)

    def widen(self) -> None:
        self._guard.widen()

    def read(self, x: pd.DataFrame, target: Any) -> Request:
        found = []
        for each in self._columns:
            with reworded(f"Column {each.column.name!r} cannot be read"):
                found.append(each.encoded(x[each.column.name].reset_index(drop=True)))
        pairs = zip(self._columns, found, strict=True)
        encoded = EncodedRows(
            np.column_stack([cells.values for cells in found]),
            np.column_stack([cells.is_new for cells in found]),
            {each.column: cells.column for each, cells in pairs if cells.is_new.any()},
        )
        labels = ResultLabels(x.index, classes=self._plan.dataset.classes)
        return Request(self._targets(x, target), labels, self._guard.parts(encoded))

    def _targets(self, x: pd.DataFrame, target: Any) -> Tensor | None:
        classes = self._plan.dataset.classes
        if target == "predicted" and target not in classes:
            if self._plan.dataset.regression and len(classes) > 1:
                raise BonesError(f"No output is a predicted class. Choose one of {first_few(classes, 20)}.")
            return None
        if target is None and self._label is not None:
            if self._label not in x:
                raise BonesError(
                    f"This run explains each row's label. Add the column {self._label!r}, or pass the param "
                    'target, which is a class or "predicted".'
                )
            indices, labels = pd.factorize(x[self._label].astype(object), use_na_sentinel=False)
            return torch.tensor([_class_of(label, classes) for label in labels])[indices]
        index = self._plan.target_class if target is None else _class_of(target, classes)
        return None if index is None else torch.full((len(x),), index)


def _class_of(cell: Any, classes: Sequence[str]) -> int:
    """Finds a class by its name, which pandas or JSON may have made a number or a boolean."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    with suppress(BonesError):
        return class_index(cell.strip() if isinstance(cell, str) and cell not in classes else cell, classes)
    raise BonesError(f"{cell!r:.50} does not name one of the classes, which are {first_few(classes, 20)}.")
