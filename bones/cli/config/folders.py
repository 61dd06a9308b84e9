"""The user's own configuration folder, whose options take precedence over built-in ones of the same name."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra import compose, initialize_config_module
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig

from bones.support.console import say
from bones.support.discovery import BUILT_IN, CONDITIONAL, PER_ROW
from bones.support.errors import BonesError

_GROUPS = ("dataset", "blackbox", "explainer", "metric", "hardware", "experiment")
_CODE_GROUPS = ("explainer", "blackbox", "metric")


class OwnOptions(FileConfigSource):
    """A Hydra source that exposes only the options in a folder, and not a `config.yaml` that may be there.

    The built-in variants of an explainer that the user has replaced are exposed as empty files, since Hydra
    would otherwise merge them into the user's option.
    """

    @staticmethod
    def scheme() -> str:
        return "own-options"

    def available(self) -> bool:
        return super().is_group("")

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        is_option = config_path.rpartition("/")[0] in _GROUPS and super().is_config(config_path)
        return is_option or self._is_replaced_variant(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        if self._is_replaced_variant(config_path):
            return ConfigResult(self.provider, self.full_path(), DictConfig({}), {"package": None})
        return super().load_config(config_path)

    def _is_replaced_variant(self, config_path: str) -> bool:
        path = Path(self._normalize_file_name(config_path))
        if not (path.is_relative_to("explainer_variant") and (BUILT_IN / path).exists()):
            return False
        # A variant for training is named DATASET_EXPLAINER.
        explainer = path.stem.partition("_")[2] if "training" in path.parts else path.stem
        return super().is_config(f"explainer/{explainer}")


class OwnOptionsFirst(SearchPathPlugin):
    """Puts the options in `folder` at the front of Hydra's search path. Hydra would put them at the end."""

    folder: Path | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.prepend("bones", f"{OwnOptions.scheme()}://{self.folder}")


Plugins.instance().register(OwnOptions)
Plugins.instance().register(OwnOptionsFirst)


def take_config_dir(arguments: Sequence[str]) -> tuple[Path | None, list[str]]:
    """Returns the user's configuration folder and the remaining arguments.

    The folder is that of `--config-dir`, or else the working directory if it contains options.
    """
    parser = argparse.ArgumentParser("bones", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    # Without this, argparse would read Hydra's -c as an abbreviation of -cd.
    parser.add_argument("--cfg", "-c")
    found, others = parser.parse_known_args(arguments)
    others += ["--cfg", found.cfg] if found.cfg else []
    OwnOptionsFirst.folder = None
    has_options = any(options_of(group, Path()) for group in _CODE_GROUPS)
    folder = found.config_dir or (Path.cwd() if has_options else None)
    if folder is None or folder.resolve() == BUILT_IN.resolve():
        return None, others
    if not folder.is_dir():
        raise BonesError(f"--config-dir {folder} is not a folder.")
    for group in _GROUPS:
        for option in sorted(options_of(group, folder) & options_of(group, BUILT_IN)):
            say(f"{folder / group / option}.yaml is used in place of the built-in {group}={option}.")
    OwnOptionsFirst.folder = folder.resolve()
    return folder.resolve(), others


def make_importable(folder: Path) -> None:
    """Lets a `_target_` name a Python file in the folder, or one beside its YAML file."""
    paths = (str(folder / group) for group in ("", *_CODE_GROUPS))
    sys.path += [path for path in paths if path not in sys.path]


def options_of(group: str, folder: Path | None) -> set[str]:
    """Returns the names of a group's YAML files in one configuration folder."""
    return {file.stem for file in (folder / group).glob("*.yaml")} if folder else set()


def with_common_keys(arguments: Sequence[str]) -> list[str]:
    """Adds the plus signs that Hydra needs before the settings of all samplers, which no YAML file has."""
    common = f"explainer.{PER_ROW}=", f"explainer.{CONDITIONAL}="
    return [f"++{each}" if each.startswith(common) else each for each in arguments]


def compose_config(overrides: Sequence[str], folder: Path | None) -> DictConfig:
    """Returns the configuration that a job with these overrides would get."""
    search = [f"hydra.searchpath=['file://{folder}']"] if folder else []
    with initialize_config_module("bones.conf", version_base="1.3"):
        return compose("config", [*with_common_keys(overrides), *search])
