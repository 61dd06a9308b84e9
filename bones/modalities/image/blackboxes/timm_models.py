"""timm's architectures, and the precision that they run in."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch

from bones.errors import BonesError, reworded
from bones.runtime import device_name, has_bf16
from bones.schema import check_value


def create_model(architecture: str, size: int | None, classes: int, options: Mapping[str, Any] | None) -> Any:
    """With random weights, for square images of `size` pixels.

    `options` go to timm, but for `norm_eps`, which sets the epsilon of a transformer's layer norms.
    """
    import timm

    if not isinstance(options or {}, Mapping):
        raise BonesError(f"blackbox.options must be a mapping such as {{depth: 6}}, not {options!r}.")
    options = dict(options or {})
    if "norm_eps" in options:
        options["norm_layer"] = partial(torch.nn.LayerNorm, eps=options.pop("norm_eps"))
    if not timm.is_model(str(architecture)):
        raise BonesError(f"timm has no blackbox.architecture={architecture}. timm.list_models() names them.")
    with reworded(f"timm cannot build {architecture} from these settings"):
        config = timm.models.get_pretrained_cfg(architecture)
        sized: dict[str, Any] = {"img_size": size} if size and config and config.fixed_input_size else {}
        return timm.create_model(architecture, num_classes=classes, **(sized | options))


def precision_key(bf16: bool, device: torch.device) -> str:
    """Part of a model's identity. Each kind of device rounds bf16 in its own way."""
    return f"bf16 on {device.type}" if bf16 else "fp32"


def use_bf16(precision: str, device: torch.device) -> bool:
    """Whether a model runs in bf16. `auto` does wherever the hardware has it."""
    check_value("blackbox.precision", precision, Literal["auto", "fp32", "bf16"])
    if precision == "bf16" and not has_bf16(device):
        raise BonesError(
            f"blackbox.precision=bf16 needs hardware that has it, and this {device_name(device)} does not. "
            "Use blackbox.precision=fp32."
        )
    return precision != "fp32" and has_bf16(device)
