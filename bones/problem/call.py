"""The interface through which a modality turns the inputs of a library call into a problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.index import SHAPLEY, Index
from bones.models.blackbox import BlackBox
from bones.models.dataset import Loader
from bones.models.output import Output
from bones.problem.plan import BuiltGame, ProblemSpec
from bones.problem.problem import Problem, build_problem
from bones.problem.removal import Removal
from bones.problem.settings import ColumnGroups, ConditionalKind, ReferenceMode, ReferenceSettings
from bones.support.errors import BonesError
from bones.support.runtime import choose_device
from bones.support.schema import DeviceName, check_value

OutputName = Literal["auto", "probability", "logit", "margin"]

_AUTO_MAX_ROWS = 5e7


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """The arguments of `explain`, `fit` and `compare` that define the problem. Those functions describe them.

    `x` is None if `fit` was given no sample. The problem's instances then come from the background.
    """

    model: Any
    x: Any
    background: Any
    background_weights: Any = None
    train: Any
    target: Any
    groups: ColumnGroups | None
    output: Output | OutputName
    removal: Removal | str | None
    returns: str
    takes: str
    reference: ReferenceMode
    problem_seed: int
    device: DeviceName
    index: str = "shapley"
    order: int | None = None
    conditional: ConditionalKind | None = None
    draws: int | None = None
    grid: int | None = None
    segments: Any = None
    preprocess: Callable[[Any], Any] | None = None

    def problem_spec(self, source: Loader, blackbox: BlackBox, **parts: Any) -> ProblemSpec:
        """Returns the problem of a modality's `parts`, with the arguments that all modalities treat alike."""
        return ProblemSpec(
            source,
            blackbox,
            **parts,
            seed=self.problem_seed,
            device=choose_device(self.device),
            use_cache=False,
            output=self.output if isinstance(self.output, Output) else None,
            removal=None if isinstance(self.removal, str) else self.removal,
        )

    def refuse(self, names: Iterable[str], kind: str) -> None:
        """Raises an error if any of these arguments is given, since they do not apply to this `kind`."""
        for name in names:
            if (given := getattr(self, name)) is not None and not (name == "takes" and given == "auto"):
                raise BonesError(f"{name} does not apply to {kind}. Leave it out.")

    def __post_init__(self) -> None:
        Index.of(self.index, self.order)
        if self.removal != "conditional":
            self.refuse(("conditional", "draws"), "any other removal than removal='conditional'")
        if not isinstance(self.output, Output | str):
            raise BonesError(f"output must be a name or an instance of a bones.Output, not {self.output!r}.")
        if isinstance(self.output, str):
            check_value("output", self.output, OutputName)


@dataclass(frozen=True, kw_only=True)
class GameInputs:
    """The arguments of `explain_game` and `compare_games` that define the problem. They describe them."""

    games: Any
    players: Any
    reference: Any
    problem_seed: int
    index: str = "shapley"
    order: int | None = None


@dataclass(frozen=True, kw_only=True)
class PromptInputs:
    """The arguments of `explain_prompt` that define the problem. That function describes them."""

    model: Any
    sources: Any
    question: str
    answer: str | None
    tokenizer: Any
    template: str | None
    max_new_tokens: int
    device: DeviceName
    index: str = "shapley"
    order: int | None = None


AnyInputs = ModelInputs | GameInputs | PromptInputs


@dataclass(frozen=True)
class LazyFrame:
    """The names of a frame's `columns`, and the function that builds it, which takes up to a millisecond."""

    columns: pd.Index
    build: Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class ResultLabels:
    """The labels that all explanations of one call share.

    Attributes:
        index: The instances' labels, or None to number them.
        data: The feature values [n, columns] of the instances.
        classes: The names of the model's outputs.
        reshape: Maps attributions per input [n, inputs] to the shape of the call's `x`.
        shown: For each text or picture, the fields of its `Explanation` that show it.
    """

    index: Any = None
    data: pd.DataFrame | LazyFrame | None = None
    classes: tuple[str, ...] = ()
    reshape: Callable[[NDArray[np.float64]], NDArray[np.float64]] = np.asarray
    shown: Sequence[Mapping[str, Any]] = ()


class Part(NamedTuple):
    """Some rows of a request, which share a game.

    Attributes:
        indices: Their ascending positions [k] in the request, on the CPU.
        x: The encoded rows [k, ...], on the game's device.
        built: Their game. None stands for the fitted game, whose shortcut is known to be right on them.
    """

    indices: Tensor
    x: Tensor
    built: BuiltGame | None = None


@dataclass(frozen=True)
class Request:
    """The rows that a fitted explainer is asked to explain.

    Attributes:
        target: The index [n] of each row's explained output on the CPU, or None for its predicted class.
        labels: The labels of the explanation.
        parts: Yields each row in one part. A part's game is valid only until the next part is requested.
    """

    target: Tensor | None
    labels: ResultLabels
    parts: Generator[Part, None, None]


class NeedsRefit(BonesError):
    """Raised for rows that have players which the fitted game lacks. A fit on `inputs` has them all."""

    def __init__(self, message: str, inputs: ModelInputs) -> None:
        super().__init__(message)
        self.inputs = inputs


class RowReader(ABC):
    """Validates and encodes later rows in the way that was settled at fit."""

    @abstractmethod
    def read(self, x: Any, target: Any) -> Request:
        """Reads the arguments of `FittedExplainer.explain`. A `target` of None means the one given at fit."""

    def widen(self) -> None:  # noqa: B027
        """Tests the game's shortcut beyond the problem's rows, so that most later rows need no test."""


class OwnInstances(RowReader):
    """The reader of a problem that explains only its own instances, with their own targets."""

    def __init__(self, labels: ResultLabels, problem: Problem) -> None:
        self._labels, self._problem = labels, problem

    def read(self, x: Any, target: Any) -> Request:
        whole = Part(torch.arange(len(self._problem.x)), self._problem.x)
        return Request(self._problem.target.cpu(), self._labels, (each for each in [whole]))


@dataclass(frozen=True)
class PreparedCall:
    """A call's problem and labels. The library validates budgets against `spec` before it calls `build`.

    `reader` returns the reader of later rows for the built problem. The default is `OwnInstances`.
    `stored` returns what a saved explainer keeps of the rows, which `restored_inputs` in the modality's
    `saving.py` takes back. Its argument tells whether the model can evaluate some encoded rows.
    """

    spec: ProblemSpec
    labels: ResultLabels = ResultLabels()
    build: Callable[[ProblemSpec], Problem] = build_problem
    reader: Callable[[Problem], RowReader] | None = None
    stored: Callable[[Callable[[Tensor], bool]], dict[str, Any]] | None = None


Inputs = TypeVar("Inputs", ModelInputs, GameInputs, PromptInputs)


@dataclass(frozen=True)
class LibraryCall(Generic[Inputs]):
    """A modality's part of the library. The library finds it as `CALL` in the modality's `call.py`.

    Attributes:
        inputs: The type of inputs that the modality takes.
        prepare: Validates the inputs, and returns their problem.
        recognises: Returns whether the inputs belong to this modality. Every call runs it, so it must be
            cheap. The modality that has None gets the inputs that no other one recognises.
        separate: For a modality whose instances have players of their own. It converts the model once, and
            returns those inputs, and the inputs of each instance of `x` alone, by its label.
    """

    inputs: type[Inputs]
    prepare: Callable[[Inputs], PreparedCall]
    recognises: Callable[[Inputs], bool] | None = None
    separate: Callable[[Inputs], tuple[Inputs, Sequence[tuple[Any, Inputs]]]] | None = None


def reference_settings(mode: ReferenceMode, players: int, index: Index = SHAPLEY) -> ReferenceSettings:
    """Returns the limits on the reference for a model or a game of unknown speed."""
    return ReferenceSettings(
        mode, None if mode == "exact" else _AUTO_MAX_ROWS, max(2048, (4 if index == SHAPLEY else 8) * players)
    )
