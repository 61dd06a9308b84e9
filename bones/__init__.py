"""BONES: a benchmark of neural and traditional Shapley value estimators.

The names below are the public API: what it takes to use BONES as a library and to write an explainer. They
load on first use, so that the command line starts without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bones.errors import BonesError
    from bones.explainers.base import Estimate, Explainer, Task
    from bones.games.game import Game
    from bones.library import Comparison, Explanation, compare, explain

__all__ = [
    "BonesError",
    "Comparison",
    "Estimate",
    "Explainer",
    "Explanation",
    "Game",
    "Task",
    "compare",
    "explain",
]

_HOMES = {
    "BonesError": "bones.errors",
    "Estimate": "bones.explainers.base",
    "Explainer": "bones.explainers.base",
    "Game": "bones.games.game",
    "Task": "bones.explainers.base",
    **dict.fromkeys(["Comparison", "Explanation", "compare", "explain"], "bones.library"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bones' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
