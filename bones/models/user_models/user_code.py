"""Finds the user's own code in a model. Unlike a library's code, it may read any constant or file."""

import io
import pickle
import sys
from contextlib import suppress
from typing import Any

from bones.models.user_models.recipes import OwnModel, PythonModel
from bones.support.versions import code_version

_VERSION = 1
ESTIMATOR_LIBRARIES = frozenset({"sklearn", "lightgbm", "xgboost", "catboost"})
"""The libraries whose estimators BONES inspects."""
_COMPILED_MODULES = {"_loss", "_catboost"}  # scikit-learn's and CatBoost's, which have top-level names.
_OTHER_LIBRARIES = {"torch", "torchvision", "timm", "numpy", "scipy", "pandas", "pyarrow", "joblib"}


def library_of(model: Any) -> str:
    """Returns the package that defines the model's class."""
    return type(model).__module__.partition(".")[0]


def base_libraries(model: Any) -> set[str]:
    """Returns the packages that define the model's class and its base classes."""
    return {cls.__module__.partition(".")[0] for cls in type(model).__mro__}


def user_code_version(own: OwnModel, model: Any) -> str:
    """Returns the version of the user's source files that `model` runs, or an empty string for none."""
    modules = [] if own.is_self_contained else user_modules(model)
    return code_version(own, _VERSION, modules) if modules or isinstance(own, PythonModel) else ""


def user_modules(model: Any) -> list[str]:
    """Returns the modules outside the known libraries that define the model's classes and functions."""
    finder = _ModuleFinder(io.BytesIO())
    with suppress(Exception):  # A model that was never pickled may hold a lambda or an open file.
        finder.dump(model)
    known = ESTIMATOR_LIBRARIES | _COMPILED_MODULES | _OTHER_LIBRARIES | sys.stdlib_module_names
    return sorted(name for name in finder.modules if name.partition(".")[0] not in known)


class _ModuleFinder(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, part: Any) -> Any:
        if isinstance(name := getattr(part, "__module__", None), str):
            self.modules.add(name)
        return NotImplemented
