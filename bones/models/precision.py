"""The `blackbox.precision` setting of large pretrained models."""

from typing import Literal

import torch

from bones.support.errors import BonesError
from bones.support.runtime import device_name, has_bf16
from bones.support.schema import check_value


def precision_key(bf16: bool, device: torch.device) -> str:
    """Returns the precision's part of a model's identity. bf16 rounding differs between device types."""
    return f"bf16 on {device.type}" if bf16 else "fp32"


def use_bf16(precision: str, device: torch.device) -> bool:
    """Returns whether a model runs in bf16. `auto` selects bf16 if the hardware supports it."""
    check_value("blackbox.precision", precision, Literal["auto", "fp32", "bf16"])
    if precision == "bf16" and not has_bf16(device):
        raise BonesError(
            f"blackbox.precision=bf16 needs hardware support, which this {device_name(device)} lacks. "
            "Use blackbox.precision=fp32."
        )
    return precision != "fp32" and has_bf16(device)
