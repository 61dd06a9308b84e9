"""The user's own image classifier: a timm architecture with their weights, or any torch module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bones.blackboxes.base import BlackBox, ImageRecipe, Sight
from bones.blackboxes.features import cached_features
from bones.blackboxes.own.outputs import class_order, try_out
from bones.blackboxes.own.predictors import Predictor, TensorFunction, frozen
from bones.blackboxes.timm_models import arithmetic, create_model, use_bf16
from bones.blackboxes.weights import load_weights, local_file, read_weights
from bones.cache import digest
from bones.console import say
from bones.data.image_dataset import ImageDataset
from bones.data.images import Framing
from bones.errors import BonesError, listed, suggest
from bones.networks.dropped_tokens import droppable_patch
from bones.networks.image_classifier import ImageClassifier

_VERSION = 1


@dataclass(frozen=True)
class TimmModel(ImageRecipe):
    """Preprocessing that is None is what timm records for the `architecture`."""

    architecture: str
    path: str
    options: Mapping[str, Any] | None = None
    precision: str = "auto"
    classes: Sequence[Any] | None = None
    size: int | None = None
    resize: int | None = None
    interpolation: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    @cached_property
    def sight(self) -> Sight:
        with torch.device("meta"):
            usual = create_model(self.architecture, self.size, 0, self.options).pretrained_cfg
            size = self.size or usual["input_size"][-1]
            patch = droppable_patch(create_model(self.architecture, size, 0, self.options))
        resize = None if usual.get("crop_mode") == "squash" else int(size / min(1, usual["crop_pct"]))
        framing = Framing(size, self.resize or resize, self.interpolation or usual["interpolation"])
        return Sight(framing, self.mean or usual["mean"], self.std or usual["std"], patch)

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        file, size = local_file(self.path), self.sight.framing.size
        weights = read_weights(file)
        with torch.device("meta"):
            heads = create_model(self.architecture, size, 0, self.options).pretrained_cfg["classifier"]
        head = weights.get(f"{heads if isinstance(heads, str) else heads[0]}.weight", dataset.classes)
        backbone = create_model(self.architecture, size, len(head), self.options)
        load_weights(backbone, weights, file, without_head=False)
        bf16 = use_bf16(self.precision, device)
        form = [self.architecture, self.options, backbone.state_dict(), arithmetic(bf16, device)]
        return _black_box(backbone, lambda _: form, self.sight, self.classes, bf16, dataset, device)


@dataclass(frozen=True)
class ImageModule(ImageRecipe):
    """What `load` gives takes normalised tensors [N, 3, size, size], and returns one logit per class."""

    load: Callable[[], Any]
    identity: Callable[[Tensor], object]
    settings: Mapping[str, Any] | None
    classes: Sequence[Any] | None

    @cached_property
    def sight(self) -> Sight:
        known = ("size", "resize", "interpolation", "mean", "std")
        if not isinstance(self.settings, Mapping) or not {"size", "mean", "std"} <= set(self.settings):
            raise BonesError(
                "On images, say what the model expects, as in "
                "'++blackbox.images={size:224,resize:256,mean:[0.5,0.5,0.5],std:[0.5,0.5,0.5]}'."
            )
        for key in set(self.settings) - set(known):
            raise BonesError(f"blackbox.images.{key} is not a setting. {suggest(key, known)}")
        framing = Framing(**{key: self.settings[key] for key in known[:3] if key in self.settings})
        return Sight(framing, self.settings["mean"], self.settings["std"], None)

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        model = self.load()
        backbone = frozen(model if isinstance(model, nn.Module) else TensorFunction(model))
        return _black_box(backbone, self.identity, self.sight, self.classes, False, dataset, device)


def _black_box(
    backbone: nn.Module,
    identity: Callable[[Tensor], object],
    sight: Sight,
    classes: Sequence[Any] | None,
    bf16: bool,
    dataset: ImageDataset,
    device: torch.device,
) -> BlackBox:
    network = (
        ImageClassifier(backbone, nn.Identity(), sight.mean, sight.std, bf16).eval().requires_grad_(False)
    )
    trial = try_out(
        Predictor(network.in_full_precision()), dataset.validation.x[:2], "auto", regression=False
    )
    if trial.returns != "logits" or trial.outputs.shape[1] == 1:
        raise BonesError(
            "An image model must return one logit per class, with no softmax or sigmoid at its end."
        )
    order = class_order(trial, dataset.classes, None if classes is None else listed(classes))
    own = digest([_VERSION, identity(trial.outputs), sight.mean, sight.std])
    if order is not None:
        network.head = nn.Linear(len(order), len(order), bias=False).requires_grad_(False)
        network.head.weight.copy_(torch.eye(len(order))[order])
    outputs = cached_features(network.to(device), own, dataset.validation.x.to(device), "validation")
    accuracy = (
        (network.head(outputs.to(device)).argmax(1).cpu() == dataset.validation.labels).double().mean().item()
    )
    say(f"  The model's validation accuracy is {accuracy:.3f}")
    return BlackBox(network, digest([own, order]), accuracy, {"precision": "bf16" if bf16 else "fp32"})
