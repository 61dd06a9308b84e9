"""Selects the device, and provides random streams and a clock that synchronises with the GPU."""

import ctypes
import hashlib
import platform
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from bones.support.console import warn
from bones.support.errors import BonesError
from bones.support.gpu import driver_fault, kernel_fault

if TYPE_CHECKING:
    from bones.support.schema import DeviceName

CPU = torch.device("cpu")
_clock_offset = ContextVar("clock offset", default=0.0)


def choose_device(name: "DeviceName", slot: int | None = None) -> torch.device:
    """Returns the device to use. Parallel jobs each have a `slot`, and are assigned to the GPUs in turn."""
    if name == "cpu":
        return CPU
    if not (fault := driver_fault()) and torch.cuda.is_available():
        if slot is not None:
            torch.cuda.set_device(slot % torch.cuda.device_count())
        if not (fault := kernel_fault()):
            return torch.device("cuda", torch.cuda.current_device())
    found = f"cannot use the one that it finds ({fault[:300]})" if fault else "finds none"
    remedy = "Update the driver, or install a build of torch that suits the card." if fault else ""
    if name == "gpu":
        advice = f"Use hardware=cpu or auto. {remedy}".strip()
        raise BonesError(f"hardware=gpu needs a CUDA GPU, and torch {found}. {advice}")
    if fault:
        warn(f"working on the CPU: there is a GPU, but torch {found}. {remedy}")
    return CPU


def device_name(device: torch.device) -> str:
    """Returns a GPU's model name, or `cpu`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@cache
def processor_name() -> str:
    """Returns the CPU's model name."""
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    if platform.system() == "Darwin":  # Python calls every Apple chip "arm".
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
    return platform.processor() or platform.machine()


def has_bf16(device: torch.device) -> bool:
    """Returns whether the device multiplies in bf16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def images_at_once(device: torch.device) -> int:
    """Returns a batch size that keeps the device busy, and on a CPU roughly fits in its cache."""
    return 128 if device.type == "cuda" else 8


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Temporarily sets the number of torch's CPU threads. None leaves it unchanged."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def booster_threads() -> int:
    """Returns LightGBM's and XGBoost's thread count. On macOS their threads crash beside torch's OpenMP."""
    return 1 if platform.system() == "Darwin" else torch.get_num_threads()


def keep_freed_memory() -> None:
    """Stops glibc from returning each freed tensor to the system, which costs a ViT a sixth of its time.

    The setting lasts for the whole process, so programs call this and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**28)


def stream(seed: int, stage: str) -> np.random.Generator:
    """Returns a stage's own random generator, so that one stage's draws never affect another's.

    NumPy draws on the host, so a seed gives the same coalitions on every device.
    """
    name = int.from_bytes(hashlib.sha256(stage.encode()).digest()[:8])
    return np.random.default_rng([name, seed])


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seeds torch's global generators, which initialisation and dropout use, and then restores them."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(seed := int(rng.integers(2**63)))
        if devices:  # Before CUDA is initialised, seeding is deferred and could not be undone.
            torch.cuda.manual_seed(seed)
        yield


def advance_clock(seconds: float) -> None:
    """Adds the time that a cache saved to every running `Stopwatch`, or subtracts the cache's overhead."""
    _clock_offset.set(_clock_offset.get() + seconds)


class Stopwatch:
    """Accumulates the time inside `running()` and outside `paused()`. `seconds` can be set at any time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._accumulated = 0.0
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        return self._accumulated + (0 if self._since is None else self._now() - self._since)

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._accumulated += seconds - self.seconds

    def running(self) -> AbstractContextManager[None]:
        return self._span(True)

    def paused(self) -> AbstractContextManager[None]:
        return self._span(False)

    @contextmanager
    def _span(self, runs: bool) -> Iterator[None]:
        ran = self._since is not None
        self._switch(runs)
        yield
        self._switch(ran)

    def _switch(self, runs: bool) -> None:
        now = self._now()
        self._accumulated += 0 if self._since is None else now - self._since
        self._since = now if runs else None

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter() + _clock_offset.get()
