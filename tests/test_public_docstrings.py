"""The API reference describes every parameter and attribute of the public names, each in its own entry."""

import dataclasses
import inspect
import re

import griffe
import pytest
import yaml

import bones
from tests.helpers.common import ROOT

PLUGINS = yaml.load((ROOT / "mkdocs.yml").read_text(), yaml.BaseLoader)["plugins"]
OPTIONS = next(each for each in PLUGINS if "mkdocstrings" in each)["mkdocstrings"]["handlers"]["python"]
HIDDEN = [pattern.removeprefix("!") for pattern in OPTIONS["options"]["filters"]]


def public_functions():
    for name in bones.__all__:
        if not inspect.isclass(public := getattr(bones, name)):
            yield pytest.param(public, id=name)
            continue
        for member, function in inspect.getmembers(public, inspect.isroutine):
            is_field = member in getattr(public, "__dataclass_fields__", ())
            is_shown = not is_field and not any(re.search(pattern, member) for pattern in HIDDEN)
            is_written_here = inspect.isfunction(inspect.unwrap(getattr(function, "__func__", function)))
            if is_shown and is_written_here and (member == "__call__" or not member.startswith("_")):
                yield pytest.param(function, id=f"{name}.{member}")


def described(documented, *kinds):
    """The names that have a description in those sections, as the site's own parser reads them."""
    sections = griffe.Docstring(documented.__doc__ or "").parse("google", warnings=False)
    entries = (entry for section in sections if section.kind.value in kinds for entry in section.value)
    return {entry.name.lstrip("*") for entry in entries if entry.description.strip()}


@pytest.mark.parametrize("function", list(public_functions()))
def test_every_parameter_is_described(function):
    assert described(function, "parameters") == set(inspect.signature(function).parameters) - {"self"}


@pytest.mark.parametrize("name", [name for name in bones.__all__ if inspect.isclass(getattr(bones, name))])
def test_every_field_and_constructor_argument_is_described(name):
    public = getattr(bones, name)
    if dataclasses.is_dataclass(public):
        wanted = {field.name for field in dataclasses.fields(public) if not field.name.startswith("_")}
    else:
        has_own = inspect.isfunction(public.__init__)
        wanted = set(inspect.signature(public).parameters) if has_own else set()
    found = described(public, "parameters", "attributes") | described(public.__init__, "parameters")
    assert wanted <= found


@pytest.mark.parametrize("function", [bones.explain, bones.compare, bones.compare_games])
def test_the_functions_name_every_argument_and_say_what_they_return_and_raise(function):
    kinds = {each.kind for each in inspect.signature(function).parameters.values()}
    assert not kinds & {inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL}
    assert "Returns:" in function.__doc__ and "Raises:" in function.__doc__
