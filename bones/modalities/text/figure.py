"""Texts with their words shaded by attribution, as figures and as tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_hex
from matplotlib.patches import Rectangle

from bones.report.plots.bars import Estimates
from bones.report.plots.canvas import NOTE_COLOUR, WIDTH, Plot, StyledFigure, text_width, wrap_text
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays
from bones.report.tables.formats import printable
from bones.report.tables.text_tables import Cell, Highlight, TextTable

_MAX_TEXTS, _MAX_CHARACTERS, _LONGEST_WORD = 4, 12_000, 30
_POINTS = 9
_MARGIN, _LINE, _PAD = 0.1, 0.19, 0.03  # In inches.


class ShadedText(NamedTuple):
    """One instance: its heading, its `spans` of words, and each method's values and colours for them."""

    heading: str
    spans: Sequence[str]
    values: Mapping[str, Floats]
    colours: Mapping[str, Sequence[str]]


def run_plot(arrays: Arrays, method: str) -> Plot:
    """Returns the figure that is stored with a run."""
    return shaded_plot(_shaded_texts({method: arrays["values"]}, arrays, 0), "", _caption(arrays))


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """Yields a problem's figures in the report. `arrays` are those of one of its runs."""
    texts = _shaded_texts({name: values for name, (values, _) in estimates.items()}, arrays, instance)
    yield shaded_plot(texts, title, _caption(arrays))


def attribution_tables(estimates: Estimates, arrays: Arrays, instance: int) -> Iterator[TextTable]:
    """Yields the first text as a table with its values, which a browser can show in any script."""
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
    return f"Red text raises the output, and blue text lowers it. {scale}"


def _shaded_texts(estimates: Mapping[str, Floats], arrays: Arrays, first: int) -> list[ShadedText]:
    """Returns a few texts from the `first` on, and fewer if they are long. No text is truncated."""
    methods = {"reference": arrays["reference"], **estimates} if "reference" in arrays else estimates
    texts: list[ShadedText] = []
    characters = 0
    for instance in np.roll(np.arange(len(arrays["values"])), -first)[:_MAX_TEXTS]:
        spans = [on_one_line(str(span)) for span in arrays["spans"][instance] if span]
        characters += len(methods) * sum(map(len, spans))
        if texts and characters > _MAX_CHARACTERS:
            break
        values = {name: each[instance, : len(spans)] for name, each in methods.items()}
        colours = {name: shades(each, values.get("reference", each)) for name, each in values.items()}
        texts.append(ShadedText(_heading(arrays, instance), spans, values, colours))
    return texts


def _heading(arrays: Arrays, instance: int) -> str:
    ends = f"from {arrays['empty'][instance]:.2f} with no {{}} to {arrays['full'][instance]:.2f} with all"
    if "answers" not in arrays:
        return (
            f"Text {instance}, class {arrays['classes'][arrays['target'][instance]]}: {ends.format('word')}"
        )
    question, answer = (on_one_line(str(arrays[name][instance])) for name in ("questions", "answers"))
    return f"Prompt {instance}, {ends.format('source')}. Q: {question} A: {answer}"


def on_one_line(text: str) -> str:
    """Replaces control characters and runs of white space with one space."""
    return " ".join(printable(text).split())


def shades(values: Floats, like: Floats) -> list[str]:
    """Returns colours on the scale of `like`, pale enough for black text. Equal values are paler still."""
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
    line, left = 0, _MARGIN
    for index, span in enumerate(spans):
        for word in re.findall(rf"\s?\S{{1,{_LONGEST_WORD}}}", span):
            if pieces and (last := pieces[-1]).span == index:
                width = width_of(longer := last.text + word)
                if last.left + width <= WIDTH - _MARGIN:
                    pieces[-1], left = last._replace(text=longer, width=width), last.left + width + _PAD
                    continue
                line, left = line + 1, _MARGIN
            elif left + width_of(word) > WIDTH - _MARGIN:
                line, left = line + 1, _MARGIN
            pieces.append(_Piece(index, line, left, width_of(word.strip()), word.strip()))
            left += pieces[-1].width + _PAD
    return pieces


def shaded_plot(texts: Sequence[ShadedText], title: str, caption: str) -> Plot:
    """Draws the texts on axes that count inches from the figure's top."""
    figure = StyledFigure()
    axes, boxes, top = figure.add_axes((0, 0, 1, 1)), [], _MARGIN

    def write(text: str, **style: Any) -> None:
        nonlocal top
        for line in (each for part in text.splitlines() for each in wrap_text(part, 58, 5).splitlines()):
            axes.text(_MARGIN, top + 0.72 * _LINE, line, **style)
            top += 0.9 * _LINE

    write(title)
    for text in texts:
        top += _LINE / 2
        write(text.heading, size=8, weight="bold")
        pieces = _laid_out(text.spans)
        for name, colours in text.colours.items():
            write(name, size=8, color=NOTE_COLOUR)
            for piece in pieces:
                y = top + piece.line * _LINE
                boxes.append(Rectangle((piece.left, y), piece.width, 0.92 * _LINE, color=colours[piece.span]))
                axes.text(piece.left + _PAD, y + 0.72 * _LINE, piece.text, size=_POINTS)
            top += (max((piece.line for piece in pieces), default=0) + 1.2) * _LINE
    top += _LINE / 2
    write(caption, size=8, color=NOTE_COLOUR)
    axes.add_collection(PatchCollection(boxes, match_original=True))
    axes.set(xlim=(0, WIDTH), ylim=(top + _MARGIN, 0))
    axes.set_axis_off()
    figure.set_size_inches(WIDTH, top + _MARGIN)
    return Plot("shaded_texts", caption, figure)
