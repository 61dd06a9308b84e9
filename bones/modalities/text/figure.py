"""Texts with their words shaded by attribution, as figures and as tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bones.report.plots.bars import Estimates
from bones.report.plots.canvas import Plot, wrap_text
from bones.report.plots.margins import text_width
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays
from bones.report.tables.formats import printable
from bones.report.tables.text_tables import Cell, Highlight, TextTable

_MOST_TEXTS, _MOST_CHARACTERS, _LONGEST_WORD = 4, 12_000, 40
_POINTS = 9
_WIDTH, _LEFT, _RIGHT, _LINE, _PAD = 9.5, 2.0, 0.2, 0.21, 0.03  # In inches.


class ShadedText(NamedTuple):
    """One instance: what to call it, its `spans` of words, and by method their values and colours."""

    heading: str
    spans: Sequence[str]
    values: Mapping[str, Floats]
    colours: Mapping[str, Sequence[str]]


def run_plot(arrays: Arrays, method: str) -> Plot:
    """The figure that a run carries."""
    return _plot(_shaded_texts({method: arrays["values"]}, arrays, 0), "", _caption(arrays))


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """A problem's figures in the report. `arrays` are those of one of its runs."""
    texts = _shaded_texts({name: values for name, (values, _) in estimates.items()}, arrays, instance)
    yield _plot(texts, title, _caption(arrays))


def attribution_tables(estimates: Estimates, arrays: Arrays, instance: int) -> Iterator[TextTable]:
    """The first of those texts once more, as text that a browser can set in any script, with the numbers."""
    text = _shaded_texts({name: values for name, (values, _) in estimates.items()}, arrays, instance)[0]
    rows = []
    for name, values in text.values.items():
        spans = zip(text.spans, values, text.colours[name], strict=True)
        parts = tuple(Highlight(words, f"{value:+.2g}", colour) for words, value, colour in spans)
        rows.append(
            [Cell(name), Cell(" ".join(f"{each.text} ({each.number})" for each in parts), parts=parts)]
        )
    yield TextTable(text.heading, ["method", "words"], rows, [_caption(arrays)], text_columns=[1])


def _caption(arrays: Arrays) -> str:
    scale = (
        "A text's rows share the reference's scale." if "reference" in arrays else "Each has its own scale."
    )
    return f"Red words speak for the class and blue ones against it. {scale}"


def _shaded_texts(estimates: Mapping[str, Floats], arrays: Arrays, first: int) -> list[ShadedText]:
    """A few from the `first` on, or fewer if they are long. None is cut short."""
    methods = {"reference": arrays["reference"], **estimates} if "reference" in arrays else estimates
    texts: list[ShadedText] = []
    characters = 0
    for instance in np.roll(np.arange(len(arrays["values"])), -first)[:_MOST_TEXTS]:
        spans = [" ".join(printable(str(span)).split()) for span in arrays["spans"][instance]]
        characters += len(methods) * sum(map(len, spans))
        if texts and characters > _MOST_CHARACTERS:
            break
        values = {name: each[instance] for name, each in methods.items()}
        colours = {name: _colours(each, values.get("reference", each)) for name, each in values.items()}
        ends = f"from {arrays['empty'][instance]:.2f} with no word to {arrays['full'][instance]:.2f} with all"
        heading = f"Text {instance}, class {arrays['classes'][arrays['target'][instance]]}: {ends}"
        texts.append(ShadedText(heading, spans, values, colours))
    return texts


def _colours(values: Floats, like: Floats) -> list[str]:
    """Pale enough for black type. Equal values stay paler still."""
    scale = max(np.abs(like).max(), 3 * np.abs(like).mean()) or 1
    return [to_hex(colour) for colour in colormaps["RdBu_r"](0.5 + 0.3 * (values / scale).clip(-1, 1))]


class _Piece(NamedTuple):
    """The part of a span that lies on one line."""

    span: int
    line: int
    left: float
    width: float
    text: str


def _laid_out(spans: Sequence[str]) -> list[_Piece]:
    @cache
    def width_of(text: str) -> float:
        return text_width([text], _POINTS) + 2 * _PAD

    pieces: list[_Piece] = []
    line, left = 0, _LEFT
    for place, span in enumerate(spans):
        for word in re.findall(rf"\s?\S{{1,{_LONGEST_WORD}}}", span):
            if pieces and (last := pieces[-1]).span == place:
                width = width_of(longer := last.text + word)
                if last.left + width <= _WIDTH - _RIGHT:
                    pieces[-1], left = last._replace(text=longer, width=width), last.left + width + _PAD
                    continue
                line, left = line + 1, _LEFT
            elif left + width_of(word) > _WIDTH - _RIGHT:
                line, left = line + 1, _LEFT
            pieces.append(_Piece(place, line, left, width_of(word.strip()), word.strip()))
            left += pieces[-1].width + _PAD
    return pieces


def _plot(texts: Sequence[ShadedText], title: str, caption: str) -> Plot:
    """The axes are in inches, downwards from the figure's top."""
    figure = Figure()
    axes, boxes, top = figure.add_axes((0, 0, 1, 1)), [], 0.15

    def write(x: float, y: float, text: str, size: int = _POINTS, **style: Any) -> None:
        axes.text(x, y + 0.72 * _LINE, text, size=size, **style)

    for words in wrap_text(title, 120).splitlines():
        write(_WIDTH / 2, top, words, size=10, ha="center")
        top += _LINE
    for text in texts:
        write(_RIGHT, top := top + _LINE / 2, wrap_text(text.heading, 120, 1), weight="bold")
        top, pieces = top + 1.2 * _LINE, _laid_out(text.spans)
        for name, colours in text.colours.items():
            name_lines = wrap_text(name, 28).splitlines()
            for number, words in enumerate(name_lines):
                write(_LEFT - 0.1, top + number * _LINE, words, size=8, ha="right", color="#555555")
            for piece in pieces:
                y = top + piece.line * _LINE
                boxes.append(Rectangle((piece.left, y), piece.width, 0.92 * _LINE, color=colours[piece.span]))
                write(piece.left + _PAD, y, piece.text)
            top += (max(len(name_lines), *(piece.line + 1 for piece in pieces)) + 0.25) * _LINE
    write(_WIDTH / 2, top + _LINE / 2, caption, size=8, ha="center", color="#555555")
    axes.add_collection(PatchCollection(boxes, match_original=True))
    axes.set(xlim=(0, _WIDTH), ylim=(top + 2 * _LINE, 0))
    axes.set_axis_off()
    figure.set_size_inches(_WIDTH, top + 2 * _LINE)
    return Plot("shaded_texts", caption, figure)
