"""The settings of `blackbox=file` and `blackbox=python`, and the loading of their models."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bones.models.user_models.exported import Exported
from bones.models.user_models.probe import Returns, Takes
from bones.models.weights import local_file, read_weights
from bones.support.errors import BonesError, reworded
from bones.support.files import file_checksum
from bones.support.schema import Settings

_PICKLES = (".joblib", ".pkl", ".pickle")
RUN_CODE = (*_PICKLES, ".pt2")
"""The suffixes of files that can execute code when they are loaded."""


@dataclass(frozen=True, kw_only=True)
class OwnModel(Settings, ABC, section="blackbox"):
    """A user's model, which each modality adapts to a black box.

    Attributes:
        returns: Whether the model returns probabilities, logits or values.
        takes: The format in which a tabular model receives rows.
        classes: The data's class for each of the model's outputs.
        images: The size and normalisation of an image model's input.
    """

    returns: Returns = "auto"
    takes: Takes = "auto"
    classes: Sequence[Any] | None = None
    images: Mapping[str, Any] | None = None

    @property
    def is_self_contained(self) -> bool:
        """Whether its file fully determines its outputs."""
        return False

    @abstractmethod
    def loaded(self) -> Any:
        """Returns the estimator, torch module or function."""

    @abstractmethod
    def identity(self, outputs: Tensor) -> object:
        """Returns a value that changes whenever the model does, given its `outputs` on sample rows."""


@dataclass(frozen=True, kw_only=True)
class FileModel(OwnModel):
    """A saved model. The suffix decides the loader, so only a file that is named as a pickle is unpickled."""

    path: str

    def __post_init__(self) -> None:
        super().__post_init__()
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
        """The file's suffix, in lower case."""
        return self.file.suffix.lower()

    @property
    def is_self_contained(self) -> bool:
        return self.suffix not in _PICKLES

    def loaded(self) -> Any:
        import joblib

        if self.suffix == ".onnx":
            raise BonesError("ONNX models work on tables only. For images use .pt2 or blackbox=timm.")
        with reworded(f"Cannot load blackbox.path={self.path}"):
            return Exported(self.file) if self.suffix == ".pt2" else joblib.load(self.file)

    def identity(self, outputs: Tensor) -> object:
        """Includes the outputs of a pickle, which refers to code that may have been edited since."""
        return [file_checksum(self.file), None if self.is_self_contained else _rounded(outputs)]


@dataclass(frozen=True, kw_only=True)
class PythonModel(OwnModel):
    """A function, an estimator or a torch module. A module's weights may be loaded from `path`."""

    model: Any
    path: str | None = None

    def loaded(self) -> Any:
        if self.path is None:
            return self.model
        if not isinstance(self.model, nn.Module):
            raise BonesError("blackbox.path holds a torch module's weights, and blackbox.model is no module.")
        with reworded(f"blackbox.path={self.path} does not fit the module"):
            self.model.load_state_dict(read_weights(local_file(self.path)))
        return self.model

    def identity(self, outputs: Tensor) -> object:
        """Uses the source, the weights and the outputs, since no single file holds such a model."""
        code, source = getattr(self.model, "func", self.model), None
        with suppress(OSError, TypeError):
            source = inspect.getsource(code if inspect.isroutine(code) else type(code))
        weights = self.model.state_dict() if isinstance(self.model, nn.Module) else None
        return [source, weights, _rounded(outputs)]


def _rounded(outputs: Tensor) -> Tensor:
    """Rounds to float32, since a forest that sums its trees in parallel varies in the last bits."""
    return outputs.float()
