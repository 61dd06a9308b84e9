"""Prevents an imported configuration from choosing which code runs, or which files and URLs are read.

Such a setting is trusted only if a built-in option has the same value. The user must give any other again.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from bones.explainers.method import as_text
from bones.models.user_models.recipes import RUN_CODE
from bones.report.tables.formats import printable
from bones.support.discovery import BUILT_IN
from bones.support.errors import BonesError
from bones.tracking.sharing.public_settings import PLACEHOLDER, contains_path

Key = tuple[str, ...]

_GROUPS = ("dataset", "blackbox", "explainer", "metric")
_LOCATION_KEY = re.compile(r"(.*_)?(path|file|dir|folder|url|uri|repository|sha256|md5)s?")
_HYDRA_KEY = re.compile(r"_.*_")


def refuse_interpolations(saved: DictConfig) -> None:
    """Rejects `${...}`, which BONES never saves. Call this before reading any value."""
    for key, value in _leaves(OmegaConf.to_container(saved)):
        if any("${" in word for word in _words(value)):
            raise BonesError(
                f"The run was imported, and its setting {printable('.'.join(key))[:100]} holds ${{...}}, "
                "which could read your environment. BONES does not run it."
            )


def require_named(saved: DictConfig, overrides: Sequence[str], explainer: str) -> None:
    """Raises a `BonesError` that lists the untrusted settings which the user has not given as `overrides`.

    `saved` has the overrides applied. `explainer` is the option that the new run will be named after.
    """
    named = dict(_leaves(OmegaConf.to_container(OmegaConf.from_dotlist(list(overrides)))))
    settings = dict(_leaves(OmegaConf.to_container(saved)))
    options = _built_in_options(explainer)
    wanted = [
        _override(key, value)
        for key, value in settings.items()
        if key not in named and _needs_trust(key, value) and not _is_built_in(key, settings, options)
    ]
    if wanted:
        raise BonesError(
            "The run was imported. It names code, files or addresses beyond the built-in options, or its "
            f"export withheld settings. If you trust it, give them yourself: add {' '.join(wanted)}"
        )


def _needs_trust(key: Key, value: object) -> bool:
    if value is None:
        return False
    # timm's options can name a checkpoint or ask for a download.
    if key[:2] == ("blackbox", "options"):
        return True
    names = [*key, *(_words(value) if isinstance(value, list) else ())]
    if any(_HYDRA_KEY.fullmatch(name) or _LOCATION_KEY.fullmatch(name) for name in names):
        return True
    words = _words(value)
    return any(
        contains_path(each) or PLACEHOLDER.search(each) or each.lower().endswith(RUN_CODE) for each in words
    )


def _is_built_in(key: Key, settings: Mapping[Key, Any], options: Sequence[Mapping[Key, Any]]) -> bool:
    """Returns whether an option of the same class has this value, so no dataset takes another's URL."""
    if key[0] == "metric" and key[2:] == ("_target_",):  # A metric may be listed under any name.
        return any(
            path[0] == "metric" and value == settings[key] for each in options for path, value in each.items()
        )
    target_key = (key[0], "_target_")
    target, value = settings.get(target_key), settings[key]
    return any(each.get(key) == value and each.get(target_key, target) == target for each in options)


def _built_in_options(explainer: str) -> list[dict[Key, Any]]:
    """Returns the settings of each built-in file, under the keys that they have in a job's configuration."""
    options = []
    is_explainer_built_in = explainer in (path.stem for path in (BUILT_IN / "explainer").iterdir())
    for path in BUILT_IN.rglob("*.yaml"):
        group = path.relative_to(BUILT_IN).parts[0].removesuffix("_variant")
        # Otherwise one explainer's results could be recorded here under another's name.
        if group == "explainer" and is_explainer_built_in and path.stem != explainer:
            continue
        content = yaml.safe_load(path.read_bytes()) or {}
        content = {group: content} if group in _GROUPS and group not in content else content
        options.append({key: value for key, value in _leaves(content) if key and key[0] in _GROUPS})
    return options


def _leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yields each setting's key and value. A list is one setting, since an override replaces all of it."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _leaves(each, (*key, str(name)))
    else:
        yield key, value


def _words(value: object) -> list[str]:
    """Returns every string in a value, at any depth and including keys."""
    if isinstance(value, Mapping):
        return _words([*value, *value.values()])
    if isinstance(value, list):
        return [word for each in value for word in _words(each)]
    return [value] if isinstance(value, str) else []


def _override(key: Key, value: object) -> str:
    text = PLACEHOLDER.sub(lambda found: "PATH" if found[1] == "path" else "VALUE", as_text(value))
    return shlex.quote(printable(f"{'.'.join(key)}={text}"))
