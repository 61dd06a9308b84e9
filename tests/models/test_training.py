import itertools

import pytest
import torch
from torch import nn

from bones.models.training.loop import Learner, Schedule
from bones.support.checkpoints import checkpoints, resumable
from bones.support.errors import BonesError
from bones.support.runtime import CPU


class Constant(Learner):
    """Fits one number, starting from 0, to the batch."""

    def __init__(self, steps=200):
        network = nn.ParameterList([torch.zeros(())])
        self.points = []
        super().__init__(network, Schedule(steps, 0.2, 0), lambda *point: self.points.append(point))

    def loss(self, batch):
        return (self.network[0] - batch).square()


def learned(held_out, target=5.0):
    learner = Constant()
    learner.learn(itertools.repeat(torch.tensor([target])), CPU, held_out)
    return learner


def test_it_converges_reports_its_curves_and_ends_frozen():
    learner = learned([torch.full((4,), 5.0)])
    assert learner.network[0].item() == pytest.approx(5, abs=0.05)
    assert [step for step, _, curves in learner.points if curves] == list(range(5, 201, 5))
    first, *_, last = (curves["held_out_loss"] for _, _, curves in learner.points if curves)
    assert last < first / 100
    assert not learner.network.training and not learner.network[0].requires_grad


def test_clear_overfitting_is_undone():
    assert learned([2 + torch.linspace(-0.1, 0.1, 20)]).network[0].item() == pytest.approx(2, abs=0.3)


def test_a_noisy_minimum_is_not_trusted():
    assert learned([2 + torch.linspace(-50, 50, 20)]).network[0].item() == pytest.approx(5, abs=0.05)


def test_divergence_is_an_error():
    with pytest.raises(BonesError, match="diverged"):
        learned([], target=torch.nan)


def test_a_checkpoint_from_a_gpu_is_taken_up_on_a_cpu(tmp_path):
    state = {"weights/0": torch.tensor(4.0), "step": torch.tensor(150), "random": torch.zeros(16).byte()}
    with resumable(tmp_path):
        checkpoints().save("training", state)
        (learner := Constant()).learn_resumably(itertools.repeat(lambda: torch.tensor([5.0])), CPU)
    assert learner.points[0][0] > 150 and 4 < learner.network[0].item() < 5.5
