"""The contents of a fitted explainer's file."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from bones.games.marginal.evaluators import is_shortcut
from bones.library.auto import Choice
from bones.library.saving.answers import accepts, recorded_answers, require_unchanged_model
from bones.library.saving.explainers import stored_explainer
from bones.models.output import Output
from bones.problem.call import ModelInputs, PreparedCall
from bones.problem.problem import Problem
from bones.problem.removal import Removal
from bones.support.errors import BonesError

# The modality stores the rows and the groups, and the others are arguments of `load`.
_NOT_OPTIONS = (
    *("model", "x", "background", "background_weights", "train", "groups", "device", "reference"),
    *("grid", "segments", "preprocess"),  # These are for images, whose explainers are not saved.
)


@dataclass(frozen=True)
class Fit:
    """The arguments from which a `FittedExplainer` was built."""

    inputs: ModelInputs | None
    call: PreparedCall
    problem: Problem
    choice: Choice
    seed: int
    background_errors: bool


def stored_fit(fit: Fit) -> dict[str, Any]:
    """Returns the file's contents. `own` maps an argument that was a user's object to its class's name."""
    inputs, call, problem, choice = fit.inputs, fit.call, fit.problem, fit.choice
    assert inputs is not None and call.stored is not None
    explainer = stored_explainer(choice.explainer)
    options = {each.name: getattr(inputs, each.name) for each in fields(inputs)}
    options = {name: value for name, value in options.items() if name not in _NOT_OPTIONS}
    if isinstance(inputs.output, Output) and inputs.output.is_built_in:
        options["output"] = inputs.output.name
    own = {name: type(each).__name__ for name, each in options.items() if isinstance(each, Output | Removal)}
    own |= {"explainer": explainer["class"]} if explainer["settings"] is None else {}
    fitted_again = [own[name] for name in ("removal", "explainer") if name in own]
    if inputs.train is not None and ("removal" in own or (fitted_again and not explainer["state"])):
        raise BonesError(
            f"Loading would fit {fitted_again[0]} again, and the file holds no training rows. Leave out "
            "train, and pass the rows to its constructor. An Explainer can also define "
            "trained_state and restore_state."
        )
    require_unchanged_model(problem)
    rows = call.stored(partial(accepts, problem))
    return {
        "modality": problem.plan.source.modality,
        "rows": rows,
        "options": {name: value for name, value in options.items() if name not in own},
        "own": own,
        "explainer": explainer,
        "choice": {
            "name": choice.name,
            "budget": choice.budget,
            "settings": dict(choice.settings),
            "reason": choice.reason,
            "exact_limit": choice.exact_limit,
            "asked_budget": choice.asked_budget,
        },
        "has_shortcut": is_shortcut(problem.game),
        "seed": fit.seed,
        "background_errors": fit.background_errors,
        "answers": recorded_answers(problem, rows["x"], call.labels.classes),
    }
