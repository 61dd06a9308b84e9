"""The specification of a problem, which finds the plan for its modality."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from bones.models.output import OUTPUTS, Output
from bones.problem.plan import Plan, ProblemInputs
from bones.problem.removal import Removal
from bones.support.discovery import modality_module, modality_names
from bones.support.errors import BonesError, not_known
from bones.support.runtime import stream

_DEFAULT_REMOVALS = ("auto", "marginal")


class ProblemSpec(ProblemInputs):
    """The inputs of a problem, as the command line, the library and `bones check` pass them."""

    @cached_property
    def plan(self) -> Plan:
        """Loads the data and validates the settings. Nothing is trained."""
        game = self.game
        if self.output is not None:
            game = replace(game, output=_base_of(self.output))
        if self.removal is not None:
            _require_instance("removal", self.removal, Removal)
            game = replace(game, removal="auto")
        removal = game.removal
        # Only a rule that is not the default needs every modality to be imported.
        if removal not in _DEFAULT_REMOVALS and not any(removal in _rules(name) for name in modality_names()):
            known = {"auto", *(rule for name in modality_names() for rule in _rules(name))}
            raise not_known("game.removal", removal, known)
        source = self.source.load(stream(self.seed, "split"))
        if (rules := _rules(source.modality)) and removal not in ("auto", *rules):
            other = next(name for name in modality_names() if removal in _rules(name))
            advice = f"On {source.modality}s use one of {', '.join(rules)}."
            raise BonesError(f"game.removal={removal} is for {other}s. {advice}")
        # The plan gets a copy, since a reference cycle would keep the data alive after the job.
        module: Any = modality_module(source.modality, "plan")
        return module.PLAN(replace(self, game=game), source)


def _rules(modality: str) -> list[str]:
    module = modality_module(modality, "plan")
    return [rule.name for rule in module.PLAN.removals] if module else []


def _base_of(output: Output) -> Any:
    """Validates a user's output, and returns the name of the built-in output that it transforms."""
    _require_instance("output", output, Output)
    if output.name in OUTPUTS and not output.is_built_in:
        raise BonesError(f"{type(output).__name__} has the name of the built-in output {output}. Rename it.")
    return output.origin.name


def _require_instance(key: str, given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise BonesError(f"The {key} must be an instance of a bones.{kind.__name__}, not {given!r}.")
