"""A small copy of the plots' font.

Each PDF embeds the glyphs that it uses, and finding them among all of DejaVu Sans takes longer than drawing.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib as mpl
from fontTools import subset
from matplotlib import font_manager

_WHOLE, _SMALL = "DejaVu Sans", "BONES Report Sans"
_CHARACTERS = [*range(0x20, 0x7F), *map(ord, "…≤≥\N{MINUS SIGN}")]
_FAMILY_NAMES = (1, 4, 16)


def small_font() -> AbstractContextManager[None]:
    """Inside, text is set in the copy, and other characters in the whole font. A user's own font stays."""
    path = font_manager.findfont(font_manager.FontProperties())
    if font_manager.get_font(path).family_name != _WHOLE:
        return nullcontext()
    _registered(str(path))
    _registered(str(font_manager.findfont(font_manager.FontProperties(weight="bold"))))
    return mpl.rc_context({"font.family": [_SMALL, _WHOLE]})


@cache
def _registered(path: str) -> TemporaryDirectory[str]:
    """The cache keeps the copy's folder until the process ends, as matplotlib never forgets a font."""
    options = subset.Options(layout_features=[], legacy_kern=True, glyph_names=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    subsetter, folder = subset.Subsetter(options), TemporaryDirectory()
    subsetter.populate(unicodes=_CHARACTERS)
    with subset.load_font(path, options) as font:
        subsetter.subset(font)
        for record in font["name"].names:
            if record.nameID in _FAMILY_NAMES:
                record.string = _SMALL
        font.save(copy := Path(folder.name) / "small.ttf")
    font_manager.fontManager.addfont(copy)
    return folder
