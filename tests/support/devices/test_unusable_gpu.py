import os

import pytest
import torch

from bones.cli.launch.description import provenance
from bones.cli.launch.launchers import worker_count
from bones.support.errors import BonesError
from bones.support.runtime import CPU, choose_device
from tests.helpers.common import stored_runs


def fail(*_, **__):
    raise RuntimeError("The NVIDIA driver on your system is too old")


@pytest.fixture
def old_driver(monkeypatch):
    """The management library counts the card, unless it is hidden, and whatever starts CUDA fails."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for name in ("device_count", "is_available"):
        monkeypatch.setattr(torch.cuda, name, lambda: len(os.environ["CUDA_VISIBLE_DEVICES"]))
    for name in ("init", "get_device_name", "get_rng_state_all", "current_device"):
        monkeypatch.setattr(torch.cuda, name, fail)
    provenance.cache_clear()
    yield
    provenance.cache_clear()


@pytest.mark.parametrize("hardware", ["cpu", "auto"])
def test_with_an_old_driver_a_job_trains_on_the_cpu(old_driver, bones, workdir, empty_cache, hardware):
    status, _, err = bones(f"hardware={hardware}", "instances=2", "blackbox.steps=5")
    assert status == 0 and ("too old" in err) == (hardware == "auto")
    assert stored_runs(workdir)[0].info.status == "FINISHED"


def test_with_an_old_driver_the_gpu_is_refused_with_the_cause(old_driver, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    assert worker_count(None, "auto") == 16
    with pytest.raises(BonesError, match=r"too old.*Update the driver"):
        choose_device("gpu")


def test_a_card_that_has_no_kernels_is_not_used(gpu, monkeypatch, capsys):
    assert [choose_device(name).type for name in ("auto", "gpu", "cpu")] == ["cuda", "cuda", "cpu"]
    monkeypatch.setattr(torch, "ones", fail)
    assert choose_device("auto") == CPU and "working on the CPU" in capsys.readouterr().err
