"""Rearranges an explanation's flat interactions: as a table of pairs, for shapiq and for shap."""

from typing import Any

import numpy as np
import pandas as pd

from bones.games.index import Index
from bones.library.importance import importance_table
from bones.library.plots.captions import ERRORS_IN_95_PERCENT
from bones.library.plots.protocols import ExplanationLike
from bones.library.plots.terms import index_of, pair_matrix, terms_in, terms_with_pairs
from bones.report.statistics.bootstrap import Floats
from bones.support.errors import BonesError


def strongest_pairs_table(explanation: ExplanationLike, row: int | None, k: int) -> pd.DataFrame:
    """Returns the table that `Explanation.strongest_pairs` describes."""
    terms, names = terms_with_pairs(explanation), explanation.values.columns
    sizes = np.abs(explanation.values.to_numpy(float)[slice(None) if row is None else [row]]).mean(0)
    chosen = np.argsort(-sizes[terms.columns[2]], kind="stable")[:k]
    first, second = terms.members[2].numpy()[chosen].T
    columns = terms.players + chosen
    table = pd.DataFrame({"first": names[first], "second": names[second]}, names[columns])
    if row is None:
        return table.join(importance_table(explanation, False, False, columns))
    table["value"] = explanation.values.iloc[row, columns]
    shared = ["background_error", *(["distribution_error"] if explanation.distribution else [])]
    for name in ("standard_error", *shared):
        errors = getattr(explanation, f"{name}s")
        table[name] = np.nan if errors is None else errors.iloc[row, columns]
    margins = ERRORS_IN_95_PERCENT * np.hypot(
        table["standard_error"], np.hypot.reduce(table[shared].fillna(0).to_numpy(), 1)
    )
    return table.assign(low=table["value"] - margins, high=table["value"] + margins)


def shapiq_values(explanation: ExplanationLike, row: int) -> Any:
    """Returns the row at that position as a `shapiq.InteractionValues`, whose empty set is the base value."""
    try:
        import shapiq
    except ImportError as error:
        raise BonesError("to_shapiq() needs the package shapiq: pip install shapiq") from error
    terms, index, errors = terms_in(explanation), index_of(explanation), explanation.standard_errors
    sets = [(), *terms.sets()]
    return shapiq.InteractionValues(
        np.append(explanation.empty[row], explanation.values.to_numpy(float)[row]),
        index=index.abbreviation,
        max_order=max(terms.members),
        n_players=terms.players,
        min_order=0,
        interaction_lookup={each: position for position, each in enumerate(sets)},
        estimated=bool(errors is None or errors.iloc[row].any()),
        baseline_value=float(explanation.empty[row]),
    )


def shap_matrix(explanation: ExplanationLike) -> Floats:
    """Returns [n, d, d] with half of each pair's SII, in which a line sums to the player's Shapley value."""
    if (index := index_of(explanation)) not in (Index("sii", 2), Index("k-sii", 2)):
        raise BonesError(
            f"shap's matrix holds SII of order 2, and these values are {index}. Explain with index='k-sii' "
            "and order=2, or use to_shapiq(row) or .pairs."
        )
    terms = terms_in(explanation)
    is_single = np.eye(terms.players, dtype=bool)
    matrix = pair_matrix(terms, explanation.values.to_numpy(float)) / (2 - is_single)
    if index.name == "sii":  # Its singles are the Shapley values.
        matrix[:, is_single] -= (matrix * ~is_single).sum(2)
    return matrix
