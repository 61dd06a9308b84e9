"""Which of a job's settings an export without data may hold.

The same rules serve `config.yaml` and the params, where every value is text.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from bones.support.discovery import BUILT_IN, built_in_targets
from bones.tracking.migrate import migrate_target
from bones.tracking.sharing.stand_ins import StandIns, holds_path

_SECTIONS = (
    "dataset",
    "blackbox",
    "explainer",
    "metric",
    "game",
    "reference",
    "limits",
    "hardware",
    "tracking",
)
_TOP_LEVEL = (*_SECTIONS, "budget", "instances", "seed", "problem_seed", "resume", "suite")
_COMPONENTS = ("dataset", "blackbox", "explainer")
_QUOTING_CELLS = ("missing", "not_missing", "classes", "target_class")
_OF_THIS_SITE = ("experiment", "partition")
_EMPTY = ("None", "[]")
_NUMBERS = re.compile(r"[-+0-9.e, \[\]]+|True|False|None")


def public_settings(config: Mapping[str, Any], stand_ins: StandIns) -> dict[str, Any]:
    """The configuration, with a stand-in for each value that is not allowed."""
    public = {}
    for name, value in ((name, value) for name, value in config.items() if name in _TOP_LEVEL):
        if not isinstance(value, Mapping):
            public[name] = _value(name, value, stand_ins)
        elif name == "metric":
            public[name] = {key: _component(each, stand_ins) for key, each in value.items()}
        elif name in _COMPONENTS:
            public[name] = _component(value, stand_ins)
        else:
            public[name] = _section(value, True, stand_ins)
    return public


def is_built_in_class(section: object) -> bool:
    """Whether the section's `_target_` is a class that one of the package's options names."""
    return isinstance(section, Mapping) and migrate_target(section.get("_target_")) in built_in_targets()


def _component(section: object, stand_ins: StandIns) -> object:
    if not isinstance(section, Mapping):
        return None if section is None else stand_ins.of("component", section)
    return _section(section, is_built_in_class(section), stand_ins)


def _section(section: Mapping[Any, Any], is_ours: bool, stand_ins: StandIns) -> dict[str, Any]:
    """Of a user's own object, only the name of its class and the names of its settings are kept."""
    public = {}
    for key, value in section.items():
        name = key if str(key).isidentifier() else stand_ins.of("key", key).strip("<>")
        if str(value) in _EMPTY or (key == "_target_" and re.fullmatch(r"[\w.]+", str(value))):
            public[name] = value
        elif is_ours and key in _built_in_words():
            public[name] = _value(key, value, stand_ins)
        else:
            public[name] = stand_ins.of(name, value)
    return public


def _value(key: str, value: object, stand_ins: StandIns) -> object:
    """The value of one of BONES's own settings, or its stand-in."""
    if key in _OF_THIS_SITE:
        return None
    if isinstance(value, Mapping) and key != "groups":
        if "_target_" in value:
            return _component(value, stand_ins)
        # These are options for another library, whose texts could be anything.
        is_plain = all(str(name).isidentifier() and _is_number_or_built_in(value[name]) for name in value)
        return value if is_plain else stand_ins.of(key, value)
    if key in _QUOTING_CELLS or "_target_" in str(value):
        return stand_ins.of(key, value)
    is_path = holds_path(str(value)) and str(value) not in _built_in_words()
    return stand_ins.of(key, value, "path") if is_path else value


def _is_number_or_built_in(value: object) -> bool:
    return bool(_NUMBERS.fullmatch(str(value))) or str(value) in _built_in_words()


@cache
def _built_in_words() -> set[str]:
    """The keys and values of the package's own configuration, such as its classes and its datasets' URLs."""
    texts = (path.read_bytes() for path in BUILT_IN.rglob("*.yaml"))
    events = (event for text in texts for event in yaml.parse(text, yaml.SafeLoader))
    return {event.value for event in events if isinstance(event, yaml.ScalarEvent)}
