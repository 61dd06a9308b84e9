"""Files of tensors that include their format's version and their own digest. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from bones.support.files import atomic_write

FORMAT_VERSION = "1"


def digest(content: Any) -> str:
    """Returns 16 hexadecimal digits that identify a nested structure of tensors and JSON values."""
    text = json.dumps(content, sort_keys=True, default=_describe_tensor)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_tensor(tensor: Tensor) -> list[object]:
    raw = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy()
    return [str(tensor.dtype), list(tensor.shape), hashlib.sha256(raw.data).hexdigest()]


def write_tensors(path: Path, given: Mapping[str, Tensor]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in given.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(tensors, {"format": FORMAT_VERSION, "digest": digest(tensors)}))


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """Returns the tensors, or None if the file is missing, damaged or in another format."""
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            recorded = file.metadata()
    except (OSError, SafetensorError):
        return None
    return tensors if recorded == {"format": FORMAT_VERSION, "digest": digest(tensors)} else None
