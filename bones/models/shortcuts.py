"""The rule for all shortcuts: they must reproduce the model to a small share of its outputs' spread.

Shapley values are built from differences between outputs. An error that is small relative to the outputs'
magnitude can therefore still exceed the values.
"""

from torch import Tensor

SHARE_OF_SPREAD, SHARE_IN_WIDE_GAMES = 3e-5, 3e-4
_FLOAT64_ROUNDING = 2.0**-46


def reproduces(found: Tensor, expected: Tensor, share: float = SHARE_OF_SPREAD) -> bool:
    """Returns whether a shortcut's outputs [N, C] match the model's to a `share` of each column's range."""
    if found.shape != expected.shape:
        return False
    return is_within((found - expected).abs().amax(0), share * value_range(expected, 0), expected)


def value_range(values: Tensor, axis: int) -> Tensor:
    """Returns the maximum minus the minimum along an axis."""
    return values.amax(axis) - values.amin(axis)


def is_within(errors: Tensor, allowed: Tensor, outputs: Tensor) -> bool:
    """Returns whether all errors are allowed. Float64 rounding always is, since the general path has it."""
    return bool((errors <= allowed + _FLOAT64_ROUNDING * outputs.abs().max()).all())
