import numpy as np
import pytest
import torch
from scipy.special import log_expit

import bones
from bones.explainers.traditional.context import ContextCite
from bones.modalities.prompt.tables import TabulatedAnswers
from bones.models.model import Model
from tests.helpers.common import explain, rng

KEEP = (np.arange(64)[:, None] >> np.arange(6)) & 1
WEIGHTS = np.array([4, -2, 1, 0.1, 0, 0])


def test_leaving_one_out_gives_the_last_marginal_contribution():
    found = bones.explain_game(lambda keep: (keep @ [1, 2, 3]) ** 2, 3, "leave_one_out")
    assert found.values.to_numpy().tolist() == [[36 - 25, 36 - 16, 36 - 9]]


def test_context_cite_without_its_penalty_converges_to_banzhaf_values():
    table = rng().normal(size=64)
    banzhaf = [table[KEEP[:, j] == 1].mean() - table[KEEP[:, j] == 0].mean() for j in range(6)]
    options = {"budget": 50_000, "settings": {"alpha": 1e-8}, "index": "banzhaf"}
    found = bones.explain_game(lambda keep: table[keep @ 2 ** np.arange(6)], 6, "context_cite", **options)
    assert found.values.to_numpy()[0] == pytest.approx(banzhaf, abs=0.03)


def test_context_cite_fits_an_answers_logit_per_token():
    """A standardised mask has twice the step of a plain one, so the penalty takes 2 alpha per token."""
    game = TabulatedAnswers(torch.from_numpy(log_expit(KEEP @ WEIGHTS - 1))[None], torch.tensor([10]))
    x = torch.zeros(1, 1, dtype=torch.long)
    task = bones.Task(game, Model(torch.nn.Identity()), x, x, 20_000)
    shrunk = np.sign(WEIGHTS) * (np.abs(WEIGHTS) - 2 * 0.01 * 10).clip(0)
    assert explain(ContextCite(), task, x).values[0].numpy() == pytest.approx(shrunk, abs=0.01)
