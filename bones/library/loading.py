"""Loads a fitted explainer or an explanation from its file."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields
from typing import Any, overload

from bones.explainers.base import Explainer
from bones.library.auto import Choice
from bones.library.fitted import GLOBAL_STATE, FittedExplainer
from bones.library.preparation import prepared
from bones.library.results import Explanation
from bones.library.saving.answers import require_same_answers
from bones.library.saving.archive import EXPLANATION, FITTED, FilePath, read_archive, reported_as_damage
from bones.library.saving.explainers import rebuilt_explainer, version_of
from bones.models.output import Output
from bones.problem.call import ModelInputs
from bones.problem.removal import Removal
from bones.support.console import quietly, warn
from bones.support.discovery import modality_module
from bones.support.errors import BonesError, reworded
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import choose_device
from bones.support.schema import DeviceName, check_value


@overload
def load(path: FilePath) -> Explanation: ...
@overload
def load(
    path: FilePath,
    model: Any,
    *,
    explainer: Explainer | None = None,
    removal: Removal | None = None,
    output: Output | None = None,
    device: DeviceName = "cpu",
) -> FittedExplainer: ...
def load(
    path: FilePath,
    model: Any = None,
    *,
    explainer: Explainer | None = None,
    removal: Removal | None = None,
    output: Output | None = None,
    device: DeviceName = "cpu",
) -> FittedExplainer | Explanation:
    """Loads what `FittedExplainer.save` or `Explanation.save` wrote. It runs no code from the file.

    Args:
        path: The file.
        model: For a fitted explainer, the model that it was fitted on. It must give the same outputs as then.
        explainer: Your own `Explainer` with the same settings, if the explainer was fitted with one.
        removal: Your own `Removal` with the same settings, if the explainer was fitted with one.
        output: Your own `Output` with the same settings, if the explainer was fitted with one.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The fitted explainer, which is not trained again, or the explanation.

    Raises:
        BonesError: If the file is damaged or needs a newer release, or if the model is another one.

    Examples:
        >>> import bones, tempfile
        >>> model = lambda rows: rows.prod(1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bones.fit(model, [[0, 0]]).save(f"{folder}/product.bones")
        ...     bones.load(f"{folder}/product.bones", model).explain([[3, 2]]).values.to_numpy()
        array([[3., 3.]])
    """
    check_value("device", device, DeviceName)
    kind, contents = read_archive(path)
    passed = {"explainer": explainer, "removal": removal, "output": output}
    own = {name: each for name, each in passed.items() if each is not None}
    if kind == EXPLANATION:
        if model is not None or own:
            raise BonesError(f"{path} holds an Explanation, which needs no model. Use bones.load(path).")
        _require_known(path, contents, Explanation)
        with reported_as_damage(path):
            instances = tuple(
                Explanation(**each | {"instances": ()}) for each in contents.pop("instances", ())
            )
            return Explanation(**contents, instances=instances)
    if kind != FITTED:
        raise BonesError(f"{path} holds a {kind}, which bones.load of this release does not read.")
    if model is None:
        raise BonesError(f"{path} holds a fitted explainer, but not its model. Use bones.load(path, model).")
    with GLOBAL_STATE:
        return _fitted_explainer(path, contents, model, own, device)


def _fitted_explainer(
    path: FilePath, contents: Mapping[str, Any], model: Any, own: dict[str, Any], device: DeviceName
) -> FittedExplainer:
    with reported_as_damage(path):
        _require_own_objects(path, contents["own"], own)
        _require_known(path, contents["options"], ModelInputs)
        if (modality := modality_module(contents["modality"], "saving")) is None:
            raise BonesError(
                f"{path} explains {contents['modality']}s, which needs a newer release of BONES."
            )
        stored, rows = contents["explainer"], modality.restored_inputs(contents["rows"])
        with reworded("The explainer cannot be copied"):
            explainer = deepcopy(own.pop("explainer", None))
        choice = Choice(explainer=explainer or rebuilt_explainer(stored), **contents["choice"])
        options = contents["options"] | rows | own
        inputs = ModelInputs(**options, model=model, reference="none", device=device)

    refusal = f"The model is not the one that {path} was saved with."
    with strict_arithmetic(choose_device(device)):
        try:
            with quietly():  # The lines about the model's outputs were printed at fit.
                call = prepared(inputs)
                # The sample may have shown a shortcut to be wrong in a way that the synthetic one does not.
                problem = call.build(call.spec if contents["has_shortcut"] else modality.general(call.spec))
        except BonesError as error:
            raise BonesError(f"The model does not fit the explainer in {path}. {error}") from error
        require_same_answers(problem, call.labels.classes, contents["answers"], refusal)

    # A trained network stays what it was, however a later version would train one.
    version = version_of(choice.explainer)
    if version != stored["version"] and not stored["state"]:
        warn(
            f"{path} was saved with version {stored['version']} of {choice.name}, and this is version "
            f"{version}. The game is the same, but the estimates may differ from those of that version."
        )
    fitted = FittedExplainer(
        inputs, call, problem, choice, contents["seed"], contents["background_errors"], stored["state"]
    )
    fitted._warm_up()
    return fitted


def _require_own_objects(path: FilePath, expected: Mapping[str, str], given: Mapping[str, Any]) -> None:
    """The file names a user's classes, but importing them would run whatever code it names."""
    for name, kind in expected.items():
        if type(given.get(name)).__name__ != kind:
            raise BonesError(
                f"{path} was saved with your own {name}, and holds no code. Pass it with the same "
                f"settings, as in bones.load(path, model, {name}={kind}(...))."
            )
    for name in given.keys() - expected.keys():
        raise BonesError(f"{path} was saved with a built-in {name}, so leave out {name}=.")


def _require_known(path: FilePath, stored: Mapping[str, Any], kind: Any) -> None:
    """A later release may add an option or a field, and ignoring it could change what the values mean."""
    for name in sorted(stored.keys() - {each.name for each in fields(kind)}):
        raise BonesError(f"{path} has {name!r}, which this release does not know. Upgrade BONES to load it.")
