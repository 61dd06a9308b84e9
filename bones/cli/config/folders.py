"""The user's own configuration folder, and composing a configuration outside a job."""

import argparse
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from hydra import compose, initialize_config_module
from omegaconf import DictConfig

from bones.cli.config.search_path import OwnOptionsFirst
from bones.old_names import NEWER_OPTIONS
from bones.support.console import say
from bones.support.errors import BonesError

BUILT_IN = Path(str(files("bones.conf")))
_GROUPS = ("dataset", "blackbox", "explainer", "metric", "hardware", "experiment")
_OWN_GROUPS = ("explainer", "blackbox", "metric")


def take_config_dir(arguments: Sequence[str]) -> tuple[Path | None, list[str]]:
    """The folder of `--config-dir` (else the working directory, if it has options) and what is left."""
    parser = argparse.ArgumentParser("bones", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    # Named only so that argparse does not take Hydra's -c for a short form of -cd.
    parser.add_argument("--cfg", "-c")
    found, others = parser.parse_known_args(arguments)
    others += ["--cfg", found.cfg] if found.cfg else []
    OwnOptionsFirst.folder = None
    has_options = any(options_of(group, Path()) for group in _OWN_GROUPS)
    folder = found.config_dir or (Path.cwd() if has_options else None)
    if folder is None or folder.resolve() == BUILT_IN.resolve():
        return None, others
    if not folder.is_dir():
        raise BonesError(f"--config-dir {folder} is not a folder.")
    for group in _GROUPS:
        for option in sorted(options_of(group, folder) & options_of(group, BUILT_IN)):
            path = f"{folder / group / option}.yaml"
            if option not in NEWER_OPTIONS.get(group, ()):
                raise BonesError(
                    f"{path} has the name of a built-in option, which Hydra would use. Rename it."
                )
            say(f"{path} is used in place of the built-in {group}={option}.")
    OwnOptionsFirst.folder = folder.resolve()
    return folder.resolve(), others


def make_importable(folder: Path) -> None:
    """Lets a `_target_` name a Python file in the folder, or one beside its YAML file."""
    places = (str(folder / group) for group in ("", *_OWN_GROUPS))
    sys.path += [place for place in places if place not in sys.path]


def options_of(group: str, folder: Path | None) -> set[str]:
    """The names of a group's YAML files in one configuration folder."""
    return {file.stem for file in (folder / group).glob("*.yaml")} if folder else set()


def compose_config(overrides: Sequence[str], folder: Path | None) -> DictConfig:
    """The configuration that a job with these overrides would get."""
    search = [f"hydra.searchpath=['file://{folder}']"] if folder else []
    with initialize_config_module("bones.conf", version_base="1.3"):
        return compose("config", [*overrides, *search])
