"""Tries a model on the data, to learn what it returns and to refuse it if that does not fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from bones.blackboxes.own.perceptrons import as_perceptron
from bones.blackboxes.own.predictors import Predictor
from bones.data.columns import label
from bones.errors import BonesError, describe, require_choice
from bones.networks.mlp import AsColumn
from bones.networks.scores import Scores

RETURNS = ("auto", "probabilities", "logits", "values")


@dataclass(frozen=True)
class Trial:
    """The model's `outputs` [n, K] on some rows, and what they are taken for."""

    predictor: Predictor
    outputs: Tensor
    returns: str

    @property
    def classes(self) -> int:
        width = self.outputs.shape[1]
        return width if self.returns == "values" else max(2, width)

    def network(self, order: list[int] | None = None) -> nn.Module:
        """A plain torch classifier stays as it is, so that the fast paths recognise it."""
        order = None if order == list(range(self.classes)) else order
        plain = self.returns == "values" or (self.returns == "logits" and self.outputs.shape[1] > 1)
        if plain and order is None:
            return (
                self.predictor.module
                if self.outputs.shape[1] > 1
                else nn.Sequential(self.predictor.module, AsColumn())
            )
        return Scores(self.predictor.module, self.returns, self.outputs.shape[1] == 1, order)


@torch.no_grad()
def try_out(predictor: Predictor, rows: Tensor, returns: str, regression: bool | None) -> Trial:
    """`regression` is None where only the model can tell. One number per row is then a plain value."""
    require_choice("blackbox.returns", returns, RETURNS)
    outputs = _outputs(predictor.module, rows)
    _require_finite(outputs, rows)
    again = _outputs(predictor.module, rows[: max(1, len(rows) // 2)])
    if (again - outputs[: len(again)]).abs().max() > 1e-3 * (1e-3 + outputs.abs().max()):
        raise BonesError(
            "The model's output for a row changes from call to call, or with the other rows in the call, so "
            "it defines no game. If it wraps a torch module, put that in evaluation mode."
        )
    single = outputs.shape[1] == 1
    within = bool(outputs.min() >= -1e-6 and outputs.max() <= 1 + 1e-6)
    like_probabilities = within and (single or bool((outputs.sum(1) - 1).abs().max() < 1e-3))
    if returns == "auto":
        is_value = single if regression is None else regression
        returns = predictor.returns or (
            "values" if is_value else "probabilities" if like_probabilities else "logits"
        )
    if returns == "probabilities" and not like_probabilities:
        raise BonesError(
            "The model's outputs are not probabilities: they leave 0 to 1, or do not add up to 1."
        )
    return Trial(replace(predictor, module=as_perceptron(predictor.module, rows, outputs)), outputs, returns)


def _outputs(module: nn.Module, rows: Tensor) -> Tensor:
    try:
        outputs = module(rows.clone())
    except BonesError:
        raise
    except Exception as error:
        shape = list(rows.shape)
        raise BonesError(
            f"The model does not take the data, of shape {shape}: {describe(error)[:500]}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.ndim not in (1, 2) or len(outputs) != len(rows):
        found = (
            f"shape {list(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        )
        raise BonesError(f"For {len(rows)} rows the model returned {found}, not [rows] or [rows, classes].")
    return outputs.reshape(len(rows), -1).double()


def _require_finite(outputs: Tensor, rows: Tensor) -> None:
    bad = ~outputs.isfinite().all(1)
    if bad.any():
        cause = " All of those have missing cells." * bool(rows[bad].flatten(1).isnan().any(1).all())
        raise BonesError(
            f"The model returned NaN or infinity for {int(bad.sum())} of {len(rows)} rows.{cause}"
        )


def class_order(trial: Trial, data: Sequence[str], named: Sequence[Any] | None) -> list[int] | None:
    """The model's column for each of the `data`'s classes. `named` are the user's names for its columns."""
    own = named if named is not None else trial.predictor.classes
    theirs = f" ({', '.join(map(label, own))})" if own is not None else ""
    difference = (
        f"The model has {trial.classes} classes{theirs}, and the data {len(data)} ({', '.join(data[:50])})."
    )
    if trial.classes != len(data) or (own is not None and len(own) != len(data)):
        raise BonesError(difference)
    if own is None:
        return None
    for key in (str, _loosely):
        known, wanted = [key(label(each)) for each in own], list(map(key, data))
        if sorted(known) == sorted(wanted) and len(set(known)) == len(known):
            return [known.index(name) for name in wanted]
    raise BonesError(
        f"{difference} If they are the same, give the data's names in the model's order as blackbox.classes."
    )


def _loosely(name: str) -> str:
    return {"false": "0", "true": "1"}.get(name.strip().casefold(), name.strip().casefold())
