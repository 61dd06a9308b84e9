"""Checks that BONES gets from a model what the user gets from it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from bones.models.user_models.modules import Predictor
from bones.models.user_models.probe import probe_outputs, rounding_of
from bones.support.errors import BonesError


@dataclass(frozen=True)
class OwnCall:
    """A `call` of the model as the user would make it, on what a game has as these `rows` [n, columns].

    `if_different` explains why BONES may get another answer.
    """

    call: Callable[[Tensor], Tensor]
    rows: Tensor
    if_different: str = (
        "So it depends on something besides a row's cells, such as the index, or x and background hold a "
        "column in different types, or it tells apart equal cells of a column, such as 1, 1.0 and True."
    )


@torch.no_grad()
def faithful_predictor(choices: Sequence[Predictor], own_calls: Sequence[OwnCall], rows: Tensor) -> Predictor:
    """The first of the `choices` that takes the `rows`, and gives the answer of each of the `own_calls`.

    A call that fails has no answer to compare: the user may rely on BONES to put the rows in another form.
    """
    answers = [(own, answer) for own in own_calls if (answer := _answer(own.call, own.rows)) is not None]
    working, misses = [], []
    for choice in choices:
        if _answer(choice.module, rows) is None:
            continue
        gaps = [(_gap(_answer(choice.module, own.rows), answer), own.if_different) for own, answer in answers]
        if not any(gap for gap, _ in gaps):
            return choice
        working.append(choice)
        misses.append(max(gaps))
    # The probe names the cause if the model always fails, returns NaN or varies from call to call.
    probe_outputs(working[0] if working else choices[0], rows)
    gap, cause = misses[0] if misses else (0, "")
    raise BonesError(
        f"On your own rows, the model's answers differ by up to {gap:.3g} once BONES has taken the rows "
        f"apart and put them together again. {cause}"
    )


@torch.no_grad()
def require_one_order(chosen: Predictor, others: Mapping[str, Predictor], rows: Tensor) -> None:
    """Refuses a model that answers otherwise, and without an error, to another table's order of columns."""
    for order, other in others.items():
        answer = _answer(other.module, rows)
        if answer is not None and _gap(_answer(chosen.module, rows), answer):
            raise BonesError(
                f"{order}. The model's answers depend on the order, and it does not say which one it was "
                "fitted on. Give all tables their columns in that order."
            )


def _answer(call: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor | None:
    with suppress(Exception):
        return call(rows.clone()).double().reshape(len(rows), -1)
    return None


def _gap(found: Tensor | None, own: Tensor) -> float:
    """The largest difference, or 0 if rounding to float32 can explain it."""
    if found is None or found.shape != own.shape or not torch.equal(found.isfinite(), own.isfinite()):
        return torch.inf
    found, own = found.nan_to_num(0, 0, 0), own.nan_to_num(0, 0, 0)
    gap = float((found - own).abs().max())
    # The model may round the same cells to float32 in one form of the rows, and not in the other.
    rounding = max(rounding_of(own), rounding_of(found)) * own.abs().max()
    spread = own.max() - own.min() if len(own) > 1 else own.abs().max() / 10
    return gap if gap > rounding + 1e-4 * spread else 0
