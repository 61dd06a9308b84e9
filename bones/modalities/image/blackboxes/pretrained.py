"""A pretrained image model, adapted to the dataset's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bones.modalities.image.blackboxes.features import cached_features, validation_accuracy
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.dataset import ImageDataset
from bones.modalities.image.files import ImageInputSpec, ImagePreprocessing
from bones.modalities.image.networks.dropped_tokens import droppable_patch
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.models.blackbox import BlackBox
from bones.models.precision import precision_key, use_bf16
from bones.models.weights import hub_file, load_weights, local_file, read_weights
from bones.support.cache import cached
from bones.support.console import warn
from bones.support.runtime import seeded_torch, stream
from bones.support.schema import Count, Flag, NonNegative, Positive, Settings
from bones.support.tensor_files import digest

_VERSION = 1


@dataclass(frozen=True)
class Pretrained(Settings, section="blackbox"):
    """A timm `architecture` with the weights at `path`, or else those of the hub's `repository`.

    A linear head is fitted to the frozen backbone's features. All weights are then fine-tuned for
    `finetune_epochs`.
    """

    modality = "image"

    architecture: str
    repository: str
    mean: Sequence[float]
    std: Sequence[float]
    resize: int | None
    interpolation: Any = "bicubic"
    size: int = 224
    options: Mapping[str, Any] | None = None
    path: str | None = None
    pretrained: Flag = True
    precision: str = "auto"
    head_steps: Count = 1000
    finetune_epochs: NonNegative = 0
    batch_size: Count = 64
    learning_rate: Positive = 1e-5

    @cached_property
    def input_spec(self) -> ImageInputSpec:
        preprocessing = ImagePreprocessing(self.size, self.resize, self.interpolation)
        with torch.device("meta"):
            return ImageInputSpec(preprocessing, self.mean, self.std, droppable_patch(self._backbone()))

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        bf16 = use_bf16(self.precision, device)
        with seeded_torch(stream(seed, "black box weights")):
            backbone = self._loaded_backbone()
            head = nn.Linear(backbone.head_hidden_size, len(dataset.classes))
        network = ImageClassifier(backbone, head, self.mean, self.std, bf16).eval().to(device)
        form = [_VERSION, self.architecture, self.options, self.mean, self.std, precision_key(bf16, device)]
        start = digest([form, backbone.state_dict()])

        def adapt() -> dict[str, Tensor]:
            from bones.modalities.image.blackboxes.adaptation import fine_tune, fit_head

            features = cached_features(network, start, dataset.train.x.to(device), "training")
            fit_head(head, features, dataset.train.labels, self.head_steps, stream(seed, "head"))
            network.to(device)
            if not self.finetune_epochs:
                return head.state_dict(prefix="head.")
            rng = stream(seed, "fine-tuning")
            fine_tune(network, dataset.train, self.finetune_epochs, self.batch_size, self.learning_rate, rng)
            return network.state_dict()

        tuning = [self.finetune_epochs, self.batch_size, self.learning_rate] if self.finetune_epochs else []
        trained = cached("blackbox", [start, dataset.digest, self.head_steps, tuning, seed], adapt)
        network.load_state_dict(trained, strict=False)
        network.eval().requires_grad_(False)
        identity = digest([start, trained])
        accuracy = validation_accuracy(network, identity if tuning else start, dataset)
        traits = {"precision": "bf16" if bf16 else "fp32"}
        traits |= {} if self.pretrained else {"weights": "untrained"}
        return BlackBox(network, identity, accuracy, traits)

    def _backbone(self) -> Any:
        return create_model(self.architecture, self.size, classes=0, options=self.options)

    def _loaded_backbone(self) -> Any:
        if not self.pretrained:
            warn(f"blackbox.pretrained=false: {self.architecture} starts from random weights.")
            return self._backbone()
        file = hub_file(str(self.repository)) if self.path is None else local_file(self.path)
        backbone = self._backbone()
        load_weights(backbone, read_weights(file), file, without_head=True)
        return backbone
