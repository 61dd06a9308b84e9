"""The labels, number formats and choice of players that an explanation's plots and tables share."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.games.index import SHAPLEY
from bones.library.plots.protocols import ExplanationLike
from bones.library.plots.terms import index_of, terms_in
from bones.models.output import LOGIT, OUTPUTS, PROBABILITY, VALUE
from bones.report.statistics.bootstrap import Floats
from bones.support.errors import first_few

ERRORS_IN_95_PERCENT = 1.96
COLOUR_KEY = "Red raises the output, and blue lowers it."
_NEGLIGIBLE_SHARE, _ROUNDING_SHARE = 1e-3, 1e-5


def quantity(explanation: ExplanationLike, row: int | None = None) -> str:
    """Names the explained quantity of the row at position `row`, or of all rows."""
    output = explanation.output
    targets = np.unique(explanation.target if row is None else explanation.target[row])
    if len(targets) > 1:
        return f"{output} of each row's own target"
    is_only_output = len(explanation.classes) < 2 and not explanation.target.any()
    if is_only_output and OUTPUTS.get(output) not in (PROBABILITY, LOGIT):
        return output
    return f"{output} of {target_name(explanation, targets[0])}"


def target_name(explanation: ExplanationLike, target: int) -> str:
    """Names a class, or gives the index of an output that has no name."""
    if not explanation.classes:
        return f"output {target}"
    kind = "output" if OUTPUTS.get(explanation.output, VALUE).is_for_regression else "class"
    return f"{kind} {explanation.classes[target]}"


def mixed_targets(explanation: ExplanationLike) -> list[str]:
    """Returns a warning if the rows explain different outputs, and otherwise an empty list."""
    if len(targets := np.unique(explanation.target)) < 2:
        return []
    names = first_few([target_name(explanation, each) for each in targets], 3)
    return [
        f"The rows explain different targets ({names}), so a sign does not mean the same in every row. "
        "Pass target= to explain one in all of them."
    ]


def fell_back(explanation: ExplanationLike) -> list[str]:
    """Returns a note if the explainer handed rows to `rowwise`, and otherwise an empty list."""
    if explanation.fell_back is None or not (count := int(explanation.fell_back.sum())):
        return []
    rows = counted(len(explanation.values), "row")
    return [f"rowwise explained {count:,} of {rows} in this method's place. See .fell_back."]


def unattributed(explanation: ExplanationLike) -> Floats:
    """Returns the efficiency gaps [n]: output minus base value minus attributions, or 0 within rounding."""
    values = explanation.values.to_numpy(float)
    gaps = explanation.full - explanation.empty - values.sum(1)
    sizes = np.abs(values).sum(1)
    rounding = np.minimum(_ROUNDING_SHARE * np.abs(explanation.empty), sizes / 10 + 1e-12)
    return np.where(np.abs(gaps) > np.maximum(_NEGLIGIBLE_SHARE * sizes, rounding), gaps, 0)


def errors_of(explanation: ExplanationLike, field: str) -> Floats | None:
    """Returns the standard errors [n, d] in `field`, or None if they are absent or all zero."""
    table = getattr(explanation, field)
    return table.to_numpy(float) if table is not None and table.any(axis=None) else None


def likely_error(explanation: ExplanationLike) -> list[str]:
    """Returns a note on how far the top order's values are likely to be off, or none if they are exact."""
    if (errors := errors_of(explanation, "standard_errors")) is None:
        return ["This method reports no errors."] if explanation.standard_errors is None else []
    top = terms_in(explanation).top
    size = np.abs(explanation.values.to_numpy(float)[:, top]).sum()
    share = math.sqrt(2 / math.pi) * errors[:, top].sum() / size if size else math.inf
    by = f"up to about {math.ceil(100 * share)}% of" if share < 1 else "as much as"
    return [f"These are estimates, which may be off by {by} their total size."]


def instance_title(instance: ExplanationLike) -> str:
    """Says what one text's, prompt's or picture's values explain, from its base value to its output."""
    empty, full = instance.empty[0], instance.full[0]
    show, player = number_format(max(abs(empty), abs(full))), "word" if instance.pieces else "region"
    subject = quantity(instance, 0)
    if instance.answer is not None:
        player, subject = "source", f"{subject} of the {'span' if instance.answer_span else 'answer'}"
    removed = {"mask": "masked", "delete": "deleted", "baseline": "filled"}.get(instance.removal, "removed")
    return f"The {subject} is {show(full)}, and {show(empty)} with every {player} {removed}"


def instance_notes(instance: ExplanationLike) -> list[str]:
    """Returns the notes under a shaded text or picture."""
    index = index_of(instance)
    errors = "" if errors_of(instance, "standard_errors") is None else ", ± one standard error"
    source = f"Exact {index}" if instance.method == "exact" else f"{index} by {instance.method}"
    return [f"{source}{errors}.", *likely_error(instance)]


def value_labels(instance: ExplanationLike) -> list[str]:
    """Formats one instance's values, each with its standard error if it has one."""
    values, errors = instance.values.to_numpy(float)[0], errors_of(instance, "standard_errors")
    show = number_format(np.abs(values).max())
    suffixes = [""] * len(values) if errors is None else [f" ±{show(each)}" for each in errors[0]]
    return [show(value, "+") + suffix for value, suffix in zip(values, suffixes, strict=True)]


def cells_of(explanation: ExplanationLike, player: int) -> pd.Series | None:
    """Returns a player's feature values [n], or None for a group or a plain game's player."""
    name, data = explanation.values.columns[player], explanation.data
    return data[name] if data is not None and name in data.columns else None


def members_of(explanation: ExplanationLike, player: int) -> pd.DataFrame | None:
    """Returns the feature values [n, members] of a group or an interaction, or None for any other term."""
    names, terms = explanation.values.columns, terms_in(explanation)
    if (size := int(terms.sizes[player])) == 1:
        members = explanation.groups.get(names[player], ())
    else:
        players = names[terms.members[size][player - terms.columns[size].start].numpy()]
        members = tuple(column for name in players for column in explanation.groups.get(name, (name,)))
    return None if explanation.data is None or not members else explanation.data[list(members)]


def cell_text(cell: Any) -> str:
    """Formats a feature value. An integer keeps every digit, since it may be an id."""
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "missing"
    if isinstance(cell, pd.Timestamp):
        return str(cell.date()) if cell == cell.normalize() else str(cell)
    if isinstance(cell, float | np.floating):
        is_long = 1e5 <= abs(float(cell)) < 1e15
        return f"{cell:.0f}" if is_long else f"{cell:.6g}"
    return str(cell)


def row_name(explanation: ExplanationLike, row: int) -> str:
    """Names a row by its position, and also by its label if that differs."""
    label = explanation.values.index[row]
    is_position = isinstance(label, Integral) and label == row
    return f"row {row}" if is_position else f"row {row} (label {label_text(label)})"


def label_text(label: Any) -> str:
    """Formats a label of the index, which may have several levels."""
    return ", ".join(map(cell_text, label)) if isinstance(label, tuple) else cell_text(label)


def counted(number: int, noun: str) -> str:
    """Formats a count, as in "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def titled(text: str, explanation: ExplanationLike) -> str:
    """Appends the name of the explainer to a title, and any other index or removal than the usual."""
    text += "" if (index := index_of(explanation)) == SHAPLEY else f", {index}"
    text += f", conditional ({explanation.distribution})" if explanation.distribution else ""
    return f"{text}, by {explanation.method}" if explanation.method else text


def largest_and_rest(sizes: Floats, count: int) -> list[NDArray[np.intp]]:
    """Returns the indices of the `count` largest sizes, and of the rest. A rest of one joins the largest."""
    order = np.argsort(-sizes, kind="stable")
    return np.split(order, [count if len(order) > count + 1 else len(order)])


def number_format(size: float) -> Callable[..., str]:
    """Returns a formatter with the decimals that give `size` three significant digits, so columns align."""
    decimals = max(0, 2 - math.floor(math.log10(size))) if size > 0 else 2

    def show(number: float, sign: str = "") -> str:
        if decimals > 7 or abs(number) >= 1e12:
            digits = max(0, math.floor(math.log10(abs(number) / size))) if number and size else 0
            return f"{number:{sign}z.{min(3 + digits, 15)}g}"
        return f"{number:{sign}z,.{decimals}f}"

    return show
