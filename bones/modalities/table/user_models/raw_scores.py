"""Finds a classifier's raw scores, which keep the digits that probabilities lose near 0 and 1."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from bones.modalities.table.user_models.estimators import final_estimator, through_steps
from bones.models.blackbox import BlackBox
from bones.models.networks.link import Link
from bones.models.networks.numpy_module import NumpyModule
from bones.models.output import PROBABILITY
from bones.models.trees.readers.choice import reader_of
from bones.models.user_models.modules import BeforeLastActivation, Estimator
from bones.models.user_models.probe import rounding_of, with_mixtures

_RELATIVE_TOLERANCE = 1e-3


@torch.no_grad()
def with_scores(blackbox: BlackBox, estimator: Estimator | None, rows: Tensor) -> BlackBox:
    """Returns the black box with `scores`, if any reproduce its probabilities on `rows` [n, columns].

    Not every decision function does: an `SVC` calibrates its probabilities separately.
    """
    if blackbox.link.returns != "probabilities" or not (
        candidates := _candidates(blackbox.network, estimator)
    ):
        return blackbox
    rows = with_mixtures(rows, "scores")
    expected = blackbox.model(PROBABILITY)(rows).double()
    rounding = rounding_of(blackbox.network(rows[:16]).double())
    allowed = _RELATIVE_TOLERANCE * torch.minimum(expected, 1 - expected) + rounding
    for network in candidates:
        with suppress(Exception):  # The model may lack the method, or fail in it.
            scores = BlackBox(network, link=link_of_scores(blackbox.link, network(rows[:1]).numel()))
            found = scores.model(PROBABILITY)(rows)
            is_finite = network(rows).isfinite().all()
            if found.shape == expected.shape and is_finite and ((found - expected).abs() <= allowed).all():
                return replace(blackbox, scores=scores)
    return blackbox


def link_of_scores(link: Link, width: int) -> Link:
    """Returns the link of `width` raw scores, given the `link` of their probabilities."""
    returns: Any = "log_odds" if link.separate else "logits" if width == 1 else "log_probabilities"
    return replace(link, returns=returns, single=width == 1)


def _candidates(network: nn.Module, estimator: Estimator | None) -> list[nn.Module]:
    if estimator is not None:
        return [_on_rows(method, estimator) for method in _methods(estimator.model)]
    return [] if isinstance(network, NumpyModule) else [BeforeLastActivation(network)]


def _on_rows(method: Callable[[Any], Any], estimator: Estimator) -> nn.Module:
    return NumpyModule(lambda rows: method(estimator.convert(rows)))


def _methods(model: Any) -> Iterator[Callable[[Any], Any]]:
    steps, final = final_estimator(model)
    if (reader := reader_of(final)) and (raw_score := reader.raw_score()):
        yield through_steps(steps, raw_score)
    if hasattr(final, "out_activation_"):
        yield through_steps(steps, _last_layer(final))
    names = ["decision_function", "predict_joint_log_proba"]
    # In these libraries it is only the logarithm of the probabilities, and no more precise.
    if not type(final).__module__.startswith(("sklearn.", "catboost.")):
        names.append("predict_log_proba")
    yield from (getattr(model, name) for name in names if hasattr(model, name))


def _last_layer(perceptron: Any) -> Callable[[Any], Any]:
    """Returns the logits of scikit-learn's `MLPClassifier`, which pads a single unit to two columns."""
    linear = copy.copy(perceptron)
    linear.out_activation_ = "identity"
    return lambda rows: linear.predict_proba(rows)[:, -linear.n_outputs_ :]
