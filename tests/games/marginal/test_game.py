import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import MarginalGame
from bones.models.meter import Meter, OverBudgetError
from bones.models.model import Model
from bones.models.networks.mlp import Standardise
from bones.models.networks.numpy_module import NumpyModule
from bones.support.runtime import threads
from tests.helpers.common import Function, marginal_value, normal, perceptron, rng

X, BACKGROUND = normal(3, 5), normal(7, 5, seed=1)
KEEP = normal(3, 20, 5, seed=2) > 0
MODELS = [
    Model(perceptron(5, 8, 8, classes), output) for classes in (2, 3) for output in ("probability", "logit")
]


def by_hand(model, x, keep, background):
    return torch.stack(
        [
            torch.stack(
                [marginal_value(model, row, background, z.nonzero()[:, 0].tolist()) for z in coalitions]
            )
            for row, coalitions in zip(x, keep, strict=True)
        ]
    )


@pytest.mark.parametrize("chunk_rows", [1, 45, 300, 8192])
@pytest.mark.parametrize("make", [MarginalGame, marginal_game])
@pytest.mark.parametrize("model", MODELS)
def test_values_are_background_means_at_any_chunk_size(model, make, chunk_rows):
    game = make(model, BACKGROUND, chunk_rows)
    expected = by_hand(model, X, KEEP, BACKGROUND)
    assert_close(game(X, KEEP), expected, atol=1e-6, rtol=0)
    components = [game.component(X, KEEP, torch.full((3, 20), row)) for row in range(7)]
    assert_close(torch.stack(components).mean(0), expected, atol=1e-6, rtol=0)
    assert_close(game.ends(X), (model(BACKGROUND).mean(0).expand(3, -1), model(X)))


def test_the_fast_path_is_as_precise_on_columns_far_from_zero():
    x, background = 1e9 + X, 1e9 + BACKGROUND
    model = Model(nn.Sequential(Standardise(background), perceptron(5, 8, 2).float()))
    fast, general = marginal_game(model, background), MarginalGame(model, background)
    index = torch.zeros(3, 20, dtype=torch.long)
    assert_close(fast(x, KEEP), general(x, KEEP), atol=1e-6, rtol=0)
    assert_close(fast.component(x, KEEP, index), general.component(x, KEEP, index), atol=1e-6, rtol=0)
    assert_close(fast.shapley_values(x), general.shapley_values(x), atol=1e-6, rtol=0)


def test_samples_average_to_the_game():
    game = marginal_game(MODELS[0], BACKGROUND)
    samples = game.sample(X, KEEP[:, :1].expand(-1, 20_000, -1), rng())
    assert ((samples.mean(1) - game(X, KEEP)[:, 0]).abs() < 4 * samples.std(1) / 20_000**0.5 + 1e-6).all()


def test_the_meter_counts_the_rows_that_the_model_sees_and_chunks_bound_them():
    seen = []
    network = Function(lambda rows: (seen.append(len(rows)), rows[:, :2])[1])
    game = marginal_game(Model(network), BACKGROUND, chunk_rows=30)
    seen.clear()
    game(X, KEEP), game.sample(X, KEEP, rng()), game.ends(X), game.shapley_values(X)
    assert game.meter.rows == sum(seen) == 60 * 7 + 60 + 3 + 3 * 7 * 2**5
    assert max(seen) <= 30


def test_work_past_the_limit_is_refused():
    game = marginal_game(MODELS[0], BACKGROUND).metered(Meter(limit=60 * 7 - 1))
    with pytest.raises(OverBudgetError):
        game(X, KEEP)


@pytest.mark.parametrize("keep", [KEEP.float(), KEEP[0], KEEP[:2], KEEP[..., :4]])
def test_malformed_coalitions_are_named(keep):
    with pytest.raises(ValueError, match=r"bool tensor of shape \[3, M, 5\]"):
        marginal_game(MODELS[0], BACKGROUND)(X, keep)


def test_another_librarys_model_gets_every_thread_while_rows_are_mixed_on_one(monkeypatch):
    for_model, for_mixing, where = set(), set(), torch.where

    def function(rows):
        for_model.add(torch.get_num_threads())
        return rows.prod(1)

    model = Model(NumpyModule(function), "value")
    game, plain = marginal_game(model, BACKGROUND), MarginalGame(model, BACKGROUND)
    expected = plain(X, KEEP), plain.shapley_values(X)
    for_model.clear()
    monkeypatch.setattr(
        torch, "where", lambda *given: for_mixing.add(torch.get_num_threads()) or where(*given)
    )
    with threads(3):
        assert_close((game(X, KEEP), game.shapley_values(X)), expected)
        assert (for_model, for_mixing, torch.get_num_threads()) == ({3}, {1}, 3)
