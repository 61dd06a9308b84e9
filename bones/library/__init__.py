"""The Python interface, which computes attributions and scores in memory and writes nothing to disk."""

from bones.library.api import compare, compare_games, explain
from bones.library.results import Comparison, Explanation

__all__ = ["Comparison", "Explanation", "compare", "compare_games", "explain"]
