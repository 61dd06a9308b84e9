"""Adapts a user's image classifier: a timm architecture with their weights, or any torch module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bones.modalities.image.blackboxes.features import validation_accuracy
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.dataset import ImageDataset
from bones.modalities.image.files import ImageInputSpec, ImagePreprocessing, TimmPreprocessing
from bones.modalities.image.networks.dropped_tokens import droppable_patch
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.models.blackbox import BlackBox
from bones.models.precision import precision_key, use_bf16
from bones.models.user_models.modules import TensorFunction, frozen_copy
from bones.models.user_models.placement import placed, tried_on_cpu_or_gpu
from bones.models.user_models.probe import are_probabilities, class_order, probe_outputs
from bones.models.user_models.recipes import OwnModel
from bones.models.user_models.user_code import user_code_version
from bones.models.weights import load_weights, local_file, read_weights
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.runtime import stream, threads
from bones.support.schema import check_keys
from bones.support.tensor_files import digest

_VERSION = 1
_MIN_MIXTURES, _BATCH_SIZE = 32, 8


@dataclass(frozen=True)
class TimmModel:
    """A timm `architecture` with the weights at `path`. Preprocessing that is None takes timm's default."""

    modality = "image"

    architecture: str
    path: str
    options: Mapping[str, Any] | None = None
    precision: str = "auto"
    classes: Sequence[Any] | None = None
    size: int | None = None
    resize: int | None = None
    interpolation: Any = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    @cached_property
    def input_spec(self) -> ImageInputSpec:
        with torch.device("meta"):
            config = create_model(self.architecture, self.size, 0, self.options).pretrained_cfg
            size = self.size or config["input_size"][-1]
            patch = droppable_patch(create_model(self.architecture, size, 0, self.options))
        resize = None if config.get("crop_mode") == "squash" else int(size / min(1, config["crop_pct"]))
        interpolation = self.interpolation or config["interpolation"]
        preprocessing = ImagePreprocessing(size, self.resize or resize, interpolation)
        mode, share, mean = config.get("crop_mode"), config["crop_pct"], self.mean or config["mean"]
        if not self.resize and (mode == "border" or (mode == "squash" and share != 1)):
            preprocessing = TimmPreprocessing(
                size, None, interpolation, crop_mode=mode, crop_pct=share, mean=tuple(mean)
            )
        return ImageInputSpec(preprocessing, mean, self.std or config["std"], patch)

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        file, size = local_file(self.path), self.input_spec.preprocessing.size
        weights = read_weights(file)
        with torch.device("meta"):
            heads = create_model(self.architecture, size, 0, self.options).pretrained_cfg["classifier"]
        head = weights.get(f"{heads if isinstance(heads, str) else heads[0]}.weight", dataset.classes)
        backbone = create_model(self.architecture, size, len(head), self.options)
        load_weights(backbone, weights, file, without_head=False)
        bf16 = use_bf16(self.precision, device)
        key = [self.architecture, self.options, backbone.state_dict(), precision_key(bf16, device)]
        return _black_box(backbone, lambda _: key, self.input_spec, self.classes, bf16, dataset, device)


@dataclass(frozen=True)
class UserImageModel:
    """A user's model that maps normalised images [N, 3, size, size] to one logit per class.

    `game` holds the instances [n, 3, H, W] and each pixel's player [H, W], once the plan has chosen them.
    """

    own: OwnModel
    game: tuple[Tensor, Tensor] | None = None

    @cached_property
    def input_spec(self) -> ImageInputSpec:
        if not isinstance(self.own.images, Mapping) or not {"size", "mean", "std"} <= set(self.own.images):
            raise BonesError(
                "On images, say what the model expects, as in "
                "'++blackbox.images={size:224,resize:256,mean:[0.5,0.5,0.5],std:[0.5,0.5,0.5]}'."
            )
        check_keys("blackbox.images.", self.own.images, _input_spec)
        return _input_spec(**self.own.images)

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        own, model = self.own, self.own.loaded()
        code = user_code_version(own, model)

        def built(module: nn.Module) -> BlackBox:
            backbone, spec = frozen_copy(module), self.input_spec

            def identity(outputs: Tensor) -> object:
                if self.game is None or not code:
                    return own.identity(outputs)
                network = ImageClassifier(backbone, nn.Identity(), spec.mean, spec.std, bf16=False)
                return [own.identity(outputs), _fingerprint(network, *self.game, spec.blank())]

            return replace(
                _black_box(backbone, identity, spec, own.classes, False, dataset, device), code=code
            )

        return tried_on_cpu_or_gpu(model if isinstance(model, nn.Module) else TensorFunction(model), built)


def _input_spec(
    size: Any, mean: Any, std: Any, resize: Any = None, interpolation: Any = "bicubic"
) -> ImageInputSpec:
    return ImageInputSpec(ImagePreprocessing(size, resize, interpolation), mean, std, None)


def _black_box(
    backbone: nn.Module,
    identity: Callable[[Tensor], object],
    input_spec: ImageInputSpec,
    classes: Sequence[Any] | None,
    bf16: bool,
    dataset: ImageDataset,
    device: torch.device,
) -> BlackBox:
    network = ImageClassifier(backbone, nn.Identity(), input_spec.mean, input_spec.std, bf16)
    network.eval().requires_grad_(False)
    _, outputs = probe_outputs(network.in_full_precision(), dataset.validation.x[:2])
    if are_probabilities(outputs) or outputs.shape[1] == 1:
        raise BonesError("An image model must return one logit per class, with no softmax or sigmoid.")
    order = class_order(outputs.shape[1], classes, dataset.classes)
    model_key = digest([_VERSION, identity(outputs), input_spec.mean, input_spec.std])
    if order is not None:
        network.head = nn.Linear(len(order), len(order), bias=False).requires_grad_(False)
        network.head.weight.copy_(torch.eye(len(order))[order])
    network.backbone = placed(backbone, network.normalised(dataset.validation.x[:2]), device)
    accuracy = validation_accuracy(network.to(device), model_key, dataset)
    say(f"  The model's validation accuracy is {accuracy:.3f}")
    return BlackBox(network, digest([model_key, order]), accuracy, {"precision": "bf16" if bf16 else "fp32"})


@torch.no_grad()
def _fingerprint(network: nn.Module, x: Tensor, owners: Tensor, blank: Tensor) -> Tensor:
    """Returns logits that identify a model whose code may read any constant or file.

    They are those of the instances [n, 3, H, W], of the `blank` image, and of instances with random regions
    blanked. `owners` [H, W] gives each pixel's player.
    """
    rng, count = stream(0, "identity"), max(len(x), _MIN_MIXTURES)
    keep = torch.from_numpy(rng.random((count, int(owners.max()) + 1)) < rng.random((count, 1)))
    with threads(1):  # The outputs identify the model, so they must not depend on the number of threads.
        logits = [network(images.clone()) for images in (blank, *x.split(_BATCH_SIZE))]
        for rows in torch.arange(count).split(_BATCH_SIZE):
            logits.append(network(torch.where(keep[rows][:, None, owners], x[rows % len(x)], blank)))
    return torch.cat(logits)
