"""Fills the HTML files of this folder. Whatever a name holds, it stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader

_TEMPLATES = Environment(loader=PackageLoader("bones.report.output", ""), autoescape=True, trim_blocks=True)


def rendered(template: str, **contents: Any) -> str:
    return _TEMPLATES.get_template(template).render(**contents)
