"""Rebuilds a problem from its frozen tensors and its dataset. Nothing is trained or drawn."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bones.modalities.image.blackboxes.pretrained import Pretrained, WithFrozenHead
from bones.modalities.table.dataset import BuiltInTable
from bones.models.dataset import Split
from bones.problem.plan import ProblemSpec
from bones.problem.problem import Problem, build_problem, without_reference
from bones.problem.settings import ReferenceSettings
from bones.suite.frozen import FrozenProblem
from bones.suite.tracks import Track
from bones.support.errors import BonesError
from bones.support.runtime import stream

MODEL_PREFIX = "model."
_RECOMPUTED_INSTANCES = 2


def frozen_spec(tensors: Mapping[str, Tensor], usual: ProblemSpec, track: Track | None = None) -> ProblemSpec:
    """Returns the `usual` specification with frozen parts instead of trained or drawn ones.

    A table's rows are already shuffled, so its instances and its background are the first of their splits.
    If the `track` allows training, a training row that equals an instance is removed.
    """
    target, spec = tensors["target"], replace(usual, reference=ReferenceSettings("exact"))
    if not isinstance(usual.source, BuiltInTable):
        spec = replace(spec, source=usual.source.load(stream(usual.seed, "split")), instances=len(target))
        if isinstance(usual.blackbox, Pretrained):
            return replace(spec, blackbox=WithFrozenHead(usual.blackbox, model_tensors(tensors)))
        return spec

    def frozen_order(rows: int) -> NDArray[np.int64]:
        if rows != len(tensors["order"]):
            raise BonesError(f"The table has {rows:,} rows, and the suite's had {len(tensors['order']):,}.")
        return tensors["order"].long().numpy()

    dataset = usual.source.shuffled(frozen_order)
    recipe: Any = usual.blackbox
    x, train = dataset.validation.x[: len(target)], dataset.train
    is_kept = ~(x[:, None] == train.x).all(2).any(0) if track and track.allows_training else slice(None)
    return replace(
        spec,
        source=replace(dataset, train=Split(train.x[is_kept], train.labels[is_kept])),
        blackbox=recipe.restored(model_tensors(tensors), dataset),
        # The predicted classes serve as labels, so that rounding cannot flip one.
        instances=Split(x, target),
        game=replace(usual.game, target="label"),
        background=train.x[: usual.game.background] if usual.game.removal != "baseline" else None,
        hides_game=track is not None and track.hides_game,
    )


def model_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the black box's part of a frozen problem's tensors."""
    return {key.removeprefix(MODEL_PREFIX): tensors[key] for key in tensors if key.startswith(MODEL_PREFIX)}


def frozen_problem(frozen: FrozenProblem, spec: ProblemSpec) -> Problem:
    """Returns the problem of a `frozen_spec`, after verifying that this machine reproduces the frozen game.

    Every instance's empty and full coalition is evaluated. The first few exact values are computed and
    cached like any reference.
    """
    problem = without_reference(spec)
    _require_agreement(frozen, "empty", "values of the empty coalition", problem.empty)
    _require_agreement(frozen, "full", "outputs", problem.full)
    sample = build_problem(replace(spec, instances=_first_instances(spec)))
    assert sample.reference is not None
    _require_agreement(frozen, "reference", "exact values", sample.reference)
    shipped = frozen.tensors["reference"].clone()
    return replace(
        problem, id=frozen.id, reference=shipped, reference_l1=0.0, reference_seconds=sample.reference_seconds
    )


def _first_instances(spec: ProblemSpec) -> int | Split[Tensor]:
    if isinstance(spec.instances, Split):
        return Split(spec.instances.x[:_RECOMPUTED_INSTANCES], spec.instances.labels[:_RECOMPUTED_INSTANCES])
    return _RECOMPUTED_INSTANCES


def _require_agreement(frozen: FrozenProblem, name: str, words: str, found: Tensor) -> None:
    scale = max(frozen.tensors[end].abs().max().item() for end in ("empty", "full"))
    shipped = frozen.tensors[name][
        tuple(map(slice, found.shape))
    ]  # The first instances may have fewer players.
    gap = (found - shipped).abs().max().item()
    if not gap <= frozen.tolerance * scale:
        raise BonesError(
            f"The suite's problem {frozen.name} is not the same game here: its {words} differ from the "
            f"shipped ones by {gap:.2g}, which is more than rounding. Its data or a library must differ, "
            "so results on it would not compare. Please report this, with the output of pip freeze."
        )
