"""Reads what a transformers classification pipeline computes, without importing transformers."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from bones.modalities.table.targets import chosen_output, means_regression, target_indices
from bones.modalities.table.user_models.outputs import ModelOutputs, interpret_outputs
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.models.output import BuiltInOutput
from bones.problem.call import ModelInputs
from bones.support.console import say
from bones.support.errors import BonesError, first_few


def is_instance_of(model: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(model).__mro__)


def label_names(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def with_pipeline_scores(inputs: ModelInputs) -> tuple[ModelInputs, PredictFunction]:
    """Returns the inputs that explain the pipeline's scores by default, and a description of its logits."""
    config, asked = inputs.model.model.config, inputs.model._postprocess_params.get("function_to_apply")
    by_task = {"regression": "none", "multi_label_classification": "sigmoid"}.get(config.problem_type)
    last_step = str(getattr(asked, "value", asked) or by_task or "softmax").lower()
    returns = "values" if last_step == "none" else "logits"
    output = "probability" if inputs.output == "auto" and returns == "logits" else inputs.output
    kind: Any = "label scores" if last_step == "sigmoid" else "numbers"
    function = PredictFunction(inputs.model, "the pipeline's model", kind, label_names(config))
    return replace(inputs, returns=returns, output=output), function


def output_and_targets(
    inputs: ModelInputs, function: PredictFunction, network: nn.Module, rows: Tensor, count: int
) -> tuple[ModelOutputs, BuiltInOutput, Tensor | None]:
    """Tries the network on `rows`, and returns what it returns, the output and the `count` targets."""
    outputs = interpret_outputs(function, network, rows, inputs.returns, means_regression(inputs.output))
    if rows.is_floating_point():  # Several scores of an image are taken for those of classes.
        outputs = replace(outputs, may_be_unrelated=False)
    output = chosen_output(inputs.output, outputs)
    targets = target_indices(_with_whole_labels(inputs.target, outputs.names), count, outputs)
    outputs.require_output(output)
    say(f"  {outputs.describe(output)}")
    return outputs, output, targets


def targets_of_each(target: Any, count: int) -> list[Any]:
    """Returns the `target` of each of `count` instances."""
    given = np.asarray(target.tolist() if hasattr(target, "tolist") else target, dtype=object)
    if given.shape not in ((), (count,)):
        raise BonesError(f"target must be one output, or one for each of the {count} instance(s) in x.")
    return list(np.broadcast_to(given, count))


def _with_whole_labels(target: Any, names: tuple[str, ...]) -> Any:
    """Completes a label that is written in another case, or as one of its synonyms, as in "tabby"."""
    if np.ndim(target):
        return [_with_whole_labels(each, names) for each in targets_of_each(target, len(target))]
    if not isinstance(target, str) or target == "predicted" or names.count(target) == 1:
        return target
    spellings = defaultdict(list)
    for index, name in enumerate(names):
        for spelling in {name.casefold(), *name.casefold().split(", ")}:
            spellings[spelling].append(index)
    if len(found := spellings[target.casefold()]) > 1:
        listed = first_few([f"{index} ({names[index]})" for index in found], 8)
        raise BonesError(f"target={target!r} names several outputs: {listed}. Give the index of one.")
    return names[found[0]] if found else target
