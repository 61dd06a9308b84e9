"""What every figure shares: type, axes, legends and each method's style."""

import io
import textwrap
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from bones.report.numbers import abbreviated, significant
from bones.report.plots.margins import BESIDE_Y_AXIS, UNDER_X_AXIS, set_margins, text_width
from bones.report.statistics.bounds import marked
from bones.report.tables.formats import printable
from bones.report.tables.text_tables import marked_name

# Okabe and Ito's colours, less the yellow. Seven colours and sixteen markers give 112 distinct pairs.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">", "p", "h", "d", "1", "+", "x")
REFERENCE_COLOUR = "#BBBBBB"
FALL_COLOUR, RISE_COLOUR = _COLOURS[:2]
_OUTLIER_FACTOR, _WIDEST_BAND = 100, 100
_LEGEND_GAP = 0.3
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.titlesize": 10,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.3,
    "grid.color": "#E8E8E8",
    "axes.axisbelow": True,
}
_DPI, _PNG_OPTIONS = 150, {"compress_level": 3}
_FILE_OPTIONS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": _PNG_OPTIONS},
}
_STYLE_LOCK = threading.RLock()

Styles = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Plot:
    """A figure, the stem of its files' names, and its caption."""

    name: str
    caption: str
    figure: Figure

    def to_bytes(self, kind: str, dpi: int = _DPI) -> bytes:
        """As `png` or `pdf`."""
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=kind, dpi=dpi, **_FILE_OPTIONS[kind])
        return buffer.getvalue()


def png_of(pdf: bytes) -> bytes:
    """A picture of a figure's PDF, which takes a quarter of the time of drawing the figure again."""
    import pypdfium2

    with pypdfium2.PdfDocument(pdf) as document:
        picture = document[0].render(scale=_DPI / 72).to_pil()
        picture.save(buffer := io.BytesIO(), "png", dpi=(_DPI, _DPI), **_PNG_OPTIONS)
    return buffer.getvalue()


@contextmanager
def plot_style() -> Iterator[None]:
    """Figures must be built and encoded inside this, where a dollar sign is just a dollar sign.

    matplotlib's settings belong to the process, so one thread at a time changes and restores them.
    """
    with _STYLE_LOCK, mpl.rc_context(_SETTINGS):
        yield


@contextmanager
def report_style() -> Iterator[None]:
    """The same for the command line, whose user cannot choose a font that has a missing glyph."""
    with plot_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """A figure that is handed to a user. It keeps the style whenever it is drawn, and a notebook shows it."""

    def draw(self, renderer: Any) -> None:
        with plot_style():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with plot_style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook knows nothing of figures until pyplot has been used in it."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def styles_for(series: Iterable[str]) -> Styles:
    """A colour and a marker for each series, which is a method at all of its budgets."""
    return {
        name: {"color": _COLOURS[place % len(_COLOURS)], "marker": _MARKERS[place % len(_MARKERS)]}
        for place, name in enumerate(sorted(set(series)))
    }


def wrap_text(text: object, width: int, lines: int = 3) -> str:
    """Text on at most that many `lines`, cut short with an ellipsis."""
    return textwrap.fill(printable(str(text)), width, max_lines=lines, placeholder="…")


def new_chart(title: str, x: str, y: str, footnote: str) -> tuple[Figure, Axes]:
    """One pair of axes. `add_legend` finishes it."""
    figure = StyledFigure((8, 4))
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid()
    figure.suptitle(wrap_text(title, 100))
    figure.supxlabel(wrap_text(footnote, 130), color="#555555")
    return figure, axes


def player_chart(
    title: str, x: str, names: Sequence[str], numbers: Sequence[str], notes: Sequence[str]
) -> tuple[Figure, Axes]:
    """A line for each of the `names`, from the top down, with its number at the right."""
    footnote = "\n".join(wrap_text(note, 120) for note in notes)
    width = 8 + 0.07 * max(0, max(map(len, names)) - 30)
    height = 1.3 + 0.3 * len(names) + 0.14 * len(footnote.splitlines())
    figure = StyledFigure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=wrap_text(x, 70, 2), ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), names)
    (right := axes.secondary_yaxis("right")).set_ticks(range(len(names)), numbers)
    for side in (axes, right):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 9))
    axes.locator_params(axis="x", nbins=5)
    axes.grid()
    figure.suptitle(wrap_text(title, 100))
    if footnote:
        figure.supxlabel(footnote, color="#555555")
    return figure, axes


def add_legend(axes: Axes, methods: pd.DataFrame, styles: Styles, by_series: bool = True) -> None:
    """One entry for each series, or else for each method, beside these last `axes`. It sets the margins."""
    shown = methods.drop_duplicates("series") if by_series else methods
    handles = [Line2D([], [], **styles[series]) for series in shown["series"]]
    alone = ~methods["series"].duplicated(keep=False)
    names = shown["series"].mask(alone[shown.index] | (not by_series), shown.index.to_series())
    texts = [wrap_text(marked_name(names[method], row), 36, 2) for method, row in shown.iterrows()]
    figure = axes.figure
    assert isinstance(figure, Figure)
    beside = axes.transAxes + ScaledTranslation(_LEGEND_GAP, 0, figure.dpi_scale_trans)
    axes.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), bbox_transform=beside)
    height = 1.1 + sum(0.06 + 0.14 * len(text.splitlines()) for text in texts)
    figure.set_figheight(max(figure.get_figheight(), height))
    right = _LEGEND_GAP + 0.6 + text_width(texts, _SETTINGS["legend.fontsize"])
    has_title = any(axes.get_title(side) for side in ("left", "center", "right"))
    set_margins(figure, BESIDE_Y_AXIS, right, 0.25 if has_title else 0.08, UNDER_X_AXIS)


def use_log_scale(axes: Axes, which: str) -> None:
    """Call it once the data are drawn: a short range gets ticks between the powers of ten."""
    axis: Axis = getattr(axes, f"{which}axis")
    least, most = axis.get_data_interval()
    if 0 < least <= most < 1.5 * least and getattr(axes, f"get_autoscale{which}_on")():
        axes.set(**{f"{which}lim": (least / 1.5, most * 1.5)})
    axes.set(**{f"{which}scale": "log"})
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(lambda value, _: abbreviated(value) if value >= 1000 else f"{value:.3g}")
    axis.set_minor_locator(NullLocator())


def error_ends(methods: pd.DataFrame, score: str) -> tuple[pd.Series, pd.DataFrame]:
    """The errors, with 0 for an exact method, and where a log axis draws each one and its interval's ends."""
    is_exact = marked(methods, "is_exact") & ~marked(methods, f"{score}_is_bound")
    errors = methods[score].mask(is_exact, 0)
    ends = methods[[score, f"{score}_low", f"{score}_high"]].mask(is_exact, 0, axis=0)
    return errors, ends.clip(upper=_WIDEST_BAND * errors, axis=0).clip(lower=_error_floor(errors))


def _error_floor(errors: pd.Series) -> float:
    real = errors[errors > 0]
    return float(real.min() / 3 if len(real) else 1)


def mark_bound(axes: Axes, methods: pd.DataFrame, score: str, is_low_better: bool = True) -> None:
    """Shades the scores that the reference cannot resolve. Call it once the y axis is final."""
    if len(bounds := methods.loc[marked(methods, f"{score}_is_bound"), score]):
        bound, limits = bounds.iloc[0], axes.get_ylim()
        edge = limits[0] if is_low_better else limits[1]
        axes.axhspan(edge, bound, color="#F0F0F0", zorder=0)
        text = f"{'≤' if is_low_better else '≥'}{significant(bound)}: not resolved by the reference"
        height, side = (0.01, "bottom") if is_low_better else (0.99, "top")
        axes.text(0.01, height, text, transform=axes.transAxes, size=7, color="#555555", va=side)
        axes.set_ylim(limits)


def error_axis(axes: Axes, errors: pd.Series, ends: pd.DataFrame) -> None:
    """A logarithmic y axis for what `error_ends` gave, which spans all but any wild error.

    Exact results lie in a grey strip, where the axis does not apply.
    """
    real = errors[errors > 0]
    usual = real.quantile(0.9, interpolation="lower" if len(real) > 9 else "higher")
    outliers = errors > _OUTLIER_FACTOR * usual
    floor, has_exact = _error_floor(errors), (errors == 0).any()
    lowest, highest = ends[~outliers].min(axis=None), ends[~outliers].max(axis=None)
    axes.set_ylim(floor / 1.5 if has_exact else lowest / 1.3, highest * 1.5)
    use_log_scale(axes, "y")
    if outliers.any():
        axes.set_title(wrap_text(f"off the top: {', '.join(errors.index[outliers])}", 40, 1), loc="right")
    if has_exact:
        axes.axhspan(floor / 1.5, floor * 1.5, color="#F0F0F0", zorder=0)
        ticks = [tick for tick in axes.get_yticks() if 1.5 * floor < tick <= axes.get_ylim()[1]]
        axes.set_yticks([floor, *ticks], ["exact", *(f"{tick:.3g}" for tick in ticks)])
