import pytest
import torch

from bones.support.gpu import driver_fault
from tests.support.devices.simulated_gpu import CUDA, simulated_gpu


@pytest.fixture(autouse=True)
def unknown_driver():
    driver_fault.cache_clear()
    yield
    driver_fault.cache_clear()


@pytest.fixture
def gpu():
    """The real one, if there is one."""
    if torch.cuda.is_available():
        torch.cuda.init()
        yield CUDA
    else:
        with simulated_gpu() as device:
            yield device
