"""Builds the problem of `explain` and `compare` from a tabular model and rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bones.games.index import Index
from bones.modalities.table.background_weights import weighted, with_summary_unpacked
from bones.modalities.table.later_rows import TableReader, feature_values, shown_names
from bones.modalities.table.plan import table_players
from bones.modalities.table.reader.source import require_within
from bones.modalities.table.saving import default_sample, stored_inputs
from bones.modalities.table.targets import chosen_output, means_regression, target_indices
from bones.modalities.table.user_models.adapter import ProbedModel, probe_model, probe_rows
from bones.modalities.table.user_models.containers import CHECKED_ROWS, Container
from bones.modalities.table.user_models.in_memory import UserRows, checked_container, user_rows
from bones.modalities.table.user_models.known_categories import with_known_categories
from bones.modalities.table.user_models.outputs import ModelOutputs
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.problem.call import LibraryCall, ModelInputs, PreparedCall, ResultLabels, reference_settings
from bones.problem.settings import ColumnGroups, GameSettings, index_settings
from bones.support.console import say
from bones.support.errors import BonesError, as_list, not_known, reworded

_DRAWS, _KEPT_ROWS = 100, 100


def _prepare(inputs: ModelInputs) -> PreparedCall:
    inputs = with_summary_unpacked(inputs)
    removal = _removal_settings(inputs)
    given = inputs.background if inputs.x is None else inputs.x
    if inputs.x is None:  # The background stands in for x, but an error must name it.
        checked_container("background", given)
    # A saved explainer's rows are encoded already.
    user = given if isinstance(given, UserRows) else user_rows(given, inputs.background, inputs.train)
    user, weights = weighted(user, inputs)
    if removal:  # The fit takes all training rows, so a saved file need not hold them as its background.
        user = replace(
            user, background=user.background[:: math.ceil(len(user.background) / _KEPT_ROWS)].clone()
        )
    rare = user.background[:0]
    if inputs.x is None and inputs.removal in (None, "marginal"):
        user, rare = with_known_categories(user, inputs.model)
    dataset, x, groups = user.dataset, user.dataset.validation.x, _named_groups(inputs.groups, user)
    if inputs.x is None:
        x = default_sample(user.background)
    players = table_players(dataset.columns, groups)
    require_within("columns", len(players), "The data", "Join them into fewer players with groups=.")
    (chosen := Index.of(inputs.index, inputs.order)).require_few_terms(len(players))

    rows = probe_rows([x, user.background], CHECKED_ROWS)
    takes, returns, regression = inputs.takes, inputs.returns, means_regression(inputs.output)
    outputs, estimator = probe_model(inputs.model, dataset, rows, takes, returns, regression, user)
    if len(rare) and _takes(outputs, rare):
        x = torch.cat([x, rare])
        dataset = replace(dataset, validation=Split(x, torch.zeros(len(x), dtype=torch.long)))
    output, targets = chosen_output(inputs.output, outputs), target_indices(inputs.target, len(x), outputs)
    outputs.require_output(output)
    say(f"  {outputs.describe(output)}")

    dataset = replace(dataset, regression=outputs.returns == "values")
    model = ProbedModel(BlackBox(outputs.module, link=outputs.link()), estimator, dataset)
    game: dict[str, Any] = {"output": output.name, "target": "predicted" if targets is None else "label"}
    spec = inputs.problem_spec(
        dataset,
        model.for_game(x, user.background, output),
        instances=Split(x, torch.zeros(len(x), dtype=torch.long) if targets is None else targets),
        background=user.background,
        game=GameSettings(**game, **removal, **index_settings(chosen), groups=groups),
        reference=reference_settings(inputs.reference, len(players), chosen),
        background_weights=weights,
    )
    index = None if inputs.x is None else user.index
    data = feature_values(dataset.column_types, x.numpy(), shown_names(dataset.column_types, players), index)
    labels = ResultLabels(index, data, outputs.names, user.in_shape_of_x)
    reader = partial(TableReader, inputs, user, outputs, model)
    return PreparedCall(spec, labels, reader=reader, stored=partial(stored_inputs, user, outputs, spec))


def _removal_settings(inputs: ModelInputs) -> dict[str, Any]:
    if not isinstance(inputs.removal, str) or inputs.removal == "marginal":
        return {}
    if inputs.removal != "conditional":
        advice = "Any other rule must be an instance of a bones.Removal."
        raise BonesError(f"{not_known('removal', inputs.removal, ['marginal', 'conditional'])} {advice}")
    inputs.refuse(["background_weights"], "conditional removal, which fits a distribution to plain rows")
    return {
        "removal": "conditional",
        "conditional": inputs.conditional or "auto",
        "background": inputs.draws or _DRAWS,
    }


def _takes(outputs: ModelOutputs, rows: Tensor) -> bool:
    try:
        return bool(outputs.module(rows).isfinite().all())
    except BonesError:
        return False


def _named_groups(groups: ColumnGroups | None, user: UserRows) -> Mapping[Any, Any] | None:
    """Replaces positions in an array's rows with column names."""
    if not groups or user.container.labels:
        return groups
    names: dict[Any, str] = dict(zip(user.container.positions.tolist(), user.dataset.columns, strict=True))
    named: dict[Any, list[int | str]] = {}
    shape = list(user.container.shape[1:])
    for group, members in groups.items():
        with reworded(f"The group {str(group)!r} does not fit rows of shape {shape}"):
            found = _members(members, user.container)
        # The empty columns that were dropped from a sparse matrix belong to no group.
        kept = [names.get(each, each) for each in found if isinstance(each, str) or each in names]
        named |= {group: kept} if kept or not found else {}
    return named


def _members(members: Any, container: Container) -> list[int | str]:
    """Resolves a group: a list of names, flat positions or index tuples, or else one NumPy index."""
    cells = np.arange(np.prod(container.shape[1:])).reshape(container.shape[1:])
    is_mask = isinstance(members, np.ndarray) and members.dtype == bool
    if is_mask or isinstance(members, slice) or (isinstance(members, tuple) and cells.ndim > 1):
        return np.ravel(cells[members]).tolist()
    found: list[int | str] = []
    for each in as_list(members):
        if isinstance(each, str):
            found.append(each)
        elif isinstance(each, int | np.integer):
            found.append(int(cells.flat[each]))
        else:
            found += _members(tuple(each), container)
    return found


CALL = LibraryCall(ModelInputs, _prepare)
