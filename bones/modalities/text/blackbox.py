"""`blackbox=distilbert` and `blackbox=huggingface`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bones.blackboxes.base import BlackBox
from bones.blackboxes.own.probe import matched_classes
from bones.blackboxes.precision import precision_key, use_bf16
from bones.cache import cached
from bones.console import progress, say, warn
from bones.data.dataset import Dataset
from bones.errors import BonesError, as_list, reworded
from bones.modalities.text.model_files import LoadedModel, load_model
from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.tokens import TokenisedTexts
from bones.networks.link import Link
from bones.tensor_files import digest

_VERSION = 1
_MOST_SCORED, _SCORED_AT_ONCE = 512, 32


@dataclass(frozen=True)
class HuggingFaceModel:
    """A sequence classifier, by its folder or its name on the hub. It is never trained.

    `classes` names its outputs in the data's words, where its own labels differ from those.
    """

    modality = "text"

    path: str
    precision: str = "auto"
    classes: Sequence[Any] | None = None

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(str(self.path))

    def link(self, classes: Sequence[str]) -> Link:
        """Puts the model's outputs in the order of the data's `classes`, or refuses the difference."""
        config = self.loaded.model.config
        if config.num_labels < 2 or config.problem_type not in (None, "single_label_classification"):
            kind = config.problem_type or "one score"
            raise BonesError(
                f"blackbox.path={self.path} is a model for {kind.replace('_', ' ')}. Text needs one that "
                "picks one of several classes."
            )
        # A model whose labels were never named calls them LABEL_0, LABEL_1 and so on.
        labels = [str(config.id2label[place]) for place in range(config.num_labels)]
        labels = [name if name in classes else re.sub(r"^LABEL_(?=\d+$)", "", name) for name in labels]
        order = matched_classes(
            len(labels), labels if self.classes is None else as_list(self.classes), classes
        )
        return Link(order=None if order == sorted(order) else tuple(order))

    def build(self, dataset: Dataset[TokenisedTexts], seed: int, device: torch.device) -> BlackBox:
        loaded, link, bf16 = self.loaded, self.link(dataset.classes), use_bf16(self.precision, device)
        texts = [*dataset.train.x.texts, *dataset.validation.x.texts]
        longest = max(len(text.tokens) for text in texts)
        with reworded(f"blackbox.path={self.path} fails on the texts"):
            network = TextClassifier(loaded.model.to(device), loaded.tokenizer, longest, bf16)
            network.try_fast_path(dataset.validation.x.to(device)[:1])
        identity = digest(
            [_VERSION, loaded.checksums, network.stand_ins, link.order, precision_key(bf16, device)]
        )
        blackbox = BlackBox(network, identity, traits={"precision": "bf16" if bf16 else "fp32"}, link=link)
        return replace(blackbox, accuracy=_accuracy(blackbox, dataset, device))


def _accuracy(blackbox: BlackBox, dataset: Dataset[TokenisedTexts], device: torch.device) -> float:
    """On the first validation texts, which are in a random order."""
    x, labels = dataset.validation.x[:_MOST_SCORED], dataset.validation.labels[:_MOST_SCORED]

    def predict() -> dict[str, Tensor]:
        batches, predicted = x.to(device).split(_SCORED_AT_ONCE), []
        with progress("Classifying") as update:
            for batch in batches:
                predicted.append(blackbox.predicted_classes(batch))
                update(len(predicted) / len(batches))
        return {"classes": torch.cat(predicted)}

    accuracy = (
        (cached("predictions", [blackbox.digest, x], predict)["classes"] == labels).double().mean().item()
    )
    say(f"  The model's accuracy is {accuracy:.3f}, on {len(x):,} validation texts")
    if accuracy < 1 / len(dataset.classes):
        warn("that is worse than guessing. Check blackbox.classes.")
    return accuracy
