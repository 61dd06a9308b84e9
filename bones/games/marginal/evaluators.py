"""Selects how a marginal game is evaluated: by a shortcut that passes its trial, or by the model itself."""

import torch
from torch import Tensor

from bones.games.marginal.game import CHUNKS_PER_BLOCK, MarginalGame
from bones.games.marginal.perceptron import PerceptronGame
from bones.games.marginal.single_thread import SingleThreadMarginalGame
from bones.games.marginal.trees import on_trees, tree_game
from bones.games.marginal.trial import Trial
from bones.games.players import Players, numbered_players, split_encoder
from bones.models.model import Model
from bones.models.networks.numpy_module import NumpyModule
from bones.support.console import warn

_CPU_ROWS_PER_THREAD = 4096
_GPU_ROWS, _TRIAL_ROWS, _SHARE_OF_GPU = 2**20, 64, 1 / 16
_NUMPY_ROWS = 16_384  # scikit-learn checks its input for as long as it takes to predict thousands of rows.
_COLUMNS_OF_A_WHOLE_CHUNK = 1000


def marginal_game(
    model: Model,
    background: Tensor,
    chunk_rows: int | None = None,
    players: Players | None = None,
    x: Tensor | None = None,
) -> MarginalGame:
    """Returns the marginal game over `background` [b, columns], with the fastest accurate evaluator.

    A shortcut is tested on the instances `x` [n, columns], or on the background alone if none are given.
    """
    is_numpy = any(isinstance(part, NumpyModule) for part in model.network.modules())
    chunk_rows = chunk_rows or _chunk_rows(model, background, is_numpy)
    players = players or numbered_players(background.shape[1])
    x = background.roll(1, 0) if x is None else x
    if model.trees is not None:
        trial = Trial(model, x, background, players)
        if trial.accepts(trial.outputs(on_trees(model))):
            return tree_game(model, background, players)
        warn("the model rounds its sums coarsely beside their spread, so it takes the slower, general path.")
    if is_numpy:
        return SingleThreadMarginalGame(model, background, chunk_rows, players)
    layers = split_encoder(model, players)[1].affine_layers()
    if layers is not None and len(layers) >= 2:
        game = PerceptronGame(model, background, layers, chunk_rows, players)
        trial = Trial(model, x, background, players)
        found = game.against_rows(trial.x, trial.keep, trial.index)
        if trial.accepts(found) and not game.has_extreme_cells(trial.x, trial.index):
            return game
    return MarginalGame(model, background, chunk_rows, players)


def _chunk_rows(model: Model, background: Tensor, is_numpy: bool) -> int:
    rows = _CPU_ROWS_PER_THREAD * torch.get_num_threads()
    if is_numpy:
        rows = max(rows, _NUMPY_ROWS)
    elif background.is_cuda:
        rows = _rows_that_fit(model, background[:1])
    return max(1, rows // -(-background.shape[1] // _COLUMNS_OF_A_WHOLE_CHUNK))


@torch.no_grad()
def _rows_that_fit(model: Model, row: Tensor) -> int:
    """Returns a number of rows, a power of two, whose activations take a small share of the GPU's memory.

    Enumeration builds a whole block of chunks at once, so those rows count too.
    """

    def allocated() -> int:
        return int(torch.cuda.memory_stats(row.device).get("allocated_bytes.all.allocated", 0))

    rows = row.repeat(_TRIAL_ROWS, 1)
    model.network(rows.clone())  # The libraries allocate their workspaces on the first call.
    before = allocated()
    model.network(rows)
    each = (allocated() - before) / _TRIAL_ROWS + CHUNKS_PER_BLOCK * row.nbytes
    room = _SHARE_OF_GPU * torch.cuda.get_device_properties(row.device).total_memory
    return min(_GPU_ROWS, 1 << max(0, int(room / each).bit_length() - 1))
