import pytest
import torch
from torch.testing import assert_close

from bones.explainers.neural.fastshap import SurrogateFastSHAP
from bones.games.masked import MaskedGame
from bones.games.players import numbered_players
from bones.games.surrogate_training import train_surrogate
from bones.models.model import Model
from tests.helpers.common import Function, explain, make_task, rng

# The second column repeats the first, which is all that the model reads.
ROWS = torch.from_numpy(rng().choice([-1.0, 1.0], size=(2000, 2)))[:, [0, 0, 1]]
NETWORK = Function(lambda rows: torch.stack([rows[:, 0], -rows[:, 0]], dim=1))
X = torch.tensor([[1.0, 1.0, -1.0]]).double()


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_a_surrogate_learns_conditional_removal(output):
    model = Model(NETWORK, output)
    players = numbered_players(3)
    game = MaskedGame(
        Model(train_surrogate(model, ROWS, players, 800, rng(), lambda *_: None), output), players, 2
    )
    keep = torch.tensor([[[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 1, 1]]]).bool()
    mean, own = model(ROWS).mean(0), model(X)[0]
    assert_close(game(X, keep)[0], torch.stack([mean, mean, own, own]), atol=0.05, rtol=0)


def test_fastshap_on_a_surrogate_credits_a_column_that_the_model_never_reads():
    task = make_task(NETWORK, ROWS[:500], train=ROWS)
    total = task.game.total(X, torch.tensor([0])).item()
    values = explain(SurrogateFastSHAP(steps=200, surrogate_steps=300), task, X).values
    assert values[0].tolist() == pytest.approx([total / 2, total / 2, 0], abs=0.03)
    assert task.game.shapley_values(X)[0, :, 0].tolist() == pytest.approx([total, 0, 0])
