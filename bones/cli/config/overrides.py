"""Turns the user's command line into one that Hydra accepts."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.utils import get_args_parser

from bones.cli.config.messages import missing_setting
from bones.support.errors import BonesError

_SWEPT_GROUP = re.compile(r"(dataset|blackbox|explainer)=(.*[,(].*)")


def hydra_arguments(arguments: Sequence[str], folder: Path | None) -> list[str]:
    """The command line in the order and form that Hydra needs. An unknown flag is refused."""
    # Hydra's parser rejects a flag that stands between overrides, so -m goes first.
    ordered = sorted(arguments, key=lambda argument: argument not in ("-m", "--multirun"))
    ordered = (["--config-dir", str(folder)] if folder else []) + ordered
    for unknown in get_args_parser().parse_known_args(ordered)[1]:
        fault = "is not a flag" if unknown.startswith("-") else "must come before the flags that precede it"
        raise BonesError(f"{unknown} {fault}. See bones --help.")
    swept = {match[1] for each in arguments if (match := _SWEPT_GROUP.fullmatch(each))}
    swept |= {"blackbox", "explainer"} if "dataset" in swept else set()  # It chooses their defaults.
    return [_forced(each, arguments, folder) if _is_setting_of(each, swept) else each for each in ordered]


def _is_setting_of(argument: str, groups: set[str]) -> bool:
    return "=" in argument and argument.startswith(tuple(f"{group}." for group in groups))


def _forced(override: str, arguments: Sequence[str], folder: Path | None) -> str:
    """Hydra first tries a swept group's settings on its default option, which need not have them."""
    if complaint := missing_setting(override.partition("=")[0], arguments, folder):
        raise BonesError(complaint)
    return f"++{override}"
