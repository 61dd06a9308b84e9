"""Converts a user's image model for a library call, and finds its preprocessing and its labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from bones.modalities.common.pipelines import is_instance_of, label_names, with_pipeline_scores
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.models.user_models.modules import TensorFunction, frozen_copy
from bones.problem.call import ModelInputs
from bones.support.errors import BonesError, reworded

Preprocess = Callable[[Image], Any]


class FrozenNetwork(nn.Module):
    """A copy of a user's module in evaluation mode, which maps images [N, C, H, W] to scores [N, K]."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.frozen = frozen_copy(module)

    def forward(self, images: Tensor) -> Tensor:
        return self.frozen(images).reshape(len(images), -1)


@dataclass(frozen=True)
class ImageModel:
    """The `network`, with the `function` that describes its outputs and the way to `preprocess` a picture."""

    network: nn.Module
    function: PredictFunction
    preprocess: Preprocess

    def prepared(self, picture: Image) -> Tensor:
        """Returns an RGB picture as the network takes it, [C, H, W]."""
        with reworded("The preprocessing failed on a picture"):
            result = self.preprocess(picture)  # An image processor of transformers returns a named batch.
            pixels = torch.as_tensor(result["pixel_values"][0] if isinstance(result, Mapping) else result)
        pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels
        if pixels.ndim != 3 or not pixels.is_floating_point():
            found = f"{pixels.dtype} of shape {list(pixels.shape)}"
            raise BonesError(f"preprocess must return floats [channels, height, width], not {found}.")
        return pixels.float()


def is_image_model(model: Any) -> bool:
    """Returns whether the model is known to take images, whatever it is given."""
    is_pipeline = is_instance_of(model, "ImageClassificationPipeline")
    return (
        is_pipeline
        or isinstance(model, ImageModel)
        or getattr(model, "main_input_name", "") == "pixel_values"
    )


def with_image_model(inputs: ModelInputs) -> ModelInputs:
    """Returns the inputs with an `ImageModel` in place of the user's model."""
    if isinstance(model := inputs.model, ImageModel):
        return inputs
    function = PredictFunction(model, "the model")
    preprocess: Preprocess = as_rgb_tensor
    if is_instance_of(model, "ImageClassificationPipeline"):
        inputs, function = with_pipeline_scores(inputs)
        model, preprocess = model.model, model.image_processor
    elif type(model).__module__.startswith("transformers.") and not is_image_model(model):
        raise BonesError(f"A {type(model).__name__} does not classify images.")
    elif is_image_model(model):
        function = replace(function, classes=label_names(model.config))
        preprocess = partial(_refuse, "transformers", "AutoImageProcessor.from_pretrained(name)")
    elif hasattr(model, "pretrained_cfg"):
        import timm.data  # The model's own package is loaded already.

        preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        function = replace(function, classes=_timm_labels(model))
    elif type(model).__module__.startswith("torchvision."):
        preprocess = partial(_refuse, "torchvision", "weights.transforms()")
    if not callable(model):
        raise BonesError(
            f"A {type(model).__name__} is no model of images. Give a torch module or a pipeline."
        )
    network = FrozenNetwork(model if isinstance(model, nn.Module) else TensorFunction(model))
    return replace(inputs, model=ImageModel(network, function, inputs.preprocess or preprocess))


def as_rgb_tensor(picture: Image) -> Tensor:
    """Returns RGB values [3, H, W] from 0 to 1, for a model that has no preprocessing apart from its own."""
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def _refuse(package: str, example: str, picture: Image) -> None:
    raise BonesError(
        f"A {package} model does not hold the preprocessing that it was trained with. Give that, as in "
        f"preprocess={example}, or give prepared tensors."
    )


def _timm_labels(model: Any) -> list[str] | None:
    """A new head with ImageNet's number of classes cannot be told from ImageNet's own."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := model.pretrained_cfg.get("label_names"):
        return list(names)
    subset = infer_imagenet_subset(model)
    return ImageNetInfo(subset).label_descriptions() if subset else None  # type: ignore[return-value]
