"""Turns a user's tabular model into a black box, for the library and the command line alike."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.user_models.conversion import with_trees
from bones.modalities.table.user_models.in_memory import UserRows
from bones.modalities.table.user_models.onnx import onnx_function
from bones.modalities.table.user_models.outputs import ModelOutputs, interpret_outputs
from bones.modalities.table.user_models.predict_functions import predict_function_of
from bones.modalities.table.user_models.predictors import predictor_of
from bones.modalities.table.user_models.raw_scores import with_scores
from bones.models.blackbox import BlackBox
from bones.models.output import Output
from bones.models.user_models.modules import Estimator
from bones.models.user_models.recipes import FileModel
from bones.support.errors import BonesError, reworded
from bones.support.runtime import stream, threads
from bones.support.tensor_files import digest

PROBE_ROWS = 1024
_ROWS_WITH_MISSING = 16
_MIXED_ROWS = 8192
_ROUNDING_STEPS = 2**20


def probe_model(
    model: Any,
    dataset: TableDataset,
    rows: Tensor,
    takes: str,
    returns: str,
    regression: bool | None,
    user: UserRows | None = None,
) -> tuple[ModelOutputs, Estimator | None]:
    """Finds out how to call a model and what it returns, by evaluating it on `rows` [n, columns].

    `takes` and `returns` are the user's settings. `regression` is None if the data does not show the task.
    `user` holds the rows as they were passed to the library, and is None for a file. The estimator is
    returned if its trees and raw scores can be looked up.
    """
    columns = dataset.column_types
    with reworded("The model cannot be used"):
        if isinstance(model, FileModel):  # An ONNX file, which is loaded for these columns.
            with reworded(f"Cannot load blackbox.path={model.path}"):
                function = onnx_function(model.file, columns, rows.numpy())
            module, estimator = cast(nn.Module, function.call), None
        else:
            function = predict_function_of(model)
            module, estimator = predictor_of(model, columns, rows, takes, user)
        return interpret_outputs(function, module, rows, returns, regression), estimator


def probe_rows(tables: Sequence[Tensor], count: int) -> Tensor:
    """Returns each table's first `count` rows, and a few later rows with missing values."""
    parts = []
    for rows in tables:
        later = rows[count:]
        parts += [rows[:count], later[later.isnan().any(1).nonzero()[:_ROWS_WITH_MISSING, 0]]]
    return torch.cat(parts)


@dataclass(frozen=True)
class ProbedModel:
    """A user's model as a `blackbox`, and the `dataset` whose classes are the model's outputs."""

    blackbox: BlackBox
    estimator: Estimator | None
    dataset: TableDataset

    def for_game(self, x: Tensor, background: Tensor, output: Output | None) -> BlackBox:
        """Returns the black box with its trees and raw scores, for a game on `x` and `background`.

        `output` is None while it is `auto`, which never chooses an output that needs a search for raw scores.
        """
        blackbox, dataset = self.blackbox, self.dataset
        if blackbox.code:  # A file of weights identifies a model, but code may read any other file.
            fingerprint = _fingerprint(blackbox.network, x, background)
            blackbox = replace(blackbox, digest=digest([blackbox.digest, fingerprint]))
        rows = torch.cat([dataset.validation.x, dataset.train.x, background])
        blackbox = with_trees(blackbox, self.estimator, dataset.column_types, rows)
        if output is not None and output.origin.uses_scores and blackbox.scores is None:
            return with_scores(blackbox, self.estimator, probe_rows([x, background], PROBE_ROWS))
        return blackbox


@torch.no_grad()
def _fingerprint(network: nn.Module, x: Tensor, background: Tensor) -> list[Tensor]:
    """Returns the outputs on the instances, on the background, and on mixtures of both.

    They are rounded, since a forest that sums its trees in parallel varies in the last bits. Rounding to a
    share of their range keeps the digits that float32 loses far from zero.
    """
    rng = stream(0, "identity")
    first, second = (rows[rng.integers(len(rows), size=_MIXED_ROWS)] for rows in (x, background))
    keep = torch.from_numpy(rng.random(tuple(first.shape)) < rng.random((_MIXED_ROWS, 1)))
    with threads(1):  # The outputs identify the model, so they must not depend on the number of threads.
        parts = [network(rows) for rows in torch.cat([x, background]).split(_MIXED_ROWS)]
        with suppress(BonesError):  # A failure on mixed rows is left to the run, which records it.
            parts.append(network(torch.where(keep, first, second)))
    outputs = torch.cat(parts).double()
    step = 2 ** (outputs.max() - outputs.min()).log2().ceil() / _ROUNDING_STEPS
    return [outputs.float(), (outputs / step).nan_to_num(0, 0, 0).round().long()]
