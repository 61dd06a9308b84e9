"""A user's torch model gives the same values on either device, wherever its code puts its tensors."""

import numpy as np
import pytest
import torch
from torch import nn

import bones
from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import CHUNKS_PER_BLOCK
from bones.models.model import Model
from bones.models.user_models.exported import Exported
from tests.helpers.common import normal

X, BACKGROUND, WEIGHTS = normal(2, 3).float(), normal(4, 3, seed=1).float(), torch.tensor([1.0, -2.0, 3.0])
EXPECTED = ((X - BACKGROUND.mean(0)) * WEIGHTS).numpy()


class WithAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = WEIGHTS.clone()

    def forward(self, rows):
        return (rows * self.weights).sum(1)


class TiedToDevice(WithAttribute):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def forward(self, rows):
        return super().forward(rows + torch.zeros(3, device=self.device))


def assert_explained(model, device, **options):
    for explainer in ("exact", "gradient_shap"):
        found = bones.explain(model, X, BACKGROUND, explainer, device=device, returns="values", **options)
        np.testing.assert_allclose(found.values, EXPECTED, atol=1e-5)


def test_a_plain_attribute_moves_with_its_module(gpu, capsys):
    assert_explained(model := WithAttribute(), "auto")
    assert "stays on the CPU" not in capsys.readouterr().err and model.weights.is_cpu


def test_code_for_the_cpu_stays_there(gpu, capsys):
    assert_explained(lambda rows: (rows * WEIGHTS).sum(1), "auto", takes="tensor")
    assert_explained(TiedToDevice("cpu"), "gpu")
    assert "stays on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_code_for_the_gpu_stays_there(gpu, device):
    weights, tied = WEIGHTS.to(gpu), TiedToDevice(gpu)
    tied.weights = weights
    assert_explained(lambda rows: (rows * weights).sum(1), device, takes="tensor")
    assert_explained(tied, device)


@pytest.fixture
def exported(tmp_path):
    program = torch.export.export(TiedToDevice("cpu"), (X,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, tmp_path / "model.pt2")
    return Exported(tmp_path / "model.pt2")


def test_an_exported_program_moves_with_the_devices_in_its_calls(exported, gpu, capsys):
    assert_explained(exported, "gpu")
    assert "stays on the CPU" not in capsys.readouterr().err


def test_a_chunk_of_rows_takes_a_sixteenth_of_the_gpu_at_most(gpu, monkeypatch):
    network = nn.Sequential(nn.Linear(3, 4096), nn.Tanh(), nn.Linear(4096, 2)).to(gpu)
    if "Simulated" in torch.cuda.get_device_name():
        rows = []
        network.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
        counts = lambda _: {"allocated_bytes.all.allocated": sum(rows) * 2 * 4096 * 4}  # noqa: E731
        monkeypatch.setattr(torch.cuda, "memory_stats", counts)
    share = marginal_game(Model(network), BACKGROUND.to(gpu)).chunk_rows * 2 * 4096 * 4
    assert 1 / 40 < share / torch.cuda.get_device_properties(gpu).total_memory <= 1 / 16


def test_a_block_of_a_wide_tables_rows_takes_a_sixteenth_of_the_gpu_at_most(gpu):
    network = nn.Sequential(nn.Linear(1000, 2), nn.Tanh()).double().to(gpu)
    game = marginal_game(Model(network), normal(4, 1000).to(gpu))
    share = CHUNKS_PER_BLOCK * game.chunk_rows * 1000 * 8 / torch.cuda.get_device_properties(gpu).total_memory
    assert 1 / 40 < share <= 1 / 16
