"""The problem that a call's model and rows make."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from bones.games.players import Players
from bones.modalities.table.columns import decoded_frame
from bones.modalities.table.players import table_players
from bones.modalities.table.reader.limits import require_within
from bones.modalities.table.user_models.containers import CHECKED_ROWS, Container
from bones.modalities.table.user_models.conversion import with_trees
from bones.modalities.table.user_models.in_memory import UserRows, user_rows
from bones.modalities.table.user_models.outputs import Meaning, meaning_of
from bones.modalities.table.user_models.predict_functions import UNUSABLE, method_of
from bones.modalities.table.user_models.predictors import predictor_of
from bones.modalities.table.user_models.raw_scores import with_scores
from bones.modalities.table.user_models.targets import chosen_targets
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.problem.call import LibraryCall, ModelInputs, PreparedCall, ResultLabels, reference_settings
from bones.problem.settings import ColumnGroups, GameSettings
from bones.problem.spec import ProblemSpec
from bones.support.console import say
from bones.support.errors import BonesError, as_list, reworded
from bones.support.runtime import choose_device

_OUTPUTS = {"probabilities": "probability", "logits": "logit", "values": "value"}
_CHECKED_GAPS = 16


def _prepare(inputs: ModelInputs) -> PreparedCall:
    user = user_rows(inputs.x, inputs.background, inputs.train)
    dataset, x, groups = user.dataset, user.dataset.validation.x, _named_groups(inputs.groups, user)
    players = table_players(dataset.columns, groups)
    require_within("columns", len(players), "The data", "Join them into fewer players with groups=.")

    rows = torch.cat([_checked_rows(x), _checked_rows(user.background)])
    regression = None if inputs.output in ("auto", "margin") else False
    with reworded(UNUSABLE):
        predictor = predictor_of(inputs.model, dataset.column_types, inputs.takes, rows, user)
        meaning = meaning_of(method_of(inputs.model), predictor, rows, inputs.returns, regression)
    output, targets = _output(inputs.output, meaning), chosen_targets(inputs.target, len(x), meaning)
    meaning.require_output(output)
    say(f"  {meaning.describe(output)}")

    blackbox = BlackBox(meaning.probe.predictor.module, link=meaning.link())
    blackbox = with_scores(blackbox, predictor, rows) if output == "logit" else blackbox
    every_row = torch.cat([x, user.background, dataset.train.x])
    spec = ProblemSpec(
        replace(dataset, regression=meaning.probe.returns == "values"),
        with_trees(blackbox, predictor.estimator, dataset.column_types, every_row),
        Split(x, torch.zeros(len(x), dtype=torch.long) if targets is None else targets),
        user.background,
        GameSettings(output=output, target="predicted" if targets is None else "label", groups=groups),
        reference_settings(inputs.reference, len(players)),
        inputs.problem_seed,
        choose_device(inputs.device),
        use_cache=False,
    )
    data = _cells_of_x(user, players)
    return PreparedCall(spec, ResultLabels(data.index, data, meaning.names, user.in_shape_of_x))


def _output(asked: str, meaning: Meaning) -> Any:
    if asked == "auto":
        return _OUTPUTS[meaning.probe.returns]
    if meaning.probe.returns == "values" and asked != "margin":
        raise BonesError(f"output={asked!r} is for classifiers, and this model returns plain values.")
    return asked


def _checked_rows(rows: torch.Tensor) -> torch.Tensor:
    """The first rows, and a few later ones with missing cells, on which a model may act otherwise."""
    first, later = rows[:CHECKED_ROWS], rows[CHECKED_ROWS:]
    return torch.cat([first, later[later.isnan().any(1).nonzero()[:_CHECKED_GAPS, 0]]])


def _cells_of_x(user: UserRows, players: Players) -> pd.DataFrame:
    """A group may be named after one of its columns, whose cells must not pass for the whole group's."""
    data = decoded_frame(user.dataset.column_types, user.dataset.validation.x.numpy())
    sizes = dict(zip(players.names, players.owners().bincount().tolist(), strict=True))
    data = data.rename(columns=lambda name: f"{name} (column)" if sizes.get(name, 1) > 1 else name)
    return data if user.index is None else data.set_axis(user.index)


def _named_groups(groups: ColumnGroups | None, user: UserRows) -> Mapping[Any, Any] | None:
    """An array's cells may be given by their places."""
    if not groups or user.container.labels:
        return groups
    names: dict[Any, str] = dict(zip(user.container.places.tolist(), user.dataset.columns, strict=True))
    named: dict[Any, list[int | str]] = {}
    for group, members in groups.items():
        with reworded(
            f"The group {str(group)!r} does not fit rows of shape {list(user.container.shape[1:])}"
        ):
            found = _members(members, user.container)
        # A column that a sparse matrix never uses is in no table, and so in no group.
        kept = [names.get(each, each) for each in found if isinstance(each, str) or each in names]
        named |= {group: kept} if kept or not found else {}
    return named


def _members(members: Any, held: Container) -> list[int | str]:
    """A list holds names, places in the flattened row, or indices. Anything else is one numpy index."""
    cells = np.arange(np.prod(held.shape[1:])).reshape(held.shape[1:])
    is_mask = isinstance(members, np.ndarray) and members.dtype == bool
    if is_mask or isinstance(members, slice) or (isinstance(members, tuple) and cells.ndim > 1):
        return np.ravel(cells[members]).tolist()
    found: list[int | str] = []
    for each in as_list(members):
        if isinstance(each, str):
            found.append(each)
        else:
            found += (
                [int(cells.flat[each])] if isinstance(each, int | np.integer) else _members(tuple(each), held)
            )
    return found


CALL = LibraryCall(ModelInputs, _prepare)
