"""Loads a sequence classifier of the transformers library, from safetensors and without running its code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from bones.console import say
from bones.errors import BonesError, first_few, reworded
from bones.files import file_checksum

_WEIGHTS = ("model.safetensors", "model-*.safetensors")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
_SAVE_IT = "Save the model and its tokenizer into one folder, with save_pretrained."


@dataclass(frozen=True)
class LoadedModel:
    """A frozen float32 `model` and its `tokenizer`. `checksums` are those of its settings and its weights."""

    model: Any
    tokenizer: Any
    checksums: list[str]

    @property
    def most_tokens(self) -> int:
        """The longest sequence that it takes, special tokens included."""
        positions = getattr(self.model.config, "max_position_embeddings", None) or 0
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is not None:  # RoBERTa's start after that one.
            positions -= padding + 1
        return int(min(limit for limit in (self.tokenizer.model_max_length, positions) if limit > 0))


def load_model(path: str) -> LoadedModel:
    """`path` is a folder, or a name on the model hub."""
    if not find_spec("transformers"):
        raise BonesError("Text needs the transformers library. Install BONES with its extra `text`.")
    folder, subject = _folder_of(path), f"blackbox.path={path}"
    for patterns, what in ((["config.json"], "config.json"), (_VOCABULARIES, "tokenizer")):
        if not _files(folder, patterns):
            raise BonesError(f"{subject} has no {what}. {_SAVE_IT}")
    if not (weights := _files(folder, _WEIGHTS)):
        raise BonesError(f"{subject} has no model.safetensors, and a pickle is never loaded. {_SAVE_IT}")

    import transformers

    options: Any = {"local_files_only": True, "trust_remote_code": False}
    with reworded(f"Cannot load {subject}"), _quietly():
        if json.loads((folder / "config.json").read_bytes()).get("auto_map"):
            raise BonesError(f"{subject} comes with code of its own, which BONES does not run.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
        model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
        )
    if missing := sorted(loading["missing_keys"]):
        raise BonesError(
            f"{subject} is no trained sequence classifier: it lacks {first_few(missing, 3)}, which would be "
            "random. Name a model that was fine-tuned to classify texts."
        )
    if not tokenizer.is_fast:
        raise BonesError(f"The tokenizer of {subject} does not tell which word a token comes from.")
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= len(model.get_input_embeddings().weight):
        raise BonesError(
            f"The tokenizer of {subject} has {len(tokenizer):,} tokens, and does not fit its model."
        )
    checksums = [file_checksum(file) for file in (folder / "config.json", *weights)]
    return LoadedModel(model.eval().requires_grad_(False), tokenizer, checksums)


def _folder_of(path: str) -> Path:
    """A copy that is already here is used without asking the hub, so the weights stay the same."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if (given := Path(path).expanduser()).exists():
        if not given.is_dir():
            raise BonesError(f"blackbox.path={path} is a file. Name the folder that holds the model.")
        return given
    try:
        if isinstance(found := try_to_load_from_cache(path, "config.json"), str):
            folder = Path(found).parent
            if _has_all_weights(folder) and _files(folder, _VOCABULARIES):
                return folder
        say(f"  Downloading {path} from the model hub")
        # The weights come last, so that a copy which has them is whole.
        for patterns in (["*.json", "*.txt", *_VOCABULARIES], list(_WEIGHTS)):
            folder = Path(snapshot_download(path, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:
        raise BonesError(
            f"blackbox.path={path} is no folder, and the model hub did not give it ({type(error).__name__}). "
            "Check the name, or save the model in a folder and name that."
        ) from error
    return folder


def _has_all_weights(folder: Path) -> bool:
    """Each of several files says in its name how many there are, as in model-00001-of-00003.safetensors."""
    names = [file.stem for file in _files(folder, _WEIGHTS)]
    return "model" in names or any(name.endswith(f"-of-{len(names):05}") for name in names)


def _files(folder: Path, patterns: tuple[str, ...] | list[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
