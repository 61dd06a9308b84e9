"""The number that a game explains: a probability, a logit, a margin, a value, or a function of one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from bones.models.networks.link import Link
from bones.support.errors import BonesError, not_known, reworded


class Output(ABC):
    """The explained output, defined as a function of a built-in one. Only `transform` is required.

    The function is applied to each model row, before the game averages over the removed features. No shortcut
    for trees or perceptrons applies to it, so the game calls the model itself.

    Examples:
        >>> import bones
        >>> class Squared(bones.Output):
        ...     base = "value"
        ...     def transform(self, values):
        ...         return values**2
        >>> bones.explain(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], "exact", output=Squared()).array
        array([[3., 6.]])
    """

    base: ClassVar[str] = "probability"
    """The built-in output that `transform` receives: `probability`, `logit`, `margin` or `value`."""

    name: ClassVar[str]
    """The output's name in runs and plots. The default is the name of the class."""

    is_built_in: ClassVar[bool] = False
    is_probability: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def transform(self, values: Tensor) -> Tensor:
        """Returns the output [N, C], or [N, 1] if it is the same for every class.

        Args:
            values: The `base` output [N, C] of N model rows, in float64. Rows must not affect each other.
        """

    @property
    def origin(self) -> "BuiltInOutput":
        """The built-in output that `base` names."""
        if self.base not in OUTPUTS:
            raise not_known(f"{self.name}.base", self.base, OUTPUTS)
        return OUTPUTS[self.base]

    def __call__(self, returned: Tensor, link: Link) -> Tensor:
        """Returns the output [..., C].

        Args:
            returned: What the network returned, [..., K].
            link: Describes what the network returns.
        """
        base = self.origin(returned, link)
        rows = base.flatten(0, -2).to(torch.float64, copy=True)
        with reworded(f"{self.name}.transform failed"):
            values = self.transform(rows)
        if not isinstance(values, Tensor) or values.shape not in (rows.shape, (len(rows), 1)):
            found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise BonesError(f"{self.name}.transform must return a tensor {list(rows.shape)}, not {found}.")
        return values.double().expand_as(rows).reshape(base.shape)


@dataclass(frozen=True)
class BuiltInOutput(Output):
    """An output that the shortcuts can compute: the model's scores, or their softmax if it `is_probability`.

    With `uses_scores` it comes from the scores behind a black box's probabilities, if there are any, and with
    `uses_margin` from a booster's raw score.
    """

    is_built_in = True
    is_for_regression: ClassVar[bool] = False
    uses_scores: ClassVar[bool] = False
    uses_margin: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if BuiltInOutput not in cls.__bases__:  # The shortcuts would ignore whatever it overrides.
            raise TypeError(f"{cls.__name__} must subclass bones.Output, and name its base output.")
        cls.base = cls.name

    def transform(self, values: Tensor) -> Tensor:
        return values

    def __call__(self, returned: Tensor, link: Link) -> Tensor:
        return link.scores(returned)

    def is_linear(self, link: Link) -> bool:
        """Returns whether the output is what the model returns, up to a sign and a constant."""
        return link.returns_scores


class Probability(BuiltInOutput):
    """Each class's probability."""

    name, is_probability = "probability", True

    def __call__(self, returned: Tensor, link: Link) -> Tensor:
        return link.probabilities(returned)

    def is_linear(self, link: Link) -> bool:
        return link.returns == "probabilities"


class Logit(BuiltInOutput):
    """Each class's logit, or its log-odds if the model returns probabilities."""

    name, uses_scores = "logit", True


class Margin(BuiltInOutput):
    """The raw score of boosted trees."""

    name, uses_margin = "margin", True


class Value(BuiltInOutput):
    """A regressor's prediction, or the value of a plain game."""

    name, is_for_regression = "value", True


PROBABILITY, LOGIT, MARGIN, VALUE = Probability(), Logit(), Margin(), Value()
OUTPUTS = {output.name: output for output in (PROBABILITY, LOGIT, MARGIN, VALUE)}


def as_output(output: Output | str) -> Output:
    """Returns the output itself, or the built-in one of that name."""
    return OUTPUTS[output] if isinstance(output, str) else output
