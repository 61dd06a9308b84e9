"""Builds the problem of `explain` and `compare` from a model of images. The players are regions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image, registered_extensions
from torch import nn

from bones.modalities.common.given_problem import given_outputs, given_problem
from bones.modalities.common.pipelines import is_instance_of
from bones.modalities.common.targets import targets_of_each
from bones.modalities.image.given_images import (
    as_seen,
    background_of,
    listed,
    maps_of,
    players_of,
    prepared,
    read,
    require_pictures,
    require_upright,
)
from bones.modalities.image.given_model import ImageModel, as_rgb_tensor, is_image_model, with_image_model
from bones.modalities.image.removals import Baseline
from bones.modalities.table.reader.source import LIMITS
from bones.problem.call import LibraryCall, ModelInputs, PreparedCall, ResultLabels
from bones.problem.in_memory import InMemoryPlan, Instances
from bones.support.console import say
from bones.support.errors import BonesError


class GivenImages(Instances):
    modality = "image"


class GivenImagesPlan(InMemoryPlan):
    removals, dataset_type = (Baseline,), GivenImages


def _is_image(inputs: ModelInputs) -> bool:
    """With a background, small or grouped arrays are rows with several axes, and file names are features."""
    model, x = inputs.model, inputs.background if inputs.x is None else inputs.x
    if is_instance_of(model, "TextClassificationPipeline") or is_instance_of(model, "TextModel"):
        return False
    first = next(iter(x), x) if isinstance(x, list | tuple | pd.Series) else x
    has_option = any(each is not None for each in (inputs.grid, inputs.segments, inputs.preprocess))
    if has_option or is_image_model(model) or isinstance(first, Image):
        return True
    is_module = isinstance(model, nn.Module)
    if isinstance(first, str | PurePath):
        is_file = isinstance(first, PurePath) or os.path.isfile(first)  # noqa: PTH113  (Path fails on a long text.)
        has_suffix = PurePath(first).suffix.lower() in registered_extensions()
        return (is_module and (has_suffix or is_file)) or (
            has_suffix and is_file and inputs.background is None
        )
    has_convolution = is_module and any(isinstance(each, nn.Conv2d) for each in model.modules())
    if x is None:
        return has_convolution
    shape = tuple(getattr(first, "shape", ()))
    if len(shape) != 4 and not (len(shape) == 3 and has_convolution):
        return False
    return inputs.background is None or (not inputs.groups and np.prod(shape[-3:]) > LIMITS["columns"])


def _converted(inputs: ModelInputs) -> ModelInputs:
    inputs.refuse(
        ("background_weights", "train", "groups", "takes"), "images, whose players are a grid or segments"
    )
    if inputs.grid is not None and inputs.segments is not None:
        raise BonesError("Give a grid or segments, not both.")
    if isinstance(inputs.removal, str) and inputs.removal != Baseline.name:
        raise BonesError(
            f"removal={inputs.removal!r} does not apply to images. A background fills their regions."
        )
    return with_image_model(inputs)


def _separate(inputs: ModelInputs) -> tuple[ModelInputs, Sequence[tuple[Any, ModelInputs]]]:
    if (inputs := _converted(inputs)).x is None:
        return inputs, []
    images = listed("x", inputs.x)
    for image in images[1:]:  # A bad file must not end the call after minutes of work.
        read("x", image)
    each = zip(
        images,
        maps_of(inputs.segments, len(images)),
        targets_of_each(inputs.target, len(images)),
        strict=True,
    )
    alone = (replace(inputs, x=[image], segments=segments, target=target) for image, segments, target in each)
    labels = inputs.x.index if isinstance(inputs.x, pd.Series) else range(len(images))
    return inputs, list(zip(labels, alone, strict=True))


def _prepare(inputs: ModelInputs) -> PreparedCall:
    model: ImageModel = (inputs := _converted(inputs)).model
    images = [read("x", each) for each in listed("x", inputs.x)]
    if inputs.preprocess is not None:
        require_pictures(images, inputs.background)
    if inputs.segments is not None:
        require_upright(listed("x", inputs.x))
    pixels = [prepared(image, model) for image in images]
    each = zip(maps_of(inputs.segments, len(images)), images, pixels, strict=True)
    players, *others = (players_of(inputs.grid, *about, model) for about in each)
    if any(other.names != players.names or not torch.equal(other.pixels, players.pixels) for other in others):
        raise BonesError("compare needs images of one size with the same regions. Compare on each one alone.")
    if model.preprocess is as_rgb_tensor and isinstance(images[0], Image):
        say("  The model has no preprocessing, so it gets RGB values from 0 to 1. preprocess= changes that")
    x, background = torch.stack(pixels), background_of(inputs.background, images[0], pixels[0], model)
    trial, network = torch.cat([x[:1], background]), model.network.cpu()
    outputs = given_outputs(inputs, model.function, network, trial)
    # An image's several scores are taken for its classes'.
    outputs = replace(outputs, may_be_unrelated=False)
    spec = given_problem(inputs, GivenImagesPlan, outputs, x, background, players, Baseline.name)
    removal = getattr(spec.removal, "name", spec.game.removal)
    shown = [
        {
            "image": as_seen(*about, model),
            "regions": players.pixels.numpy().astype(np.int16),
            "removal": removal,
        }
        for about in zip(images, pixels, strict=True)
    ]

    def by_channel(values: Any) -> Any:
        return values[:, None].repeat(x.shape[1], axis=1) / x.shape[1]

    return PreparedCall(spec, ResultLabels(None, None, outputs.names, by_channel, shown))


CALL = LibraryCall(ModelInputs, _prepare, _is_image, _separate)
