"""The Python interface, which computes attributions and scores in memory."""

from bones.library.api import compare, explain, fit
from bones.library.comparison_results import Comparison
from bones.library.fitted import FittedExplainer
from bones.library.games import compare_games, explain_game, explain_prompt
from bones.library.loading import load
from bones.library.results import Explanation

__all__ = [
    "Comparison",
    "Explanation",
    "FittedExplainer",
    "compare",
    "compare_games",
    "explain",
    "explain_game",
    "explain_prompt",
    "fit",
    "load",
]
