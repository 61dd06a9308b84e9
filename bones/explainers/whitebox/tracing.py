"""Traces a model into a graph of torch's elementary operations, however its code is written."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten


def trace(function: Callable[[Tensor], Tensor], example: Tensor) -> GraphModule:
    """Returns the graph of `function` for inputs shaped like `example`, without in-place operations."""
    with torch.no_grad(), _unfused_operations():
        pure = torch.func.functionalize(lambda rows: function(rows.clone()))
        graph: GraphModule = make_fx(pure, decomposition_table=_DECOMPOSITIONS)(example)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


@contextmanager
def _unfused_operations() -> Iterator[None]:
    """Fused attention and cuDNN's batch norm would each be traced as one operation, which has no rule."""
    fused, cudnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.cudnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        torch.backends.cudnn.enabled = cudnn


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    dimensions = list(range(-len(shape), 0))
    mean = x.mean(dimensions, keepdim=True)
    scale = (_variance(x, dimensions, correction=0, keepdim=True) + eps).rsqrt()
    return _scale_and_shift((x - mean) * scale, weight, bias), mean, scale


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if training:
        return NotImplemented
    normalised = (x.movedim(1, -1) - mean) * (variance + eps).rsqrt()
    return _scale_and_shift(normalised, weight, bias).movedim(-1, 1), x.new_empty(0), x.new_empty(0)


def _scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _variance(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    dimensions = list(dim or range(x.ndim))
    count = math.prod(x.shape[each] for each in dimensions) - (1 if correction is None else correction)
    return (x - x.mean(dimensions, keepdim=True)).pow(2).sum(dimensions, keepdim=keepdim) / count


def _add_product(bias: Tensor, first: Tensor, second: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = first @ second
    return bias + product if beta == alpha == 1 else beta * bias + alpha * product


def _max_pool(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    """Takes pairwise maxima along each axis. Repeating the edge is equivalent to padding with -inf."""
    if set(dilation) != {1} or ceil_mode:
        return NotImplemented
    for dim, which in ((-2, 0), (-1, -1)):
        length, size, margin = x.shape[dim], kernel[which], padding[which]
        starts = torch.arange(-margin, length + margin - size + 1, (stride or kernel)[which], device=x.device)
        taps = [x.index_select(dim, (starts + offset).clamp(0, length - 1)) for offset in range(size)]
        x = reduce(_maximum, taps)
    return x, None


def _maximum(first: Tensor, second: Tensor) -> Tensor:
    return second + (first - second).relu()


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.native_layer_norm.default: _layer_norm,
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: lambda *given: _batch_norm(
        *given[:5], False, *given[5:]
    ),  # type: ignore[call-arg]
    aten.var.correction: _variance,
    aten.std.correction: lambda *given, **named: _variance(*given, **named).sqrt(),
    aten.copy.default: lambda into, source, *_: source.to(into.dtype).expand(into.shape).clone(),
    aten.addmm.default: _add_product,
    aten.baddbmm.default: _add_product,
    aten.maximum.default: _maximum,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.minimum.default: lambda first, second: first - (first - second).relu(),
}
