"""Heat maps of attributions over their images."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib import colormaps

from bones.report.plots.bars import Estimates
from bones.report.plots.canvas import LINE, NOTE_COLOUR, WIDTH, Plot, new_figure, wrap_text
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays

_MAX_IMAGES = 4


def run_plot(arrays: Arrays, method: str) -> Plot:
    """Returns the figure that is stored with a run."""
    return _heat_maps({method: arrays["values"]}, arrays, "", 0)


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """Yields a problem's figures in the report. `arrays` are those of one of its runs."""
    yield _heat_maps({name: values for name, (values, _) in estimates.items()}, arrays, title, instance)


def _heat_maps(estimates: Mapping[str, Floats], arrays: Arrays, title: str, first: int) -> Plot:
    """Draws a few images from the `first` on, and under them a row for each method's values [n, d]."""
    has_reference = "reference" in arrays
    maps = {"reference": arrays["reference"], **estimates} if has_reference else dict(estimates)
    chosen = np.roll(np.arange(len(arrays["images"])), -first)[:_MAX_IMAGES]
    images, names = np.hstack([*arrays["images"][chosen]]), [wrap_text(name, 64) for name in maps]
    side = (WIDTH - 0.1) / max(3, len(chosen))
    headings = LINE * sum(0.7 + len(name.splitlines()) for name in names)
    figure = new_figure(title, 0.75 + (1 + len(maps)) * side + headings)
    top, *rows = figure.subplots(1 + len(maps), subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    top.imshow(images, extent=(0, len(chosen), 0, 1))
    classes = [wrap_text(f"{each}: {arrays['classes'][arrays['target'][each]]}", 16, 2) for each in chosen]
    top.set_xticks(np.arange(len(chosen)) + 0.5, classes, size=8)
    top.tick_params(labeltop=True, labelbottom=False, length=0)
    for axes, name, values in zip(rows, names, maps.values(), strict=True):
        sizes = np.abs((arrays["reference"] if has_reference else values)[chosen])
        scales = np.maximum(np.quantile(sizes, 0.98, axis=1), 3 * sizes.mean(1))  # Equal values stay pale.
        shares = (values[chosen] / np.where(scales, scales, 1)[:, None])[:, arrays["regions"]]
        axes.imshow(overlaid(images, np.hstack([*shares])), extent=(0, len(chosen), 0, 1))
        axes.set_title(name, loc="left", pad=3)
    for axes in figure.axes:
        axes.vlines(range(1, len(chosen)), 0, 1, color="white", linewidth=2)
    scale = "An image's maps share the reference's scale." if has_reference else "Each map has its own scale."
    caption = f"Red regions raise the class's output, and blue ones lower it. {scale}"
    figure.supxlabel(wrap_text(caption, 68), color=NOTE_COLOUR)
    return Plot("heat_maps", caption, figure)


def overlaid(image: Floats, shares: Floats) -> Floats:
    """Returns the RGB image [H, W, 3] in pale grey, under colours at `shares` [H, W] of full strength."""
    grey = 0.35 + 0.65 * image.mean(2, keepdims=True) / 255
    colours = colormaps["RdBu_r"](0.5 + 0.42 * np.sign(shares))[..., :3]
    opacity = 0.8 * np.abs(shares).clip(0, 1)[..., None] ** 0.7
    return np.asarray((1 - opacity) * grey + opacity * colours)
