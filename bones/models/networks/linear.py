"""A linear layer for inference that uses the fastest available kernel."""

import torch
from torch import Tensor

_HAS_FUSED_LAYER = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FUSES_BF16 = _HAS_FUSED_LAYER and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def fast_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Maps [N, in] to [N, out], in float32 or bf16. It is not differentiable."""
    if _HAS_FUSED_LAYER and rows.is_cpu and (_FUSES_BF16 or rows.dtype != torch.bfloat16):
        # torch's default matrix product runs at half the speed of oneDNN's on AMD processors.
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")
    outputs = torch.nn.functional.linear(rows, weight, bias)
    return outputs.relu_() if relu else outputs
