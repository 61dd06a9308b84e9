"""Loads pretrained weights from the model hub or from disk into timm's modules."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from bones.support.console import say
from bones.support.errors import BonesError, reworded

_FILES = ("model.safetensors", "pytorch_model.bin")
# These map the parameter names of transformers' ViT and DINOv2 to those of timm's VisionTransformer.
_RENAMINGS = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"^classifier\.": "head.",
    r"\.layernorm_before\.": ".norm1.",
    r"\.layernorm_after\.": ".norm2.",
    r"\.attention\.output\.dense\.": ".attn.proj.",
    r"\.attention\.attention\.": ".attn.",
    r"\.intermediate\.dense\.": ".mlp.fc1.",
    r"\.output\.dense\.": ".mlp.fc2.",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
}


def hub_file(repository: str, key: str = "blackbox.path", otherwise: str = "choose another blackbox") -> Path:
    """Returns a repository's weights file. A cached copy is never updated, so the weights cannot change.

    If the download fails, the error suggests the setting `key` and the alternative `otherwise`.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(found := try_to_load_from_cache(repository, _FILES[0]), str):
            return Path(found)
        say(f"  Downloading {repository} from the model hub")
        return Path(hf_hub_download(repository, _FILES[0]))
    except Exception as error:
        raise BonesError(
            f"Cannot get the weights of {repository} from the model hub ({type(error).__name__}). Save its "
            f"{_FILES[0]} in a folder and name that with {key}=FOLDER, or {otherwise}."
        ) from error


def local_file(path: str, key: str = "blackbox.path") -> Path:
    """Returns the weights file at `path`, or in the folder `path`. Errors name the setting `key`."""
    given = Path(str(path)).expanduser()
    for candidate in (given, *(given / name for name in _FILES)):
        if candidate.is_file():
            return candidate
    reason = f"holds no {' or '.join(_FILES)}" if given.is_dir() else "does not exist"
    raise BonesError(f"{key}={path} {reason}.")


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads a state dict. Only tensors are loaded, so the file cannot execute code."""
    with reworded(f"Cannot read {path} as a state dict"):
        is_safetensors = path.suffix == ".safetensors"
        stored = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    for wrapper in ("state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]
    if not isinstance(stored, dict) or not all(isinstance(each, Tensor) for each in stored.values()):
        raise BonesError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), path).")
    weights = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
    return _from_transformers(weights) if any("embeddings.cls_token" in name for name in weights) else weights


def load_weights(model: Any, weights: dict[str, Tensor], origin: Path, without_head: bool) -> None:
    """Loads `weights` into `model`, and raises if any tensor is missing, extra or of the wrong shape."""
    wanted = model.state_dict()
    if without_head:
        heads = model.pretrained_cfg.get("classifier") or ()
        prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}
    if "pos_embed" in wanted and "pos_embed" in weights:
        weights = weights | {"pos_embed": _resampled_positions(weights["pos_embed"], model)}
    mismatches = [f"lacks {name}" for name in wanted if name not in weights]
    mismatches += [f"has an extra {name}" for name in weights if name not in wanted]
    mismatches += [
        f"has {name} of shape {list(weights[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in weights and weights[name].shape != tensor.shape
    ]
    if mismatches:
        others = f", and differs in {len(mismatches) - 1} more tensors" if mismatches[1:] else ""
        architecture = model.pretrained_cfg["architecture"]
        raise BonesError(f"{origin} does not fit {architecture}: it {mismatches[0]}{others}.")
    model.load_state_dict(weights)


def _from_transformers(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in stored.items():
        for pattern, replacement in _RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(("embeddings.mask_token", "pooler.")):
            weights[name] = tensor
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    return weights


def _resampled_positions(positions: Tensor, model: Any) -> Tensor:
    """Resamples position embeddings to the model's patch grid.

    DINOv2 was trained on larger images. Its reference code resamples bicubically, without antialiasing.
    """
    from timm.layers import resample_abs_pos_embed

    if positions.shape[1] == model.pos_embed.shape[1] or not hasattr(model, "no_embed_class"):
        return positions
    prefix = 0 if model.no_embed_class else model.num_prefix_tokens
    grid = list(model.patch_embed.grid_size)
    return resample_abs_pos_embed(positions, grid, num_prefix_tokens=prefix, antialias=False)
