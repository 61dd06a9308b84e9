import pytest
import torch

from bones.modalities.table.blackboxes.mlp import MLP
from bones.support.runtime import CPU, threads
from tests.helpers.common import configured_plan

real = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "expected", "tolerance"),
    [
        ("monks", 0.99, 0.015),
        pytest.param("wbc", 0.94, 0.04, marks=real),
        pytest.param("census", 0.85, 0.01, marks=real),
        pytest.param("credit", 0.81, 0.015, marks=real),
        pytest.param("magic", 0.86, 0.015, marks=real),
    ],
)
def test_accuracy_is_the_papers(name, expected, tolerance):
    dataset = configured_plan(f"dataset={name}").dataset
    blackbox = MLP().build(dataset, 0, CPU)
    correct = (blackbox.network(dataset.validation.x).argmax(1) == dataset.validation.labels).sum().item()
    assert blackbox.accuracy == pytest.approx(correct / len(dataset.validation))
    assert blackbox.accuracy == pytest.approx(expected, abs=tolerance)


def test_weights_depend_on_the_seed_and_settings_alone(tmp_path, monkeypatch):
    dataset = configured_plan().dataset

    def digest(cache, seed=0, count=1, steps=20):
        monkeypatch.setenv("BONES_CACHE", str(tmp_path / cache))
        torch.rand(1)
        with threads(count):
            return MLP(steps=steps).build(dataset, seed, CPU).digest

    assert digest("a") == digest("a") == digest("b", count=2)
    assert len({digest("a"), digest("a", seed=1), digest("a", steps=21)}) == 3
