"""Runs the guides with their real models and data."""

import pytest
from PIL import Image

from tests.helpers.common import ROOT
from tests.test_tutorial import BLOCK, matches


def ran(page, capsys):
    """Runs a page's examples, compares what they print, and counts them."""
    blocks, names = list(BLOCK.finditer((ROOT / f"docs/{page}.md").read_text(encoding="utf-8"))), {}
    blocks = [each for each in blocks if each["language"] != "sh"]
    for code, shown in zip(blocks[::2], blocks[1::2], strict=True):
        exec(code["text"], names)
        printed = capsys.readouterr().out
        for expected, line in zip(shown["text"].splitlines(), printed.splitlines(), strict=True):
            assert matches(expected, line), printed
    return len(blocks) // 2


@pytest.mark.slow
@pytest.mark.parametrize("guide", ["sentence", "photograph", "sources"])
def test_a_guide_prints_and_draws_what_it_shows(guide, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert ran(guide, capsys) == 2
    assert Image.open(f"{guide}.png").size == Image.open(ROOT / f"docs/{guide}.png").size


@pytest.mark.slow
@pytest.mark.real_data
def test_the_page_on_correlated_features_prints_what_it_shows(real_data, monkeypatch, capsys):
    monkeypatch.chdir(real_data / "census")
    assert ran("conditional", capsys) == 2
