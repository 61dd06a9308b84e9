import pytest
import torch

from bones.support.errors import BonesError
from bones.support.runtime import CPU, Stopwatch, choose_device, seeded_torch, stream


def test_streams_differ_by_seed_and_stage_and_repeat():
    draws = [stream(seed, stage).random() for seed in (0, 1) for stage in ("fit", "explain")]
    assert len(set(draws)) == 4
    assert stream(0, "fit").random() == draws[0]


def test_seeding_torch_repeats_and_leaves_the_callers_state_alone():
    before, draws = torch.get_rng_state(), []
    for _ in range(2):
        with seeded_torch(stream(0, "stage")):
            draws.append(torch.rand(3))
    assert torch.equal(*draws)
    assert torch.equal(before, torch.get_rng_state())


def test_a_pause_is_off_the_clock(monkeypatch):
    clock = Stopwatch(CPU)
    monkeypatch.setattr(clock, "_now", iter([10, 11, 15, 17]).__next__)
    with clock.running(), clock.paused():
        pass
    assert clock.seconds == 3


def test_without_a_gpu_auto_falls_back_and_gpu_refuses(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU
    with pytest.raises(BonesError, match="needs a CUDA GPU"):
        choose_device("gpu")
