"""The marginal game of a model that another library runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bones.games.marginal.game import MarginalGame
from bones.games.players import Players
from bones.models.model import Model
from bones.models.networks.numpy_module import NumpyModule
from bones.support.runtime import threads


class SingleThreadMarginalGame(MarginalGame, classwise=True):
    """Builds the masked rows on one thread, and leaves the cores to the model.

    The idle threads of torch and of NumPy's BLAS both spin while they wait. When the two libraries
    alternate, each blocks the other, and the game is slower than on a single core.
    """

    _model_threads: int | None = None

    def __init__(self, model: Model, background: Tensor, chunk_rows: int, players: Players) -> None:
        super().__init__(model, background, chunk_rows, players)
        self.has_row_cache = isinstance(model.network, NumpyModule) and model.network.cache is not None

    def shapley_values(self, x: Tensor) -> Tensor:
        with self._on_one_thread():
            return super().shapley_values(x)

    def _in_chunks(
        self, x: Tensor, keep: Tensor, rows_each: int, evaluate: Callable[[slice, slice], Tensor]
    ) -> Tensor:
        with self._on_one_thread():
            return super()._in_chunks(x, keep, rows_each, evaluate)

    def _call_model(self, model: Model, rows: Tensor) -> Tensor:
        with threads(self._model_threads):  # The model may be a function that uses torch itself.
            return super()._call_model(model, rows)

    @contextmanager
    def _on_one_thread(self) -> Iterator[None]:
        self._model_threads = torch.get_num_threads()
        with threads(1):
            yield
