"""The base class of games whose value is the log-probability of a language model's answer."""

from torch import Tensor

from bones.games.game import Game


class AnswerGame(Game):
    """Instance [i] is prompt i, whose answer has `tokens[i]` tokens.

    They are 0 if a user's function scores the answer, since its scores may be of any kind.
    """

    def __init__(self, players: int, tokens: Tensor) -> None:
        super().__init__(players, 1, chunk_rows=2**16)
        self.tokens = tokens
