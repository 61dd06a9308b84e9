"""Hydra's complaints about a command line, each as one line that says what to do."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bones.cli.config.folders import BUILT_IN, compose_config, options_of
from bones.support.errors import BonesError, suggest

_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)


@contextmanager
def plain_errors(arguments: Sequence[str], folder: Path | None) -> Iterator[None]:
    """Turns Hydra's errors inside the block into one-line ones."""
    try:
        yield
    except _CONFIG_ERRORS as error:
        raise BonesError(_reworded(error, arguments, folder)) from error


def _reworded(error: Exception, arguments: Sequence[str], folder: Path | None) -> str:
    text = str(error)
    if "hydra/launcher/submitit" in text:
        return 'hardware=slurm needs the slurm extra: pip install ".[slurm]" in BONES\'s folder.'
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if options := options_of(group, BUILT_IN) | options_of(group, folder):
            return f"{group}={option} is not known. {suggest(option, options)}"
    if isinstance(error, OverrideParseException):
        if "=" not in error.override:
            return f"{error.override} is neither a command nor key=value. See bones --help."
        if "\n" in error.override:
            return (
                f"The value of {error.override.partition('=')[0]} holds a line break. Write it on one line."
            )
        return f"Cannot read {error.override}: give unusual values inner quotes, as in \"key='a (1)'\"."
    if match := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    if match := re.match(r"Could not override '(.*?)'\.", text):
        return _unknown_key(match[1], arguments, folder)
    if match := re.match(r"Could not append to config\. An item is already at '(.*?)'", text):
        return f"{match[1]} already has a value: override it without the plus."
    cause = str(error.__cause__ or "").partition("\n")[0]
    return text.split("\n\n")[0] + (f": {cause}" if cause else "")


def _unknown_key(key: str, arguments: Sequence[str], folder: Path | None) -> str:
    if key.startswith("game.groups."):
        return f"{key} is a new key, so it takes a plus: +{key}=[...]."
    if options_of(key, BUILT_IN):
        return f"{key} has no default, so it takes a plus: +{key}=NAME."
    return missing_setting(key, arguments, folder) or f"{key} is not a setting. bones --cfg job lists them."


def missing_setting(key: str, arguments: Sequence[str], folder: Path | None) -> str | None:
    """A complaint about the first of the chosen options that lacks `key`, if one does."""
    section, _, name = key.rpartition(".")
    chosen = {each.partition("=")[0]: each.partition("=")[2].split(",") for each in arguments}
    # A dataset or an experiment changes the other groups' defaults.
    context = [f"{group}={chosen[group][0]}" for group in ("+experiment", "dataset") if group in chosen]
    for choice in [f"{section}={option}" for option in chosen[section]] if section in chosen else [""]:
        with suppress(*_CONFIG_ERRORS):
            known = OmegaConf.select(compose_config([*context, *choice.split()], folder), section)
            if isinstance(known, DictConfig) and name not in known:
                keys = {str(each) for each in known} - {"_target_"}
                return f"{key} is not a setting{choice and ' of '}{choice}. {suggest(name, keys)}"
    return None
