"""Draws the explanations of texts and prompts as shaded text, and those of pictures as overlays."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy.ndimage import distance_transform_edt

from bones.library.plots.captions import COLOUR_KEY, instance_notes, instance_title, value_labels
from bones.library.plots.protocols import ExplanationLike
from bones.modalities.image.figure import overlaid
from bones.modalities.text.figure import ShadedText, on_one_line, shaded_plot, shades
from bones.report.plots.canvas import NOTE_COLOUR, StyledFigure, plot_style, wrap_text

_MOST_DRAWN, _MOST_LABELLED = 4, 25
_WIDTH, _CAPTION_HEIGHT, _LETTERS_PER_LINE = 7, 1.1, 105  # The first two are in inches.


def instances_plot(instances: Sequence[ExplanationLike]) -> Figure:
    """Draws the first few instances, each of which is the explanation of one row."""
    drawn = instances[:_MOST_DRAWN]
    title = f"The first {len(drawn)} of {len(instances):,} rows" if len(drawn) < len(instances) else ""
    with plot_style():
        if drawn[0].pieces:
            return shaded_plot([_shaded(each) for each in drawn], title, COLOUR_KEY).figure
        heights = [
            _WIDTH / 2 * min(2, np.divide(*np.asarray(each.regions).shape)) + _CAPTION_HEIGHT
            for each in drawn
        ]
        figure = StyledFigure((_WIDTH, sum(heights)), layout="constrained")
        if title:
            figure.suptitle(title)
        panels = figure.subfigures(len(drawn), squeeze=False, height_ratios=heights)[:, 0]
        for panel, each in zip(panels, drawn, strict=True):
            panel.suptitle(wrap_text(instance_title(each), _LETTERS_PER_LINE - 20), size=9, weight="bold")
            panel.supxlabel(
                wrap_text(" ".join([COLOUR_KEY, *instance_notes(each)]), _LETTERS_PER_LINE),
                size=8,
                color=NOTE_COLOUR,
            )
            _draw_picture(each, *panel.subplots(1, 2))
        return figure


def _shaded(instance: ExplanationLike) -> ShadedText:
    values, heading = instance.values.to_numpy(float)[0], instance_title(instance)
    if instance.answer is not None:
        explained = instance.answer[slice(*instance.answer_span or (None,))]
        heading = f"Q: {on_one_line(instance.question or '')}\nA: {on_one_line(explained)}\n{heading}"
    gap = " " if instance.answer else ""  # A line may break after a source, but not after a single word.
    labels = zip(instance.pieces, value_labels(instance), strict=True)
    spans = [f"{on_one_line(piece)}{gap}[{label.replace(' ', '')}]" for piece, label in labels]
    name = " ".join(instance_notes(instance))
    return ShadedText(heading, spans, {name: values}, {name: shades(values, values)})


def _draw_picture(instance: ExplanationLike, plain: Axes, shaded: Axes) -> None:
    image, regions, values = instance.image, instance.regions, instance.values.to_numpy(float)[0]
    assert image is not None and regions is not None
    colours = overlaid(image.astype(float), (values / (np.abs(values).max() or 1))[regions])
    if min(regions.shape) >= 16 * len(values) ** 0.5:  # On few pixels, the borders would hide the regions.
        colours[1:][np.diff(regions, axis=0) != 0] = colours[:, 1:][np.diff(regions, axis=1) != 0] = 1
    for axes, picture in ((plain, image), (shaded, colours)):
        axes.imshow(picture)
        axes.set_axis_off()
    labels, outline = value_labels(instance), [withStroke(linewidth=2, foreground="white")]
    for player in np.argsort(-np.abs(values))[:_MOST_LABELLED]:
        depth = distance_transform_edt(np.pad(regions == player, 1))[1:-1, 1:-1]
        points = np.argwhere(depth == depth.max())  # The centre of a ring lies in another region.
        row, column = points[np.square(points - points.mean(0)).sum(1).argmin()]
        text = labels[player].replace(" ", "\n")
        shaded.text(column, row, text, size=8, ha="center", va="center", path_effects=outline)
