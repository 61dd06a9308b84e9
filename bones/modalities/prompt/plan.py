"""The plan for prompts."""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from bones.explainers.base import Estimate
from bones.games.enumeration import enumerated_rows
from bones.games.game import with_players
from bones.modalities.plain.plan import refuse_game_settings, without_black_box
from bones.modalities.prompt.blackbox import CausalLM
from bones.modalities.prompt.dataset import PromptDataset
from bones.modalities.prompt.game import LogProbability, PromptGame
from bones.problem.plan import BuiltGame, Plan, ProblemSpec
from bones.support.errors import BonesError

_USUAL_COUNT = 10
_MOST_EXACT_SOURCES = {"cpu": 10, "cuda": 14}


class PromptPlan(Plan):
    """Explains the dataset's first `instances` prompts. The players are their sources."""

    output = LogProbability()
    usual_budget = 64

    def __init__(self, spec: ProblemSpec, source: PromptDataset) -> None:
        recipe: object = spec.blackbox
        if not isinstance(recipe, CausalLM):
            raise BonesError("The dataset holds prompts, which need blackbox=causal_lm.")
        refuse_game_settings(spec, "The game on a prompt")
        count = spec.instances if isinstance(spec.instances, int) else min(_USUAL_COUNT, len(source.prompts))
        if count > len(source.prompts):
            raise BonesError(
                f"instances={count} is more than the {len(source.prompts)} prompts that there are."
            )
        self.recipe, self.prompts = recipe, list(source.prompts[:count])
        self.x = torch.arange(count)[:, None]
        self.background = self.train = self.x[:0]
        self.set_sizes([len(prompt.pieces) for prompt in self.prompts], "source")
        labels = [torch.tensor(each.relevant or [False] * len(each.pieces)) for each in self.prompts]
        self.relevant = pad_sequence(labels, batch_first=True)
        super().__init__(spec, source)

    def build(self) -> BuiltGame:
        model, self.prompts, key = self.recipe.build(self.prompts, self.spec.device)
        tokens = torch.tensor([len(model.answer_tokens(each.answer or "")[0]) for each in self.prompts])
        scorers, sizes = list(map(model.scorer, self.prompts)), [len(each.pieces) for each in self.prompts]
        return without_black_box(self, with_players(PromptGame(scorers, sizes, tokens), self.players), key)

    def most_exact_rows(self) -> float:
        usual = enumerated_rows(len(self.x), _MOST_EXACT_SOURCES[self.spec.device.type])
        return self.spec.reference.max_rows or usual

    def describe_game(self) -> list[str]:
        return [self.counted_players("source")]

    def settled_game(self) -> dict[str, Any]:
        return super().settled_game() | {"removal": "auto", "output": "value"}

    def params(self) -> dict[str, object]:
        return super().params() | {"game.removal": "delete"}

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        return {
            "spans": [each.sources + [""] * (len(self.players) - len(each.pieces)) for each in self.prompts],
            "questions": [each.question for each in self.prompts],
            "answers": [each.answer for each in self.prompts],
        }


PLAN = PromptPlan
