"""Reads what a transformers classification pipeline computes, without importing transformers."""

from dataclasses import replace
from typing import Any

from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.problem.call import ModelInputs
from bones.support.errors import BonesError


def is_instance_of(model: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(model).__mro__)


def label_names(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def with_pipeline_scores(inputs: ModelInputs) -> tuple[ModelInputs, PredictFunction]:
    """Returns the inputs that explain the pipeline's scores by default, and a description of its logits."""
    if inputs.returns != "auto":
        raise BonesError("returns does not apply to a pipeline, whose configuration tells. Leave it out.")
    config, asked = inputs.model.model.config, inputs.model._postprocess_params.get("function_to_apply")
    by_task = {"regression": "none", "multi_label_classification": "sigmoid"}.get(config.problem_type)
    last_step = str(getattr(asked, "value", asked) or by_task or "softmax").lower()
    returns = "values" if last_step == "none" else "logits"
    output = "probability" if inputs.output == "auto" and returns == "logits" else inputs.output
    kind: Any = "label scores" if last_step == "sigmoid" else "numbers"
    function = PredictFunction(inputs.model, "the pipeline's model", kind, label_names(config))
    return replace(inputs, returns=returns, output=output), function
