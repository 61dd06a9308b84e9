"""`blackbox=file` and `blackbox=python`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bones.blackboxes.base import BlackBox, ImageRecipe, quality
from bones.blackboxes.own.exported import Exported
from bones.blackboxes.own.outputs import class_order, try_out
from bones.blackboxes.own.predictors import Predictor, predictor_of, require_width
from bones.blackboxes.weights import local_file, read_weights
from bones.cache import digest
from bones.console import say, warn
from bones.data.columns import label
from bones.data.dataset import Dataset
from bones.errors import BonesError, describe, listed
from bones.files import file_checksum
from bones.runtime import stream, threads

_VERSION = 1
_TRIAL_ROWS = 1024
_PICKLES = (".joblib", ".pkl", ".pickle")
RUN_CODE = (*_PICKLES, ".pt2")
"""The endings of the files whose loading can run their code."""


@dataclass(frozen=True, kw_only=True)
class OwnModel(ABC):
    """`classes` names the model's outputs in the data's words. `images` says how it sees an image."""

    returns: str = "auto"
    classes: Sequence[Any] | None = None
    images: Mapping[str, Any] | None = None

    @abstractmethod
    def loaded(self) -> Any: ...

    @abstractmethod
    def predictor(self, dataset: Dataset) -> Predictor: ...

    @abstractmethod
    def identity(self, outputs: Tensor) -> object:
        """What changes when the model does, given its `outputs` on some rows."""

    def for_images(self) -> ImageRecipe:
        from bones.blackboxes.own.images import ImageModule

        return ImageModule(self.loaded, self.identity, self.images, self.classes)

    def build(self, dataset: Dataset, seed: int, device: torch.device) -> BlackBox:
        predictor = self.predictor(dataset)
        with threads(1):  # The outputs name the model, so they must not depend on the hardware setting.
            trial = try_out(predictor, _trial_rows(dataset), self.returns, dataset.regression)
        if dataset.regression != (trial.returns == "values"):
            kinds = (
                ("classifier", "regression", "classification")
                if dataset.regression
                else ("regressor", "classification", "regression")
            )
            raise BonesError(
                "The model is a {}, and the target was read for {}. dataset.task={} changes that.".format(
                    *kinds
                )
            )
        if dataset.regression and trial.classes > 1:
            raise BonesError(
                f"The model has {trial.classes} outputs, and the data one target, read for regression."
            )
        named = None if self.classes is None else listed(self.classes)
        order = None if dataset.regression else class_order(trial, dataset.classes, named)
        network = trial.network(order)
        score, measure = quality(network, dataset), "R2" if dataset.regression else "accuracy"
        say(f"  The model returns {trial.returns}; its validation {measure} is {score:.3f}")
        if score < (0 if dataset.regression else 1 / len(dataset.classes)):
            warn("that is worse than guessing. Check the columns' order and units, and blackbox.classes.")
        cells = [[label(cell) for cell in each.cells] for each in dataset.described if each.cells is not None]
        identity = digest(
            [_VERSION, self.identity(trial.outputs), trial.returns, order, dataset.columns, cells]
        )
        return BlackBox(network.to(device), identity, score)


def _trial_rows(dataset: Dataset) -> Tensor:
    """Validation rows, and as many mixtures of two rows, which is what a game asks about."""
    rows = dataset.validation.x[:_TRIAL_ROWS]
    swapped = torch.from_numpy(stream(0, "trial").random(tuple(rows.shape)) < 0.5)
    return torch.cat([rows, torch.where(swapped, rows.roll(1, 0), rows)])


@dataclass(frozen=True, kw_only=True)
class FileModel(OwnModel):
    """The file's ending tells its kind, so nothing is unpickled that the user did not name as a pickle."""

    path: str

    def __post_init__(self) -> None:
        if not self.file.is_file():
            raise BonesError(f"blackbox.path={self.path} is not a file.")
        if self.suffix not in (*RUN_CODE, ".onnx"):
            raise BonesError(
                f"blackbox.path={self.path} must end in .joblib, .pkl, .pt2 or .onnx. For torch weights use "
                "blackbox=python or blackbox=timm, and export a Keras model to ONNX."
            )

    @property
    def file(self) -> Path:
        return Path(str(self.path)).expanduser()

    @property
    def suffix(self) -> str:
        return self.file.suffix.lower()

    def loaded(self) -> Any:
        import joblib

        if self.suffix == ".onnx":
            raise BonesError(
                "ONNX models are supported on tables only. For images use .pt2 or blackbox=timm."
            )
        return self._opened(lambda: Exported(self.file) if self.suffix == ".pt2" else joblib.load(self.file))

    def predictor(self, dataset: Dataset) -> Predictor:
        if self.suffix == ".onnx":
            from bones.blackboxes.own.onnx import onnx_predictor

            sample = dataset.validation.x.numpy()
            return self._opened(lambda: onnx_predictor(self.file, dataset.described, sample))
        if isinstance(model := self.loaded(), Exported) and len(model.shape) == 1 and model.shape[0]:
            require_width(model.shape[0], dataset.described)
        return predictor_of(model, dataset.described)

    def identity(self, outputs: Tensor) -> object:
        """A pickle may only refer to code that lies elsewhere, and may have been edited since."""
        return [file_checksum(self.file), _rounded(outputs) if self.suffix in _PICKLES else None]

    def _opened(self, load: Any) -> Any:
        try:
            return load()
        except BonesError:
            raise
        except Exception as error:
            raise BonesError(f"Cannot load blackbox.path={self.path}: {describe(error)[:500]}") from error


@dataclass(frozen=True, kw_only=True)
class PythonModel(OwnModel):
    """A function, an estimator or a torch module, with the module's weights at `path` if it needs them."""

    model: Any
    path: str | None = None
    takes: str = "auto"

    def loaded(self) -> Any:
        if self.path is None:
            return self.model
        if not isinstance(self.model, nn.Module):
            raise BonesError(
                "blackbox.path is for a torch module's weights, and blackbox.model is no module."
            )
        try:
            self.model.load_state_dict(read_weights(local_file(self.path)))
        except RuntimeError as error:
            raise BonesError(
                f"blackbox.path={self.path} does not fit the module: {describe(error)[:400]}"
            ) from error
        return self.model

    def predictor(self, dataset: Dataset) -> Predictor:
        return predictor_of(self.loaded(), dataset.described, self.takes)

    def identity(self, outputs: Tensor) -> object:
        """No file holds the whole of such a model, so its code, its weights and its answers stand for it."""
        code, source = getattr(self.model, "func", self.model), None
        with suppress(OSError, TypeError):
            source = inspect.getsource(code if inspect.isroutine(code) else type(code))
        weights = self.model.state_dict() if isinstance(self.model, nn.Module) else None
        return [source, weights, _rounded(outputs)]


def _rounded(outputs: Tensor) -> Tensor:
    """A forest that sums its trees in parallel varies in the last bits of a float64."""
    return outputs.float()
