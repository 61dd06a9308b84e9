"""DeepLIFT's rules: for each operation, a linear map that takes its inputs' changes to its output's.

A rule sees the operation's arguments, with `Activations` in place of each that depends on the model's
input. It returns the linearised operation, applied to the changes' carriers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

aten = torch.ops.aten


@dataclass(frozen=True)
class Activations:
    """A tensor at the `instance` and at the `baseline`. Only the gradient of `carrier` has a meaning."""

    instance: Any
    baseline: Any
    carrier: Any


Operation = Callable[..., Any]
Rule = Callable[[Operation, tuple[Any, ...], Activations], Any]
"""(the operation, its arguments, its output without a carrier) -> the output's carrier"""


def select_field(arguments: Any, side: str) -> Any:
    """Returns nested arguments with every `Activations` replaced by one of its fields."""
    return map_aggregate(arguments, lambda one: getattr(one, side) if isinstance(one, Activations) else one)


def _linear(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    return operation(*select_field(arguments, "carrier"))


def _product(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    """Multiplies each factor by the other's midpoint, which gives the two factors their Shapley values."""
    first, second, *rest = arguments
    if not (isinstance(first, Activations) and isinstance(second, Activations)):
        return _linear(operation, arguments, output)
    rest = select_field(rest, "instance")
    through_first = operation(first.carrier, _midpoint(second), *rest)
    return through_first + operation(_midpoint(first), second.carrier, *rest)


def _quotient(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    """Treats a quotient as a product with the divisor's reciprocal."""
    dividend, divisor = arguments
    if not isinstance(divisor, Activations):
        return _linear(operation, arguments, output)
    slope = -1 / (divisor.instance * divisor.baseline)
    reciprocal = Activations(1 / divisor.instance, 1 / divisor.baseline, slope * divisor.carrier)
    return _product(torch.mul, (dividend, reciprocal), output)


def _rescale(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    """Uses the output's change divided by the input's, or the gradient where the input hardly changes."""
    given, *settings = arguments
    step = given.instance - given.baseline
    # Relative to the values: below this, rounding spoils the ratio more than curvature does the gradient.
    tiny = step.abs() <= torch.finfo(step.dtype).eps ** 0.75 * (given.instance.abs() + given.baseline.abs())
    gradient = torch.func.grad(lambda point: operation(point, *settings).sum())(given.instance)
    ratio = (output.instance - output.baseline) / torch.where(tiny, 1, step)
    # An input that does not change contributes nothing, even where the gradient is infinite.
    return torch.where(tiny, gradient.nan_to_num(0, 0, 0), ratio) * given.carrier


def _log_softmax(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    return _through_softmax(*arguments[:2])[0]


def _softmax(operation: Operation, arguments: tuple[Any, ...], output: Activations) -> Any:
    logarithms, slopes = _through_softmax(*arguments[:2])
    return slopes * logarithms


def _through_softmax(logits: Activations, dim: int) -> tuple[Tensor, Tensor]:
    """Returns the carrier of log p, and the rescale rule's slopes from log p to p.

    The changes of p add up to zero, so the normaliser changes by the mean of the logits' changes under
    those slopes. Unlike a product with 1 / sum(exp), this ignores a shift of all logits, stays bounded,
    and for two classes is the sigmoid's rescale rule.
    """
    first, second = logits.instance.log_softmax(dim), logits.baseline.log_softmax(dim)
    gap = (first - second).abs().nan_to_num(0).clamp(min=1e-12)  # Masked entries are -inf on both sides.
    slopes = torch.maximum(first, second).exp() * -torch.expm1(-gap) / gap
    normaliser = (slopes / slopes.sum(dim, keepdim=True) * logits.carrier).sum(dim, keepdim=True)
    return logits.carrier - normaliser, slopes


def _midpoint(change: Activations) -> Tensor:
    return (change.instance + change.baseline) / 2


_NAMES: dict[Rule, str] = {
    _linear: """
        add sub rsub neg sum mean cumsum avg_pool2d _adaptive_avg_pool2d
        view _unsafe_view permute transpose t expand squeeze unsqueeze repeat flip roll constant_pad_nd
        cat stack slice select split split_with_sizes unbind index index_select gather where masked_fill
        slice_scatter select_scatter clone alias detach _to_copy
    """,
    _product: "mul mm bmm mv dot convolution",
    _quotient: "div",
    _rescale: """
        relu leaky_relu _prelu_kernel elu celu gelu silu mish softplus sigmoid tanh threshold
        hardtanh hardsigmoid hardswish clamp clamp_min clamp_max
        abs pow sqrt rsqrt reciprocal exp expm1 log log1p erf sin cos
    """,
    _softmax: "_softmax _safe_softmax",
    _log_softmax: "_log_softmax",
}
_RULES = {getattr(aten, name): rule for rule, names in _NAMES.items() for name in names.split()}


def rule_for(operation: Any, varying: list[bool], settings: dict[str, Any]) -> Rule | None:
    """Returns the operation's rule, or None. `varying` marks the arguments that depend on the input."""
    rule = _RULES.get(getattr(operation, "overloadpacket", None))
    rounds = settings.get("rounding_mode") or not (settings.get("dtype") or torch.float32).is_floating_point
    if rounds or (rule is _rescale and any(varying[1:])) or (rule is _product and any(varying[2:])):
        return None
    return rule
