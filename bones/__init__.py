"""BONES: a benchmark of neural and traditional Shapley value estimators.

The names below are the public API, for using BONES as a library and for writing an explainer, a metric, a
removal rule or an output. They are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bones.explainers.base import Estimate, Explainer, Task
    from bones.explainers.per_row import per_row
    from bones.games.game import Game
    from bones.games.index import Index
    from bones.library import (
        Comparison,
        Explanation,
        FittedExplainer,
        compare,
        compare_games,
        explain,
        explain_game,
        explain_prompt,
        fit,
        load,
    )
    from bones.metrics.base import Metric
    from bones.models.output import Output
    from bones.problem.problem import Problem
    from bones.problem.removal import Removal, RemovalContext
    from bones.support.errors import BonesError
    from bones.tracking.serving.library import to_mlflow

__all__ = [
    "BonesError",
    "Comparison",
    "Estimate",
    "Explainer",
    "Explanation",
    "FittedExplainer",
    "Game",
    "Index",
    "Metric",
    "Output",
    "Problem",
    "Removal",
    "RemovalContext",
    "Task",
    "compare",
    "compare_games",
    "explain",
    "explain_game",
    "explain_prompt",
    "fit",
    "load",
    "per_row",
    "to_mlflow",
]

_MODULES = (
    "support.errors",
    "models.output",
    "games.game",
    "explainers.base",
    "explainers.per_row",
    "problem.removal",
    "problem.problem",
    "metrics.base",
    "library",
    "tracking.serving.library",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bones' has no attribute {name!r}")
    modules = (import_module(f"bones.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
