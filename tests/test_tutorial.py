"""Checks the docs: the tutorial's printed output, the listed example files and the API reference."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bones
from tests.helpers.common import ROOT

BLOCK = re.compile(r"(?:as `(?P<file>[^`]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)
NUMBER = r"-?\d+\.\d+"


def matches(shown, printed):
    """Compares two lines, with a tolerance on decimals because the trees are refitted on this processor."""
    parts = re.split(NUMBER, " ".join(shown.removesuffix("...").split()))
    found = re.match(f"({NUMBER})".join(map(re.escape, parts)), " ".join(printed.split()))
    numbers = [float(number) for number in re.findall(NUMBER, shown)]
    return bool(found) and list(map(float, found.groups())) == pytest.approx(numbers, rel=0.05, abs=0.01)


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(workdir):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed, outputs = "", 0
    for block in BLOCK.finditer(page, page.index("## A first explanation")):
        if block["file"]:
            (workdir / block["file"]).parent.mkdir(exist_ok=True)
            (workdir / block["file"]).write_text(block["text"], encoding="utf-8")
        elif block["language"] == "sh":
            done = subprocess.run(
                block["text"], shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            printed = done.stderr + done.stdout
            assert done.returncode == 0, printed
        else:
            lines, outputs = iter(printed.splitlines()), outputs + 1
            for shown in (line for line in block["text"].splitlines() if line.strip(" .")):
                assert any(matches(shown, line) for line in lines), f"{shown}\nis not in\n{printed}"
    assert outputs == 5
    assert (workdir / "first_row.png").exists() and any(workdir.glob("report/*/error_against_rows.png"))


def test_the_page_on_removal_rules_shows_the_example_files():
    page = (ROOT / "docs/own_game.md").read_text(encoding="utf-8")
    for name in ("gaussian_removal.py", "log_probability.py"):
        assert (ROOT / "docs/example" / name).read_text(encoding="utf-8") in page


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: bones\.(\w+)$", page, re.MULTILINE)) == sorted(bones.__all__)
