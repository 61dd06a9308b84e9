"""The black box behind `blackbox=distilbert` and `blackbox=huggingface`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bones.modalities.text.model_files import LoadedModel, load_model
from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.tokens import TokenisedTexts
from bones.models.blackbox import BlackBox
from bones.models.dataset import Dataset
from bones.models.networks.link import Link
from bones.models.precision import precision_key, use_bf16
from bones.models.user_models.probe import class_order
from bones.support.cache import cached
from bones.support.console import progress, say
from bones.support.errors import BonesError, reworded
from bones.support.tensor_files import digest

_VERSION = 1
_MAX_SCORED, _BATCH_SIZE = 512, 32
_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class HuggingFaceModel:
    """A pretrained sequence classifier. `path` is a folder or a name on the hub. It is never trained.

    `classes` names its outputs with the data's labels, if its own labels differ.
    """

    modality = "text"

    path: str
    precision: str = "auto"
    classes: Sequence[Any] | None = None

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(str(self.path))

    def link(self, classes: Sequence[str]) -> Link:
        """Orders the model's outputs like the data's `classes`, or raises an error if they differ."""
        config = self.loaded.model.config
        if config.num_labels < 2 or config.problem_type not in (None, "single_label_classification"):
            kind = config.problem_type or "one score"
            raise BonesError(
                f"blackbox.path={self.path} is a model for {kind.replace('_', ' ')}. Text needs one that "
                "predicts one of several classes."
            )
        # A model without label names calls them LABEL_0, LABEL_1 and so on.
        labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        labels = [name if name in classes else re.sub(r"^LABEL_(?=\d+$)", "", name) for name in labels]
        order = class_order(len(labels), labels if self.classes is None else self.classes, classes)
        return Link(order=tuple(order) if order and order != sorted(order) else None)

    def build(self, dataset: Dataset[TokenisedTexts], seed: int, device: torch.device) -> BlackBox:
        loaded, link, bf16 = self.loaded, self.link(dataset.classes), use_bf16(self.precision, device)
        texts = [*dataset.train.x.texts, *dataset.validation.x.texts]
        longest = max(len(text.tokens) for text in texts)
        network = TextClassifier(loaded.model.to(device), loaded.tokenizer, longest, bf16)
        identity = digest(
            [_VERSION, loaded.checksums, network.replacement_ids, link.order, precision_key(bf16, device)]
        )
        blackbox = BlackBox(network, identity, traits={"precision": "bf16" if bf16 else "fp32"}, link=link)
        with reworded(f"blackbox.path={self.path} fails on the texts"):
            predicted = _predicted_classes(blackbox, dataset, device)
        labels = dataset.validation.labels[: len(predicted)]
        accuracy = (predicted == labels).double().mean().item()
        say(f"  The model's accuracy is {accuracy:.3f}, on {len(labels):,} validation texts")
        names = loaded.model.config.id2label.values()
        if self.classes is None and all(re.fullmatch(r"(LABEL_)?\d+", str(name)) for name in names):
            _check_class_order(predicted, labels, link, dataset.classes)
        return replace(blackbox, accuracy=accuracy)


def _predicted_classes(blackbox: BlackBox, dataset: Dataset[TokenisedTexts], device: torch.device) -> Tensor:
    """Predicts the classes of the first validation texts, which are in random order."""
    x = dataset.validation.x[:_MAX_SCORED]

    def predict() -> dict[str, Tensor]:
        batches, predicted = x.to(device).split(_BATCH_SIZE), []
        with progress("Classifying") as update:
            for batch in batches:
                predicted.append(blackbox.predicted_classes(batch))
                update(len(predicted) / len(batches))
        return {"classes": torch.cat(predicted)}

    return cached("predictions", [blackbox.digest, x], predict)["classes"]


def _check_class_order(predicted: Tensor, labels: Tensor, link: Link, classes: Sequence[str]) -> None:
    """Raises an error if another mapping of unnamed outputs to classes is significantly more accurate."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binom

    count = len(classes)
    confusion = (predicted * count + labels).bincount(minlength=count**2).view(count, count)
    best = torch.from_numpy(linear_sum_assignment(confusion.numpy(), maximize=True)[1])
    is_right, would_be_right = predicted == labels, best[predicted] == labels
    gained, lost = int((would_be_right & ~is_right).sum()), int((is_right & ~would_be_right).sum())
    if binom.sf(gained - 1, gained + lost, 0.5) < _SIGNIFICANCE:
        by_output = torch.tensor(link.order or range(count)).argsort()
        other, current = (",".join(classes[each] for each in order) for order in (best[by_output], by_output))
        raise BonesError(
            "The model only numbers its classes, and the data seem to number them otherwise: with "
            f"blackbox.classes=[{other}] its accuracy is {would_be_right.double().mean():.3f}. "
            f"Add that, or blackbox.classes=[{current}] if the numbers do agree."
        )
