"""Builds timm's architectures."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from bones.support.errors import BonesError, reworded


def create_model(architecture: str, size: int | None, classes: int, options: Mapping[str, Any] | None) -> Any:
    """Builds a model with random weights, for square images of `size` pixels.

    `options` are passed to timm, except `norm_eps`, which sets the epsilon of a transformer's layer norms.
    """
    import timm

    if not isinstance(options or {}, Mapping):
        raise BonesError(f"blackbox.options must be a mapping such as {{depth: 6}}, not {options!r}.")
    options = dict(options or {})
    if "norm_eps" in options:
        options["norm_layer"] = partial(torch.nn.LayerNorm, eps=options.pop("norm_eps"))
    if not timm.is_model(str(architecture)):
        raise BonesError(f"timm has no blackbox.architecture={architecture}. timm.list_models() lists them.")
    with reworded(f"timm cannot build {architecture} from these settings"):
        config = timm.models.get_pretrained_cfg(architecture)
        sized: dict[str, Any] = {"img_size": size} if size and config and config.fixed_input_size else {}
        return timm.create_model(architecture, num_classes=classes, **(sized | options))
