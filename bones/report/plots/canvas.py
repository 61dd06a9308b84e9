"""What all figures share: their size, text, legends and each method's style."""

import io
import math
import re
import textwrap
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from bones.report.tables.formats import printable, shortened
from bones.report.tables.text_tables import marked_name

WIDTH, LINE = 4.4, 0.15
"""The width of a figure and the height of a line of text, in inches. On a phone, 8 points are 10 pixels."""
REFERENCE_COLOUR, NOTE_COLOUR = "#BBBBBB", "#555555"
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MORE_COLOURS = ("#8B1A1A", "#6A3D9A", "#7FB800", "#E7298A", "#8C6D31", "#1B1B8F", "#00B8B8", "#2F5D1E")
FALL_COLOUR, RISE_COLOUR = _OKABE_ITO[:2]
_MARKERS = "os^DvPX*<>phd1+x"
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.titlesize": 8,
    "axes.titley": 1.0,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.columnspacing": 1,
    "lines.linewidth": 1.3,
    "grid.color": "#E8E8E8",
    "axes.axisbelow": True,
}
_DPI, _PNG_OPTIONS = 180, {"compress_level": 3}
_FILE_OPTIONS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": _PNG_OPTIONS},
}
_STYLE_LOCK = threading.RLock()

Styles = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Plot:
    """A figure, the stem of its file names, and its caption."""

    name: str
    caption: str
    figure: Figure

    def to_bytes(self, kind: str) -> bytes:
        """Encodes the figure as `png` or `pdf`."""
        if layout := self.figure.get_layout_engine():  # `savefig` would draw the figure once more for this.
            layout.execute(self.figure)
            self.figure.set_layout_engine(None)
        self.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=_DPI, **_FILE_OPTIONS[kind])
        return buffer.getvalue()


def png_of(pdf: bytes) -> bytes:
    """Rasterises a figure's PDF. For seven plots this took 0.4 CPU seconds, and a second `savefig` 2.0."""
    import pypdfium2

    with pypdfium2.PdfDocument(pdf) as document:
        picture = document[0].render(scale=_DPI / 72).to_pil()
        picture.save(buffer := io.BytesIO(), "png", dpi=(_DPI, _DPI), **_PNG_OPTIONS)
    return buffer.getvalue()


@contextmanager
def plot_style() -> Iterator[None]:
    """Applies the settings that figures must be built and saved with. A dollar sign is then plain text.

    matplotlib's settings are global, so only one thread at a time changes and restores them.
    """
    with _STYLE_LOCK, mpl.rc_context(_SETTINGS):
        yield


@contextmanager
def report_style() -> Iterator[None]:
    """Applies `plot_style` without warnings of missing glyphs, since the command line cannot set a font."""
    with plot_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """A figure that applies `plot_style` whenever a user draws it, and that a notebook can show."""

    def draw(self, renderer: Any) -> None:
        with plot_style():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with plot_style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """A notebook has no display for figures until pyplot has been used in it."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=200)
        return buffer.getvalue(), {"width": round(110 * self.get_figwidth())}


def styles_for(series: Iterable[str]) -> Styles:
    """Gives each series, which is a method at all of its budgets, a colour of its own and a marker."""
    names = sorted(set(series))
    styles = zip(names, _colours(len(names)), cycle(_MARKERS))
    return {name: {"color": colour, "marker": marker} for name, colour, marker in styles}


def _colours(count: int) -> list[str]:
    """Returns the fixed colours, and after them always the colour farthest from all earlier ones."""
    colours = [*_OKABE_ITO, *_MORE_COLOURS]
    levels = np.linspace(0.05, 0.85, 12 + math.ceil(2 * count ** (1 / 3)))
    grid = np.array(list(product(levels, repeat=3)))
    grid = grid[grid @ [0.3, 0.59, 0.11] < 0.6]  # Lighter colours are hard to see on white.
    distances, taken = np.full(len(grid), np.inf), [*colours, REFERENCE_COLOUR, NOTE_COLOUR]
    while len(colours) < count:
        for colour in to_rgba_array(taken)[:, :3]:
            distances = np.minimum(distances, (grid - colour) ** 2 @ [3, 4, 1])
        colours += (taken := [to_hex(grid[distances.argmax()])])
    return colours


def wrap_text(text: object, width: int, lines: int = 3) -> str:
    """Wraps text between words onto at most `lines` lines. A word that is too long loses its middle."""

    def fitted(word: re.Match[str]) -> str:
        return " ".join(shortened(part, width) for part in re.split("(?<==)", word[0]))

    words = re.sub(rf"\S{{{width + 1},}}", fitted, printable(str(text)))
    return textwrap.fill(words, width, max_lines=lines, placeholder="…", break_on_hyphens=False)


def text_width(texts: Iterable[str], points: float = 8) -> float:
    """Returns the width of the longest line in inches, plus 5% for font hinting."""
    font, lines = FontProperties(size=points), {line for text in texts for line in text.splitlines()}
    widths = (text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return 1.05 * max(widths, default=0) / 72


def new_figure(title: str, height: float) -> Figure:
    """Returns a figure that has `height` inches under its title. Each line of the title is wrapped."""
    lines = "\n".join(wrap_text(line, 58) for line in title.splitlines())
    figure = StyledFigure((WIDTH, height + LINE * len(lines.splitlines())), _DPI, layout="constrained")
    figure.suptitle(lines)
    return figure


def new_chart(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    """Returns a figure with one pair of labelled axes."""
    axes = (figure := new_figure(title, 3.3)).subplots()
    axes.set(xlabel=x, ylabel=wrap_text(y, 40))
    axes.grid()
    return figure, axes


def legend_entries(methods: pd.DataFrame, styles: Styles, by_series: bool = True) -> Styles:
    """Returns the styles by label. `by_series` joins a method's budgets into one entry."""
    is_joined = methods["series"].duplicated(keep=False) & by_series
    return {
        marked_name(row["series"] if joined else name, row): styles[row["series"]]
        for joined, (name, row) in zip(is_joined, methods.iterrows(), strict=True)
    }


def add_legend(figure: Figure, entries: Styles, caption: str = "") -> None:
    """Adds the caption and a legend under the axes, and makes the figure taller by their height."""
    labels = [wrap_text(label, 29, 6) for label in entries]
    columns = 2 if text_width(labels) < WIDTH / 2 - 0.38 and all("\n" not in each for each in labels) else 1
    labels = labels if columns == 2 else [wrap_text(label, 54) for label in entries]
    handles, title = [Line2D([], [], **style) for style in entries.values()], wrap_text(caption, 68, 8)
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title or None)
    legend.get_title().set_color(NOTE_COLOUR)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
