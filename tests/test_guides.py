"""Runs the guides on a sentence, a photograph and a prompt, with their real models."""

import pytest
from PIL import Image

from tests.helpers.common import ROOT
from tests.test_tutorial import BLOCK, matches


@pytest.mark.slow
@pytest.mark.parametrize("guide", ["sentence", "photograph", "sources"])
def test_a_guide_prints_and_draws_what_it_shows(guide, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks, names = list(BLOCK.finditer((ROOT / f"docs/{guide}.md").read_text(encoding="utf-8"))), {}
    for code, shown in zip(blocks[::2], blocks[1::2], strict=True):
        exec(code["text"], names)
        printed = capsys.readouterr().out
        for expected, line in zip(shown["text"].splitlines(), printed.splitlines(), strict=True):
            assert matches(expected, line), printed
    assert len(blocks) == 4 and Image.open(f"{guide}.png").size == Image.open(ROOT / f"docs/{guide}.png").size
