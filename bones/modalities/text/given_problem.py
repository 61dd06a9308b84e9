"""The steps that library calls on texts and on images share, once the instances are tensors."""

from typing import Any

import torch
from torch import Tensor

from bones.games.enumeration import enumerated_rows
from bones.games.index import Index
from bones.games.players import Players
from bones.modalities.table.targets import chosen_output, target_indices
from bones.modalities.table.user_models.outputs import ModelOutputs
from bones.modalities.text.targets import with_whole_labels
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.models.output import Output
from bones.problem.call import ModelInputs
from bones.problem.in_memory import InMemoryPlan
from bones.problem.plan import ProblemSpec
from bones.problem.settings import GameSettings, ReferenceSettings, index_settings
from bones.support.console import say
from bones.support.runtime import choose_device

_MOST_EXACT_PLAYERS, _REFERENCE_BUDGET = 12, 2048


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
    targets = target_indices(with_whole_labels(inputs.target, outputs.names), len(x), outputs)
    outputs.require_output(output)
    say(f"  {outputs.describe(output)}")

    split = Split(x, torch.zeros(len(x), dtype=torch.long) if targets is None else targets)
    classes, nothing = outputs.names or tuple(map(str, range(outputs.count))), Split(x[:0], split.labels[:0])
    game: dict[str, Any] = {"output": output.name, "target": "predicted" if targets is None else "label"}
    limit = None if inputs.reference == "exact" else enumerated_rows(len(x), _MOST_EXACT_PLAYERS)
    return ProblemSpec(
        plan.dataset_type(
            nothing, split, players, sizes, classes=classes, regression=outputs.returns == "values"
        ),
        BlackBox(outputs.module, link=outputs.link()),
        split,
        background,
        GameSettings(removal, **game, **index_settings(Index.of(inputs.index, inputs.order))),
        ReferenceSettings(inputs.reference, limit, max(_REFERENCE_BUDGET, 8 * len(players))),
        inputs.problem_seed,
        choose_device(inputs.device),
        use_cache=False,
        output=inputs.output if isinstance(inputs.output, Output) else None,
        removal=None if isinstance(inputs.removal, str) else inputs.removal,
        plan_type=plan,
    )
