"""The loader behind `dataset=prompt_game`: shipped tables of every coalition's value, which need no model."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bones.games.answer import AnswerGame
from bones.modalities.plain.source import PlainGame
from bones.modalities.plain.value_tables import looked_up
from bones.support.errors import BonesError
from bones.support.tensor_files import read_tensors

FILE = Path(__file__).with_name("prompt_game.safetensors")


class TabulatedAnswers(AnswerGame):
    """`tables[i]` [2^d] holds prompt i's values, by a coalition's bit mask. A shorter table is repeated."""

    def __init__(self, tables: Tensor, tokens: Tensor) -> None:
        super().__init__(tables.shape[1].bit_length() - 1, tokens)
        self.tables = tables

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return looked_up(self.tables, x, keep)


class PromptTables:
    """Loads the tables that `scripts/prompt_tables.py` computed. Each is named by its question's id."""

    def load(self, rng: np.random.Generator) -> PlainGame:
        if (tensors := read_tensors(FILE)) is None:
            raise BonesError(f"{FILE} is missing or damaged. Install BONES again.")
        count = sum(name.endswith(".values") for name in tensors)
        values, tokens, relevant, ids = (
            [tensors[f"{number}.{name}"] for number in range(count)]
            for name in ("values", "tokens", "relevant", "id")
        )
        longest = max(map(len, values))
        tables = torch.stack([each.repeat(longest // len(each)) for each in values])
        return PlainGame(
            game=TabulatedAnswers(tables, torch.stack(tokens)),
            x=torch.arange(count)[:, None],
            key=tensors,
            names=tuple(bytes(each.tolist()).hex() for each in ids),
            sizes=tuple(map(len, relevant)),
            relevant=pad_sequence(relevant, batch_first=True),
        )
