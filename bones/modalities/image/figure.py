"""Attributions over the photograph."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bones.report.plots.bars import Estimates
from bones.report.plots.canvas import Plot, wrap_text
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays

_IMAGES, _MOST_ACROSS = 4, 8
_SIDE, _HEADING, _MARGIN = 1.35, 0.45, 0.35


def run_plot(arrays: Arrays, method: str) -> Plot:
    """The figure that a run carries."""
    return _heat_maps({method: arrays["values"]}, arrays, "", 0)


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """A problem's figures in the report. `arrays` are those of one of its runs."""
    yield _heat_maps({name: values for name, (values, _) in estimates.items()}, arrays, title, instance)


def _heat_maps(estimates: Mapping[str, Floats], arrays: Arrays, title: str, first: int) -> Plot:
    """Each method's values [n, d] by region, side by side, for a few images from the `first` on."""
    has_reference = "reference" in arrays
    maps = {"reference": arrays["reference"], **estimates} if has_reference else dict(estimates)
    chosen = np.roll(np.arange(len(arrays["images"])), -first)[:_IMAGES]
    bands = np.array_split(list(maps), math.ceil(len(maps) / _MOST_ACROSS))
    width = max(6.5, 2 * _MARGIN + _SIDE * (1 + len(bands[0])))
    height = 1 + len(bands) * (_HEADING + _SIDE * len(chosen))
    figure, left = Figure((width, height)), (width - _SIDE * (1 + len(bands[0]))) / 2

    def tile(band: int, row: int, column: int, heading: str) -> Axes:
        bottom = height - 0.45 - (band + 1) * _HEADING - (band * len(chosen) + row + 1) * _SIDE
        side = 0.97 * _SIDE
        corner = (left + column * _SIDE) / width, bottom / height
        axes = figure.add_axes((*corner, side / width, side / height))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_title(wrap_text(heading, 20) if row == 0 else "", fontsize=8, pad=3)
        return axes

    for band, names in enumerate(bands):
        for row, instance in enumerate(chosen):
            photograph, axes = arrays["images"][instance], tile(band, row, 0, "")
            axes.imshow(photograph)
            its_class = arrays["classes"][arrays["target"][instance]]
            axes.set_ylabel(wrap_text(f"{instance}: {its_class}", 22, 2), fontsize=8)
            for column, name in enumerate(names, start=1):
                values = maps[name][instance]
                sizes = np.abs(arrays["reference"][instance] if has_reference else values)
                scale = max(np.quantile(sizes, 0.98), 3 * sizes.mean())  # Equal values stay pale.
                shares = (values / (scale or 1))[arrays["regions"]]
                tile(band, row, column, name).imshow(_overlaid(photograph, shares))

    scaled = "An image's maps share the reference's scale." if has_reference else "Each has its own scale."
    caption = f"Red regions speak for the class and blue ones against it. {scaled}"
    figure.suptitle(wrap_text(title, int(13 * width), 2), y=1 - 0.1 / height)
    figure.supxlabel(wrap_text(caption, int(15 * width)), y=0.12 / height, color="#555555")
    return Plot("heat_maps", caption, figure)


def _overlaid(photograph: Floats, shares: Floats) -> Floats:
    """RGB [H, W, 3] in pale grey, under `shares` [H, W] of the full colour."""
    grey = 0.35 + 0.65 * photograph.mean(2, keepdims=True) / 255
    colours = colormaps["RdBu_r"](0.5 + 0.42 * shares.clip(-1, 1))[..., :3]
    opacity = 0.8 * np.abs(shares).clip(0, 1)[..., None] ** 0.7
    return np.asarray((1 - opacity) * grey + opacity * colours)
