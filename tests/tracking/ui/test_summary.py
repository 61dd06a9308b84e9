import re

import pytest

from bones.report.output.contents import Section
from bones.report.tables.text_tables import Cell, TextTable
from bones.tracking.ui.summary import describe_sections


@pytest.mark.parametrize(("problems", "methods"), [(1, 3), (1, 400), (2, 120), (9, 30), (300, 2)])
def test_a_description_shows_or_counts_every_leaderboard(problems, methods):
    table = TextTable(
        "", ["method", "l1"], [[Cell(f"method number {at}"), Cell("0.125")] for at in range(methods)]
    )
    text = describe_sections([Section(f"problem {at}", "", [table], {}, tuple) for at in range(problems)])
    shown, named = (re.findall(rf"^{mark} problem (\d+)", text, re.MULTILINE) for mark in ("##", "-"))
    more = sum(map(int, re.findall(r"and (\d+) more", text)))
    assert len(text) < 5000 and list(map(int, shown + named)) == list(range(problems - more))
    assert text.count("0.125") == methods * len(shown) and (not named) == (problems * methods < 100)


def test_a_methods_name_cannot_close_the_code_block_of_its_table():
    table = TextTable("", ["method", "l1"], [[Cell("````\n# name"), Cell("0.125")]])
    text = describe_sections([Section("problem", "", [table], {}, tuple)])
    fence, grid = re.search(r"^(`{3,})\n(.*)\n\1$", text, re.MULTILINE | re.DOTALL).groups()
    assert fence not in grid and re.search(r"^```` # name +0\.125$", grid, re.MULTILINE)
