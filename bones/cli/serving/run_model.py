"""A run's model: the trained explainer with the black box, the background and the settings of its job."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import Tensor

from bones.cli.config.components import build, build_explainer, build_recipe, targets_in
from bones.cli.serving.user_files import as_if_elsewhere, require_small, with_paths, without_paths
from bones.experiment.binding import BoundExplainer
from bones.explainers.base import Estimate, Explainer
from bones.explainers.batches import explain_in_batches
from bones.explainers.method import Method
from bones.library.auto import Choice
from bones.library.fitted import GLOBAL_STATE, FittedExplainer
from bones.library.results import Explanation
from bones.library.saving.answers import recorded_answers, require_same_answers
from bones.library.saving.archive import read_archive, write_archive
from bones.models.user_models.recipes import FileModel, OwnModel, PythonModel
from bones.models.user_models.user_code import user_modules
from bones.models.weights import local_file
from bones.problem.plan import ProblemSpec
from bones.problem.problem import Problem
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.support.console import quietly, say
from bones.support.errors import BonesError, describe, exit_as_error, first_few
from bones.support.files import temporary_space
from bones.support.runtime import seeded_torch, stream
from bones.support.versions import is_of_user_source
from bones.tracking.serving.environment import CODE
from bones.tracking.serving.folder import DATA, model_files, signature_of
from bones.tracking.serving.predictor import Predictor, serving_module
from bones.tracking.store.archive import write_files

_FILE, _KIND = "run.bones", "run's model"
_OWN_SECTIONS = ("blackbox", "output", "explainer")
_CHECKED_ROWS, _OWN_ROWS = 32, 4
_SHARE_OF_VALUES = 1e-3  # The run may have used a GPU, or another shortcut.


def run_model_files(
    config: Mapping[str, Any],
    problem: Problem,
    method: Method,
    estimate: Estimate,
    recipe: Any,
    weights: Mapping[str, Tensor] | None,
) -> dict[str, bytes]:
    """Returns the files of the job's model, after checking that a loaded copy gives the run's `estimate`.

    `recipe` is the configuration's black box, and `weights` are the suite's frozen ones for it. A
    `BonesError` says why there can be no model.
    """
    modality, source = serving_module(problem.plan.source.modality), problem.plan.source
    if not (state := method.explainer.trained_state()):
        raise BonesError(
            f"{type(method.explainer).__name__} does not define trained_state and restore_state."
        )
    if problem.plan.spec.removal is not None:
        raise BonesError("Your removal rule may depend on the training rows, which a model does not hold.")
    if weights is None and not isinstance(recipe, OwnModel):
        if not (hasattr(recipe, "trained") and hasattr(recipe, "restored")):
            raise BonesError(f"{type(recipe).__name__} does not define trained and restored.")
        weights = recipe.trained(source, problem.seed)
        require_small("The black box", sum(each.nbytes for each in weights.values()))
    data: dict[str, bytes] = {}
    sections = _sections(config, recipe, data)
    stored = modality.stored_problem(problem, config["game"]["target"] == "label")
    contents = sections | {
        "modality": source.modality,
        "problem": stored,
        "weights": weights and dict(weights),
        "state": state,
        "choice": {"name": method.name, "budget": method.budget},
        "seed": config["seed"],
        "answers": recorded_answers(problem, stored["x"], source.classes),
    }
    if is_of_user_source(method.version):
        contents["own_values"] = _own_values(method.explainer, problem, stored["x"], method.budget)
    modules = targets_in(sections)
    if isinstance(recipe, FileModel) and problem.blackbox.code:
        modules += user_modules(recipe.loaded())
    required, optional = modality.input_names(stored)
    with temporary_space(), TemporaryDirectory() as name:
        write_archive(path := Path(name) / _FILE, _KIND, contents)
        signature = signature_of(required, problem.plan.term_names, optional)
        files = model_files(data | {_FILE: path.read_bytes()}, signature, modules)
        write_files(folder := Path(name) / "model", files)
        rows = modality.instances(problem, stored)[:_CHECKED_ROWS]
        try:
            with as_if_elsewhere(folder), exit_as_error():
                found = load_run_model(folder / DATA).explain(rows, None)
        except Exception as error:
            cause = describe(error).replace(f"{folder}/", "")
            raise BonesError(f"A copy of it fails away from this folder: {cause}") from error
    _require_same_values(found, estimate)
    if copied := [Path(name).name for name in (*data, *files) if name in data or name.startswith(f"{CODE}/")]:
        say(f"  The run's MLflow model holds your {first_few(copied, 10)}. tracking.model=false logs none.")
    return files


def load_run_model(folder: Path) -> Predictor:
    """Loads the data `folder` of a run's model on the CPU. It needs neither the cache nor the dataset."""
    _, contents = read_archive(folder / _FILE)
    modality, stored = serving_module(contents["modality"]), contents["problem"]
    blackbox, output, explainer = with_paths([contents[key] for key in _OWN_SECTIONS], folder)
    with GLOBAL_STATE, quietly():
        dataset, recipe = modality.restored_dataset(stored), build_recipe(blackbox)
        if contents["weights"] is not None:
            recipe = recipe.restored(contents["weights"], dataset)
        game = GameSettings(**contents["game"], output=output)
        spec = ProblemSpec(dataset, recipe, game=game, reference=ReferenceSettings("none"), use_cache=False)
        if isinstance(output, Mapping):
            spec = replace(spec, output=build("game.output", output))
        call = modality.restored_call(stored, spec)
        problem = call.build(call.spec)
        refusal = "The black box is not the one that the run explained. Its code or a library must differ."
        require_same_answers(problem, dataset.classes, contents["answers"], refusal)
        choice = Choice(explainer=build_explainer(explainer), **contents["choice"])
        fitted = FittedExplainer(None, call, problem, choice, contents["seed"], state=contents["state"])
        fitted._warm_up()
        if (expected := contents.get("own_values")) is not None:
            gaps = (_own_values(choice.explainer, problem, stored["x"], choice.budget) - expected).abs()
            if (gaps > _SHARE_OF_VALUES * expected.abs().nansum(1).mean()).any():
                raise BonesError("Your explainer does not give the values that it gave in the run.")
    return Predictor(fitted)


def _own_values(explainer: Explainer, problem: Problem, x: Tensor, budget: int | str) -> Tensor:
    """Returns a user's explainer's values on the first rows of `x`, with NaN for those that were sampled."""
    task = BoundExplainer.of(explainer, problem.plan, problem, budget, seed=0).task
    x, rng = x[:_OWN_ROWS].to(task.device), stream(0, "own values")
    with seeded_torch(rng):
        found, _ = explain_in_batches(explainer, task, x, x.new_zeros(len(x)).long(), rng, len(x))
    if found.fell_back is None:
        return found.values
    return found.values.masked_fill(found.fell_back[:, None], np.nan)


def _sections(config: Mapping[str, Any], recipe: object, files: dict[str, bytes]) -> dict[str, Any]:
    """Returns the settings that loading needs, and adds the files that they name to `files`."""
    blackbox, game = dict(config["blackbox"]), config["game"]
    if isinstance(recipe, PythonModel) and recipe.path is not None:  # It may name the folder of the weights.
        blackbox["path"] = str(local_file(recipe.path))
    # Classes and groups quote the data, so they are never paths.
    classes = {"classes": blackbox.pop("classes")} if isinstance(recipe, OwnModel) and recipe.classes else {}
    portable = partial(without_paths, files=files, copies_any=config["tracking"]["model"] == "with_files")
    return {
        "blackbox": portable(blackbox, "blackbox") | classes,
        "explainer": portable(config["explainer"], "explainer"),
        "output": portable(game["output"], "game.output"),
        "game": {
            key: game[key]
            for key in ("removal", "conditional", "background", "groups", "target_class", "index", "order")
        },
    }


def _require_same_values(found: Explanation, estimate: Estimate) -> None:
    """Rows that fell back to sampling are left out, since rounding can change when it stops."""
    values, expected = found.values.to_numpy(), estimate.values[:_CHECKED_ROWS].numpy()
    gaps = np.abs(values - expected).max(1)
    if found.fell_back is not None and estimate.fell_back is not None:
        gaps = gaps[~(found.fell_back | estimate.fell_back[:_CHECKED_ROWS].numpy())]
    if not (
        gaps <= _SHARE_OF_VALUES * np.abs(expected).sum(1).mean() + 1e-6 * np.abs(found.full).max()
    ).all():
        raise BonesError(f"A copy of it misses the run's values by up to {gaps.max():.2g}.")
