"""The stable names of the built-in classes, such as `bones.builtin.KernelSHAP`.

Every `_target_` in `conf/`, and so in every saved configuration, has this form. A class is found by its name
when it is first used, so it can move to any module, and a new one needs only its YAML file.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from bones.support.discovery import built_in_targets


def __dir__() -> list[str]:
    return sorted(target.rpartition(".")[2] for target in built_in_targets())


def __getattr__(name: str) -> Any:
    if f"{__name__}.{name}" not in built_in_targets():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if len(modules := _modules_by_class().get(name, [])) != 1:
        raise ImportError(f"Exactly one module must define the class {name}, but these do: {modules}.")
    return getattr(import_module(modules[0]), name)


@cache
def _modules_by_class() -> dict[str, list[str]]:
    """Searches the package's source as text, because importing every module would take seconds."""
    package = Path(__file__).parent
    modules: dict[str, list[str]] = {}
    for path in package.rglob("*.py"):
        for name in re.findall(rb"\nclass (\w+)", b"\n" + path.read_bytes()):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            modules.setdefault(name.decode(), []).append(module.removesuffix(".__init__"))
    return modules
