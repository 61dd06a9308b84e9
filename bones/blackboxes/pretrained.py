"""A pretrained image model, adapted to the dataset's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bones.blackboxes.base import BlackBox, ImageRecipe, Sight
from bones.blackboxes.features import cached_features
from bones.blackboxes.timm_models import arithmetic, create_model, use_bf16
from bones.blackboxes.weights import hub_file, load_weights, local_file, read_weights
from bones.cache import cached, digest
from bones.console import warn
from bones.data.image_dataset import ImageDataset
from bones.data.images import Framing
from bones.errors import require_flag, require_positive, require_whole
from bones.networks.dropped_tokens import droppable_patch
from bones.networks.image_classifier import ImageClassifier
from bones.runtime import seeded_torch, stream

_VERSION = 1


@dataclass(frozen=True)
class Pretrained(ImageRecipe):
    """timm's `architecture` with the weights at `path`, or else those of the hub's `repository`.

    A linear head is fitted to the frozen model's features. Then, for `finetune_epochs`, all of it trains.
    """

    architecture: str
    repository: str
    mean: Sequence[float]
    std: Sequence[float]
    resize: int | None
    interpolation: str = "bicubic"
    size: int = 224
    options: Mapping[str, Any] | None = None
    path: str | None = None
    pretrained: bool = True
    precision: str = "auto"
    head_steps: int = 1000
    finetune_epochs: int = 0
    batch_size: int = 64
    learning_rate: float = 1e-5

    def __post_init__(self) -> None:
        require_flag("blackbox.pretrained", self.pretrained)
        require_whole("blackbox.head_steps", self.head_steps)
        require_whole("blackbox.finetune_epochs", self.finetune_epochs, minimum=0)
        require_whole("blackbox.batch_size", self.batch_size)
        require_positive("blackbox.learning_rate", self.learning_rate)

    @cached_property
    def sight(self) -> Sight:
        framing = Framing(self.size, self.resize, self.interpolation)
        with torch.device("meta"):
            return Sight(framing, self.mean, self.std, droppable_patch(self._backbone()))

    def build(self, dataset: ImageDataset, seed: int, device: torch.device) -> BlackBox:
        bf16 = use_bf16(self.precision, device)
        with seeded_torch(stream(seed, "black box weights")):
            backbone = self._loaded_backbone()
            head = nn.Linear(backbone.head_hidden_size, len(dataset.classes))
        network = ImageClassifier(backbone, head, self.mean, self.std, bf16).eval().to(device)
        form = [_VERSION, self.architecture, self.options, self.mean, self.std, arithmetic(bf16, device)]
        start = digest([form, backbone.state_dict()])

        def adapt() -> dict[str, Tensor]:
            from bones.blackboxes.adaptation import fine_tune, fit_head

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
        features = cached_features(
            network, identity if tuning else start, dataset.validation.x.to(device), "validation"
        )
        correct = head(features.to(device)).argmax(1).cpu() == dataset.validation.labels
        traits = {"precision": "bf16" if bf16 else "fp32"} | (
            {} if self.pretrained else {"weights": "untrained"}
        )
        return BlackBox(network, identity, correct.double().mean().item(), traits)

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
