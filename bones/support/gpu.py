"""Checks that a CUDA GPU works, and makes its arithmetic match a CPU's."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bones.support.errors import describe


@cache
def driver_fault() -> str | None:
    """Returns why torch cannot use the GPUs that it detects, such as an old driver, or None.

    Unusable GPUs are then hidden, because Lightning and torch's optimizers access any detected GPU, even when
    they train on the CPU.
    """
    if not torch.cuda.device_count():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except Exception as error:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return describe(error)
    return None


def kernel_fault() -> str | None:
    """Returns why the current GPU cannot run torch's kernels, such as being too old for them, or None."""
    try:
        torch.ones(2, device="cuda").sum().item()
    except Exception as error:
        return describe(error)
    return None


def gpu_names() -> list[str]:
    """Returns the model names of the GPUs that torch can use."""
    count = 0 if driver_fault() else torch.cuda.device_count()
    return [torch.cuda.get_device_name(index) for index in range(count)]


@contextmanager
def strict_arithmetic(device: torch.device) -> Iterator[None]:
    """Makes a GPU compute in full float32 precision, and sum in a deterministic order.

    By default torch uses TF32 for convolutions, which changes a ResNet's logits by 1e-2. cuDNN's attention is
    disabled too, because it builds a new plan for every shape, and games produce thousands of shapes.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_without_tf32())
            stack.enter_context(_deterministic())
            stack.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
            torch.backends.cuda.enable_cudnn_sdp(False)
        yield


def repeatable_gradients(device: torch.device) -> AbstractContextManager[None]:
    """Wraps a forward pass to be differentiated. A GPU's fused attention has nondeterministic gradients."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Sets both torch's older and its newer TF32 flags, since reading the older fails unless they agree."""
    libraries: Any = torch.backends
    backends = libraries.cuda.matmul, libraries.mkldnn.matmul, libraries.cudnn.conv, libraries.cudnn.rnn

    def switch(precisions: list[str]) -> None:
        products = "medium" if precisions[1] == "bf16" else "high"
        torch.set_float32_matmul_precision(products if precisions[0] == "tf32" else "highest")
        libraries.cudnn.allow_tf32 = precisions[2] == "tf32"
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision

    before = [backend.fp32_precision for backend in backends]
    switch(["ieee"] * len(backends))
    try:
        yield
    finally:
        switch(before)


@contextmanager
def _deterministic() -> Iterator[None]:
    """Selects deterministic algorithms. An operation without one, as in a user's model, only warns."""
    options, cudnn = torch.utils.deterministic, torch.backends.cudnn
    mode, fills, searches = (
        torch.get_deterministic_debug_mode(),
        options.fill_uninitialized_memory,  # type: ignore[attr-defined]
        cudnn.benchmark,
    )
    torch.set_deterministic_debug_mode(mode or "warn")
    options.fill_uninitialized_memory = cudnn.benchmark = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory, cudnn.benchmark = fills, searches  # type: ignore[attr-defined]
