"""Loads a transformers model from safetensors, without running any code that it ships."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bones.support.console import say
from bones.support.errors import BonesError, first_few, reworded
from bones.support.files import file_checksum

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
_SAVE_IT = "Save the model and its tokenizer into one folder, with save_pretrained."


class ModelKind(NamedTuple):
    """The transformers class that loads a kind of model, its name in messages, and advice on finding one."""

    auto_class: str
    name: str
    advice: str


CLASSIFIER = ModelKind(
    "AutoModelForSequenceClassification",
    "sequence classifier",
    "Name a model that was fine-tuned to classify texts.",
)
CAUSAL_LM = ModelKind("AutoModelForCausalLM", "causal language model", "Name a model that generates text.")


@dataclass(frozen=True)
class LoadedModel:
    """A frozen float32 `model` and its `tokenizer`, with the `files` of its config and weights."""

    model: Any
    tokenizer: Any
    files: tuple[Path, ...] = ()

    @cached_property
    def checksums(self) -> list[str]:
        return [file_checksum(file) for file in self.files]

    @property
    def most_tokens(self) -> int:
        return most_tokens(self.model, self.tokenizer)

    @property
    def vocabulary_size(self) -> int:
        """The number of tokens that have an embedding. The tokenizer may have more."""
        return len(self.model.get_input_embeddings().weight)


def most_tokens(model: Any, tokenizer: Any) -> int:
    """Returns the maximum sequence length, including special tokens."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa's positions start after the padding index.
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    return int(min(limit for limit in (tokenizer.model_max_length, positions) if limit > 0))


def load_model(path: str, kind: ModelKind = CLASSIFIER, setting: str = "blackbox.path") -> LoadedModel:
    """Loads the model at `path`, which is a folder or a name on the model hub. Messages name `setting`."""
    if not find_spec("transformers"):
        raise BonesError("Text needs the transformers library. Install BONES with its extra `text`.")
    subject = f"{setting}={path}"
    folder = _folder_of(path, subject)
    for patterns, what in ((["config.json"], "config.json"), (_VOCABULARIES, "tokenizer")):
        if not _files(folder, patterns):
            raise BonesError(f"{subject} has no {what}. {_SAVE_IT}")
    with reworded(f"Cannot load {subject}"):
        config, weights = json.loads((folder / "config.json").read_bytes()), _weights(folder)
    if absent := [file.name for file in weights if not file.is_file()]:
        raise BonesError(f"{subject} has no {absent[0]}, and a pickle is never loaded. {_SAVE_IT}")

    import transformers

    options: Any = {"local_files_only": True, "trust_remote_code": False}
    needs_code = BonesError(f"{subject} needs code of its own, which BONES does not run.")
    if config.get("auto_map") and not all(
        hasattr(transformers, name) for name in config.get("architectures") or ()
    ):
        raise needs_code
    # None selects SDPA where it is supported. Other kernels need a package or a download from the hub.
    attention = (
        "eager" if "eager" in map(config.get, ("attn_implementation", "_attn_implementation")) else None
    )
    with reworded(f"Cannot load {subject}"), quiet_transformers():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
        model, loading = getattr(transformers, kind.auto_class).from_pretrained(
            folder,
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            **options,
        )
    # If weights are left unused, the transformers class of that name is a different architecture.
    if config.get("auto_map") and loading["unexpected_keys"]:
        raise needs_code
    if missing := sorted(loading["missing_keys"]):
        raise BonesError(
            f"{subject} is not a trained {kind.name}: it lacks {first_few(missing, 3)}, which "
            f"would be random. {kind.advice}"
        )
    if not tokenizer.is_fast:
        raise BonesError(f"The tokenizer of {subject} does not map its tokens to words.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BonesError(f"The tokenizer of {subject} has special tokens only. {_SAVE_IT}")
    loaded = LoadedModel(model.eval().requires_grad_(False), tokenizer, (folder / "config.json", *weights))
    for role in ("mask", "bos", "eos", "pad"):  # A token without an embedding cannot replace a word.
        if (getattr(tokenizer, f"{role}_token_id") or 0) >= loaded.vocabulary_size:
            setattr(tokenizer, f"{role}_token", None)
    return loaded


def _folder_of(path: str, subject: str) -> Path:
    """Returns the model's folder. A cached copy is never updated, so the weights cannot change."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if (given := Path(path).expanduser()).exists():
        if not given.is_dir():
            raise BonesError(f"{subject} is a file. Name the folder that holds the model.")
        return given
    try:
        if isinstance(found := try_to_load_from_cache(path, "config.json"), str):
            folder = Path(found).parent
            if all(file.is_file() for file in _weights(folder)) and _files(folder, _VOCABULARIES):
                return folder
        say(f"  Downloading {path} from the model hub")
        # The weights are downloaded last, so that a copy which has them is complete.
        download = partial(snapshot_download, path, ignore_patterns="*/*")
        folder = Path(download(allow_patterns=["*.json", "*.txt", "*.jinja", *_VOCABULARIES]))
        folder = Path(download(allow_patterns=[file.name for file in _weights(folder)]))
    except Exception as error:
        raise BonesError(
            f"{subject} is not a folder, and the download from the model hub failed "
            f"({type(error).__name__}). Check the name, or save the model in a folder and name that."
        ) from error
    return folder


def _weights(folder: Path) -> list[Path]:
    """Returns the files that transformers would read the weights from. They may not exist."""
    default = _INDEX if (folder / _INDEX).is_file() and not (folder / _WEIGHTS).is_file() else _WEIGHTS
    name = json.loads((folder / "config.json").read_bytes()).get("transformers_weights") or default
    names = (
        json.loads((folder / name).read_bytes())["weight_map"].values() if name.endswith(".json") else [name]
    )
    if pickles := [each for each in names if not each.endswith(".safetensors")]:
        raise BonesError(
            f"The model keeps its weights in {pickles[0]}, and a pickle is never loaded. {_SAVE_IT}"
        )
    return sorted({folder / each for each in names})


def _files(folder: Path, patterns: tuple[str, ...] | list[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides the library's warnings and progress bars within the block."""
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
