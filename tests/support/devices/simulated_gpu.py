"""Stands in for a GPU where there is none.

Tensors stay in the CPU's memory, but some are labelled as being on cuda:0, and an operation that CUDA would
refuse for mixing the two raises. It cannot show bf16, Triton, cuDNN or a lack of memory.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_ANSWERS = {
    "init": None,
    "is_available": True,
    "is_initialized": True,
    "device_count": 1,
    "current_device": 0,
    "set_device": None,
    "get_device_name": "Simulated GPU",
    "get_device_capability": (7, 5),
    "get_device_properties": SimpleNamespace(total_memory=2**33),
    "memory_stats": {},
    "is_bf16_supported": False,
    "is_current_stream_capturing": False,
    "synchronize": None,
    "empty_cache": None,
    "manual_seed": None,
    "get_rng_state": torch.zeros(16, dtype=torch.uint8),
    "get_rng_state_all": [],
    "set_rng_state": None,
    "set_rng_state_all": None,
}
_ACROSS_DEVICES = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "expand_as",
    "view_as",
    "backward",
}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


def _memory(tensor):
    """The label is on the memory, so that views and wrappers share it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if torch._is_functional_tensor(tensor):
        tensor = torch._from_functional_tensor(tensor)
    return tensor.untyped_storage()


def _is_on_gpu(tensor):
    return hasattr(_memory(tensor), "on_gpu")


def _tensors_in(anything):
    return [leaf for leaf in tree_leaves(anything) if isinstance(leaf, torch.Tensor)]


def _labelled(anything, on_gpu):
    for tensor in _tensors_in(anything) if on_gpu else ():
        _memory(tensor).on_gpu = True
    return anything


def _moved(tensor, *targets, copy=False, **named):
    if targets and isinstance(targets[0], torch.Tensor):
        to_gpu, dtype = _is_on_gpu(targets[0]), targets[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*targets, **named)
        to_gpu = device.type == "cuda" if device else _is_on_gpu(tensor)
    return _labelled(tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != _is_on_gpu(tensor)), to_gpu)


class _CudaRules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            on_gpu = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) == "grad":
                return _labelled(function(*args), _is_on_gpu(args[0]))
            return on_gpu[attribute] if attribute in on_gpu and _is_on_gpu(args[0]) else function(*args)
        if name in ("cpu", "cuda"):
            return _moved(args[0], name)
        if name == "to":
            return _moved(*args, **kwargs)
        if name == "__deepcopy__":
            return _labelled(function(*args, **kwargs), _is_on_gpu(args[0]))
        if name in _ACROSS_DEVICES or name in ("device", "_parse_to"):
            return function(*args, **kwargs)

        inputs = _tensors_in((args, kwargs))
        on_gpu = any(map(_is_on_gpu, inputs))
        # A trace records the true device of the tensors that it makes, so its operations go unchecked.
        if on_gpu and not isinstance(function, torch._ops.OpOverload):
            if name in ("numpy", "__array__") and not kwargs.get("force"):
                raise TypeError("NumPy cannot read a tensor on the GPU")
            # Indices and tensors of no dimensions may come from the CPU.
            if any(each.ndim and not _is_on_gpu(each) for each in inputs[: 1 if name in _INDEXING else None]):
                raise RuntimeError(f"{name} got tensors on both the GPU and the CPU")
        if (asked := kwargs.get("device")) is not None and torch.device(asked).type != "meta":
            on_gpu, kwargs["device"] = torch.device(asked).type == "cuda", "cpu"
        return _labelled(function(*args, **kwargs), on_gpu)


@contextmanager
def simulated_gpu():
    with ExitStack() as stack:
        for name, answer in _ANSWERS.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        stack.enter_context(_CudaRules())
        yield CUDA
