"""Converts a model's trees to a `TreeModel`, and checks that they reproduce its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, get_args

import numpy as np
import torch
from pandas.api import types
from torch import Tensor, nn

from bones.games.kernels.compiled_trees import predict
from bones.modalities.table.columns import Column
from bones.modalities.table.user_models.raw_scores import link_of_scores
from bones.models.blackbox import BlackBox
from bones.models.networks.link import Link
from bones.models.networks.numpy_module import NumpyModule
from bones.models.shortcuts import SHARE_IN_WIDE_GAMES, reproduces
from bones.models.trees.ensemble import Ensemble, Floats, UnreadableError
from bones.models.trees.model import Features, Response, ResponseName, TreeModel
from bones.models.trees.readers.base import Reader, cells_of
from bones.models.trees.readers.choice import reader_of
from bones.models.trees.trial_rows import trial_rows
from bones.models.user_models.modules import Estimator
from bones.support.console import warn
from bones.support.errors import BonesError, describe
from bones.support.runtime import stream


def with_trees(
    blackbox: BlackBox, estimator: Estimator | None, columns: Sequence[Column], rows: Tensor
) -> BlackBox:
    """Returns the black box with the `trees` and `margin` of its `estimator`, where it has them.

    `rows` [N, columns] hold every value that a game may use. If the trees cannot be read or fail the check, a
    warning is printed and the model is evaluated like any other.
    """
    if estimator is None or (reader := reader_of(estimator.model)) is None:
        return blackbox
    margin = _margin(blackbox, reader, estimator, rows[:1])
    try:
        trees = _read(reader, estimator, columns, rows.numpy())
        # Integer inputs must stay integers, since the model may treat them as categories.
        sample = estimator.convert(rows[:1].numpy())
        takes_integers = isinstance(sample, np.ndarray) and sample.dtype.kind in "iu"
        is_free = np.array([column.keys is None and not takes_integers for column in columns])
        trial = trial_rows(trees, rows.numpy(), is_free, stream(0, "tree trial"))
        trees, sums = _with_base_score(trees, trial, _evaluate((margin or blackbox).network, trial))
    except Exception as error:
        warn(f"the trees take the slower, general path: {describe(error)[:300]}")
        return replace(blackbox, margin=margin)
    if margin is None:
        return replace(blackbox, trees=trees)
    margin = replace(margin, trees=trees)
    if response := _response(blackbox, reader, sums, _evaluate(blackbox.network, trial)):
        scores = _scores(blackbox, margin, replace(trees, response=Response(scale=response.scale)), response)
        return replace(blackbox, trees=replace(trees, response=response), margin=margin, scores=scores)
    warn(
        "the model's predictions do not follow from its trees, so all but its margin takes the general path."
    )
    return replace(blackbox, margin=margin)


def _margin(blackbox: BlackBox, reader: Reader, estimator: Estimator, row: Tensor) -> BlackBox | None:
    """Returns the raw score as a black box, if there is one per output or one for two classes."""
    if (raw_score := reader.raw_score()) is None:
        return None
    network, link = NumpyModule(lambda rows: raw_score(estimator.convert(rows))), blackbox.link
    try:
        scores = network(row).numel()
    except BonesError:  # A subclass may override `predict` without that option.
        return None
    classes = link.probabilities(blackbox.network(row).view(1, -1)).numel()
    if link.returns == "values":
        return BlackBox(network, link=link) if scores == classes else None
    fits = scores == classes or (scores, classes) == (1, 2)
    as_logits = Link("log_odds" if link.separate else "logits", scores == 1, link.order, link.separate)
    return BlackBox(network, link=as_logits) if fits else None


def _scores(blackbox: BlackBox, margin: BlackBox, trees: TreeModel, response: Response) -> BlackBox | None:
    """Returns the margin scaled to logits, if the probabilities are its sigmoid or softmax."""
    if blackbox.link.returns != "probabilities" or response.name not in ("sigmoid", "softmax"):
        return None
    network = NumpyModule(lambda rows: response.scale * margin.network(torch.from_numpy(rows)))
    return BlackBox(network, link=link_of_scores(blackbox.link, len(trees.ensemble.base)), trees=trees)


def _read(reader: Reader, estimator: Estimator, columns: Sequence[Column], rows: Floats) -> TreeModel:
    positions, sample = np.array(estimator.columns), estimator.convert(rows[:1])

    @cache
    def cells(feature: int) -> Floats:
        return np.unique(rows[:, positions[feature]])

    def varied(feature: int) -> Any:
        varied_rows = rows[:1].repeat(len(cells(feature)), axis=0)
        varied_rows[:, positions[feature]] = cells(feature)
        return estimator.convert(varied_rows)

    ensemble, codes = Ensemble.of(reader.trees(varied)), reader.codes(sample, varied)
    if ensemble.nodes["feature"].max() >= len(positions):
        raise UnreadableError("they split on more features than the data has")
    features_by_dtype: dict[Any, list[int]] = {}  # Decoding may restore a narrower float dtype.
    is_float64 = isinstance(sample, np.ndarray) and sample.dtype == np.float64
    for feature, column in enumerate(columns[position] for position in positions):
        if column.keys is not None and feature not in codes:
            codes[feature] = cells_of(varied(feature), feature).to_numpy(np.float64, na_value=np.nan)
        elif types.is_float_dtype(column.dtype) and not is_float64:
            features_by_dtype.setdefault(getattr(column.dtype, "numpy_dtype", column.dtype), []).append(
                feature
            )
    precisions = [*features_by_dtype.items(), (reader.precision, range(len(positions)))]
    rounded = tuple(
        (kind, np.array(features)) for kind, features in precisions if np.dtype(kind).itemsize < 8
    )
    lookups = {feature: (cells(feature), numbers) for feature, numbers in codes.items()}
    return TreeModel(ensemble, Features(positions, lookups, rounded, reader.missing))


def _evaluate(network: nn.Module, rows: Floats) -> Floats:
    return np.asarray(network(torch.from_numpy(rows)).view(len(rows), -1))


def _with_base_score(trees: TreeModel, rows: Floats, expected: Floats) -> tuple[TreeModel, Floats]:
    """Infers the base score from the `expected` outputs. Returns the trees and their sums on `rows`."""
    sums = predict(trees.ensemble, trees.features(rows))
    if sums.shape != expected.shape:
        raise UnreadableError(f"they have {sums.shape[1]} outputs, and the model {expected.shape[1]}")
    base = np.median(expected - sums, axis=0)
    # This checks the conversion. Each game checks the trees again, to its own stricter tolerance.
    if not reproduces(torch.from_numpy(sums + base), torch.from_numpy(expected), SHARE_IN_WIDE_GAMES):
        gap, spread = np.abs(sums + base - expected).max(), np.ptp(expected)
        raise UnreadableError(
            f"they miss the model's own predictions by up to {gap:.2g}, in a range of {spread:.2g}"
        )
    return replace(trees, ensemble=replace(trees.ensemble, base=base)), sums + base


def _response(blackbox: BlackBox, reader: Reader, sums: Floats, expected: Floats) -> Response | None:
    """Returns the inverse link that maps the sums [N, K] to the `expected` outputs, if there is one."""
    if sums.shape[1] == 1 and blackbox.link.returns == "probabilities":
        expected = expected[:, -1:]
    for name in get_args(ResponseName):
        response = Response(name, reader.scale)
        if reproduces(response(torch.from_numpy(sums)), torch.from_numpy(expected), SHARE_IN_WIDE_GAMES):
            return response
    return None
