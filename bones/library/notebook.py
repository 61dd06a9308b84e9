"""Builds the tables that display the library's results in a notebook."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from bones.library.plots.captions import (
    COLOUR_KEY,
    counted,
    errors_of,
    fell_back,
    instance_notes,
    instance_title,
    label_text,
    largest_and_rest,
    mixed_targets,
    number_format,
    quantity,
    target_name,
    titled,
    unattributed,
    value_labels,
)
from bones.library.plots.protocols import ComparisonLike, ExplanationLike
from bones.library.refinement import REFINE_IN_LIBRARY
from bones.report.metric_info import MetricInfo, column_info, measured
from bones.report.output.templates import rendered
from bones.report.statistics.bounds import shown_score
from bones.report.tables.formats import shortened
from bones.report.tables.text_tables import Cell, Highlight, TextTable, caveats, marked_name

MOST_SHOWN = 10
_MAX_ROWS, _MAX_PLAYERS = 10, 8
_COSTS = ("train_seconds", "inference_seconds", "inference_model_rows")
_NOT_SCORES = (
    "efficiency_gap",
    "instances_at_cap",
    "train_model_rows",
    "reference_l1",
    "l1_bound",
    "background_l1",
    "distribution_l1",
    *_COSTS,
)


def explanation_table(explanation: ExplanationLike) -> TextTable:
    """Returns a table of the first rows, each of which sums from its base value to its output."""
    values, errors = explanation.values.to_numpy(float), errors_of(explanation, "standard_errors")
    shown, rest = largest_and_rest(np.abs(values).mean(0), _MAX_PLAYERS)
    warning, gaps = mixed_targets(explanation), unattributed(explanation)
    sums = {f"{len(rest):,} others": values[:, rest].sum(1)} if len(rest) else {}
    sums |= {"not attributed": gaps} if gaps.any() else {}
    sampled = explanation.fell_back if fell_back(explanation) else None
    show, rows = number_format(np.abs(values[:_MAX_ROWS]).max()), []
    for row, label in enumerate(explanation.values.index[:_MAX_ROWS]):
        target = [target_name(explanation, explanation.target[row])] if warning else []
        method = ["rowwise" if sampled[row] else explanation.method] if sampled is not None else []
        cells = [Cell(shortened(name, 40)) for name in (label_text(label), *target, *method)]
        cells.append(Cell(show(explanation.empty[row])))
        for player in shown:
            error = "" if errors is None else f"± {errors[row, player]:.2g}"
            cells.append(Cell(show(values[row, player], "+"), error))
        cells += [Cell(show(each[row], "+")) for each in sums.values()]
        rows.append([*cells, Cell(show(explanation.full[row]))])

    named = ["", *(["target"] if warning else []), *([] if sampled is None else ["explainer"])]
    headings = [*named, "base value", *map(shortened, explanation.values.columns[shown]), *sums, "output"]
    columns = counted(values.shape[1], "player" if explanation.order == 1 else "term")
    size = f"{counted(len(values), 'row')} of {columns}"
    title = titled(f"What moves the {quantity(explanation)}: {size}", explanation)
    return TextTable(title, headings, rows, [*warning, *_explanation_notes(explanation)], len(named))


def _explanation_notes(explanation: ExplanationLike) -> list[str]:
    notes = [*([explanation.reason] if explanation.reason else []), *fell_back(explanation)]
    if errors_of(explanation, "standard_errors") is not None:
        notes.append("± is one standard error of the method.")
    if explanation.at_cap is not None and (capped := explanation.at_cap.sum()):
        notes.append(f"The error of {counted(capped, 'row')} was not shown to be within the tolerance.")
    if explanation.order > 1:
        notes.append(".strongest_pairs() lists the pairs. .plot_matrix() and .plot_network() draw them.")
    first = f"These are the first {_MAX_ROWS} rows. " if len(explanation.values) > _MAX_ROWS else ""
    return [*notes, f"{first}.values holds all the values. .plot() draws every row, and .plot(0) the first."]


def instances_html(instances: Sequence[ExplanationLike]) -> str:
    """Shows the first few texts, prompts or pictures, each of which is the explanation of one row."""
    # These load matplotlib, which is slow.
    from bones.library.plots.instances import instances_plot
    from bones.modalities.text.figure import on_one_line, shades

    shown: list[dict[str, Any]] = []
    for each in instances[:MOST_SHOWN]:
        values, about = each.values.to_numpy(float)[0], {"title": instance_title(each), "instance": each}
        if each.pieces:
            words = map(Highlight, map(on_one_line, each.pieces), value_labels(each), shades(values, values))
            shown.append(about | {"words": list(words), "notes": [COLOUR_KEY, *instance_notes(each)]})
        else:
            instances_plot([each]).savefig(png := BytesIO(), format="png", dpi=100)
            shown.append(about | {"png": b64encode(png.getvalue()).decode()})
    return rendered("instances.html", shown=shown, total=len(instances))


def comparison_table(comparison: ComparisonLike) -> TextTable:
    """Returns a table of the mean scores and the costs, with the best explainer first."""
    scores = comparison.scores
    traits = pd.DataFrame([comparison.traits_of(key) for key in scores.index], scores.index)
    methods = pd.concat([scores, traits], axis=1)
    hidden = [
        *_NOT_SCORES,
        *(f"{name}{end}" for name in scores for end in ("_median", "_undefined", "_is_bound")),
    ]
    columns = measured([*(name for name in scores if name not in hidden), *_COSTS], scores)
    own = {name: MetricInfo(name, comparison.best.get(name, "low")) for name in columns if name not in _COSTS}
    measures = {name: column_info(name, own) for name in columns}
    lines = {}
    for key, row in methods.iterrows():
        name, *budget = key if isinstance(key, tuple) else (key,)
        # `scores` lists a method without a budget under every budget, and this table lists it once.
        names = marked_name(name, row), *(each if row["uses_budget"] else "-" for each in budget)
        numbers = [shown_score(row, each, measures[each]) for each in columns]
        lines[names] = [Cell(str(each)) for each in (*names, *numbers)]
    rows = list(lines.values())

    named = ["explainer", "budget"][: scores.index.nlevels]
    notes = caveats(methods.set_axis(list(map(label_text, methods.index))), REFINE_IN_LIBRARY) if rows else []
    notes += _skipped(comparison)
    if rows:
        plot = "" if comparison.reference is None else " .plot() draws error against cost."
        notes.append(f"These are means over the rows. .scores also has medians.{plot}")
    headings = [*named, *(each.heading for each in measures.values())]
    return TextTable("Comparison of explainers", headings, rows, notes, len(named))


def _skipped(comparison: ComparisonLike) -> list[str]:
    notes = []
    for key, reason in comparison.skipped.items():
        name, *budget = key if isinstance(key, tuple) else (key,)
        when = f" at budget={budget[0]}" if budget and comparison.traits_of(key).uses_budget else ""
        notes.append(f"Skipped {name}{when}: {reason}")
    return list(dict.fromkeys(notes))
