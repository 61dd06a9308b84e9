"""The steps that library calls on texts and on images share, once the instances are tensors."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from bones.games.enumeration import enumerated_rows
from bones.games.index import Index
from bones.games.players import Players
from bones.modalities.common.targets import has_index, with_whole_labels
from bones.modalities.table.targets import chosen_output, means_regression, target_indices
from bones.modalities.table.user_models.outputs import ModelOutputs, interpret_outputs
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.problem.call import ModelInputs
from bones.problem.in_memory import InMemoryPlan
from bones.problem.plan import ProblemSpec
from bones.problem.settings import GameSettings, ReferenceSettings, index_settings
from bones.support.console import say
from bones.support.errors import BonesError, as_list

_MOST_EXACT_PLAYERS, _REFERENCE_BUDGET = 12, 2048


def given_outputs(
    inputs: ModelInputs, function: PredictFunction, network: nn.Module, trial: Tensor
) -> ModelOutputs:
    """Interprets the model's outputs on a few `trial` instances. The result must not depend on which."""
    regression = means_regression(inputs.output)
    outputs = interpret_outputs(function, network, trial, inputs.returns, regression)
    if outputs.is_guess and regression is False and outputs.sample.shape[1] == 1:
        raise BonesError(
            f"The one output of {function.name} may be a probability or a logit. Say which, with "
            "returns='probabilities' or 'logits', or leave out output= to explain it as it is."
        )
    if len(labels := as_list(function.classes)) == 1 < outputs.count:  # One score counts as two classes.
        return replace(outputs, function=replace(function, classes=[f"not {labels[0]}", labels[0]]))
    return outputs


def given_problem(
    inputs: ModelInputs,
    plan: type[InMemoryPlan],
    outputs: ModelOutputs,
    x: Tensor,
    background: Tensor,
    players: Players,
    removal: str,
    sizes: tuple[int, ...] = (),
) -> ProblemSpec:
    """Returns the problem of explaining `x` [n, ...], under `removal` unless the user has a rule."""
    output = chosen_output(inputs.output, outputs)
    target = with_whole_labels(inputs.target, outputs.names)
    if outputs.names and outputs.sample.shape[1] < outputs.count and has_index(target, outputs.names):
        raise BonesError(
            f"The model has one score, so the index in target is ambiguous. Use target={outputs.names[1]!r}, "
            f"which is the default, or {outputs.names[0]!r}."
        )
    targets = target_indices(target, len(x), outputs)
    outputs.require_output(output)
    say(f"  {outputs.describe(output)}")

    split = Split(x, torch.zeros(len(x), dtype=torch.long) if targets is None else targets)
    classes, nothing = outputs.names or tuple(map(str, range(outputs.count))), Split(x[:0], split.labels[:0])
    game: dict[str, Any] = {"output": output.name, "target": "predicted" if targets is None else "label"}
    limit = None if inputs.reference == "exact" else enumerated_rows(len(x), _MOST_EXACT_PLAYERS)
    return inputs.problem_spec(
        plan.dataset_type(
            nothing, split, players, sizes, classes=classes, regression=outputs.returns == "values"
        ),
        BlackBox(outputs.module, link=outputs.link()),
        instances=split,
        background=background,
        game=GameSettings(removal, **game, **index_settings(Index.of(inputs.index, inputs.order))),
        reference=ReferenceSettings(inputs.reference, limit, max(_REFERENCE_BUDGET, 8 * len(players))),
        plan_type=plan,
    )
