"""What the library returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.explainers.base import Explainer
from bones.library.notebook import comparison_table, explanation_table
from bones.library.shap_export import shap_explanation
from bones.report.output.templates import rendered
from bones.support.errors import BonesError
from bones.support.schema import Count, check_value

if TYPE_CHECKING:  # The plots are imported when one is asked for, since matplotlib is slow to load.
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Explanation:
    """`values` [n, d] has a column per player. Each row shares out its `full` less its `empty`.

    `target` [n] is the index of the explained output, `empty` [n] its mean over the background (the base
    value), and `full` [n] its value at the instance.

    Two standard errors [n, d] say how far to trust a value, where they are known: `standard_errors` is that
    of the method's sampling, and `background_errors` that of the background's being a random sample.
    Under a tolerance, `at_cap` [n] marks the rows whose error was not shown to be within it.

    `array` has the values in the shape of the input, with a group's value shared evenly among its cells.
    `data` [n, columns] holds the explained rows' own cells, under the names that their players would have.
    `output` is the kind of number that is explained, and `classes` names the model's outputs if it does.
    `method` is the explainer's name, and `reason` says why `"auto"` picked it.

    Examples:
        >>> import bones
        >>> found = bones.explain(lambda rows: rows.sum(1), [[1, 2]], [[0, 1]], "exact")
        >>> found.empty, found.values.to_numpy(), found.full
        (array([1.]), array([[1., 1.]]), array([3.]))
    """

    values: pd.DataFrame
    target: NDArray[np.int64]
    empty: NDArray[np.float64]
    full: NDArray[np.float64]
    standard_errors: pd.DataFrame | None = None
    background_errors: pd.DataFrame | None = None
    at_cap: NDArray[np.bool_] | None = None
    array: NDArray[np.float64] | None = None
    data: pd.DataFrame | None = None
    output: str = "value"
    classes: tuple[str, ...] = ()
    method: str = ""
    reason: str = ""

    def plot(self, row: Hashable = None, *, label: Hashable = None, players: int = 12) -> "Figure":
        """One row from its base value to its output, or without a `row`, a dot for every row and player.

        A whole number as `row` is always a position. Anything else is a label of the index, as `label` is.
        The largest `players` are drawn, and the rest are summed.
        """
        from bones.library.plots.beeswarm import beeswarm
        from bones.library.plots.waterfall import waterfall
        from bones.report.plots.canvas import plot_style

        check_value("players", players, Count)
        with plot_style():
            if row is None and label is None:
                return beeswarm(self, players)
            return waterfall(self, _position(self.values.index, row, label), players)

    def to_shap(self, *, mixed_targets: bool = False) -> Any:
        """A `shap.Explanation` [n, d] of the same values, base values and cells. It needs shap.

        Rows that explain different targets are refused, since shap's plots of several rows would mix their
        signs. `mixed_targets=True` exports them, for plots of one row.
        """
        return shap_explanation(self, mixed_targets)

    def _repr_html_(self) -> str:
        return rendered("notebook.html", table=explanation_table(self))


def _position(index: pd.Index, row: Hashable, label: Hashable) -> int:
    if row is not None and label is not None:
        raise BonesError("Give plot a row or a label, not both.")
    if isinstance(row, Integral) and not isinstance(row, bool):
        if not -len(index) <= int(row) < len(index):
            raise BonesError(
                f"row={row} is not a position among {len(index)} row(s). "
                f"For the row that has this label in the index, use plot(label={row})."
            )
        return int(row) % len(index)
    label = row if label is None else label
    if not pd.api.types.is_hashable(label) or label not in index:
        raise BonesError(f"No row has the label {label!r}. plot takes one row, by its position or its label.")
    if len(places := np.atleast_1d(np.arange(len(index))[index.get_loc(label)])) != 1:
        raise BonesError(f"{len(places)} rows have the label {label!r}. Give the position of one.")
    return int(places[0])


class ExplainerTraits(NamedTuple):
    """What a table or a plot must know of an explainer, as an `Explainer` declares it."""

    family: str = "traditional"
    estimand: str = "game"
    uses_budget: bool = True

    @classmethod
    def of(cls, explainer: Explainer) -> "ExplainerTraits":
        return cls(explainer.family, explainer.estimand, explainer.uses_budget)


@dataclass(frozen=True)
class Comparison:
    """`scores` has a row per explainer, the best first, against the `reference`. `skipped` gives reasons.

    Rows and keys are the explainers' names, or with a list of budgets, pairs of a name and a budget.
    `traits` are by name alone. `ranks` has each row's rank from 1, if there is a score to rank by. Methods
    that are all exact share one. `best` says, by metric, whether low or high scores are better.

    A sampled reference is refined until it resolves every score, up to a cap on its cost. A score that it
    still cannot resolve is a bound, which the column `<metric>_is_bound` marks. Such rows share a rank.

    Examples:
        >>> import bones
        >>> found = bones.compare(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], ["exact", "deepshap"])
        >>> list(found.explanations), list(found.skipped)
        (['exact'], ['deepshap'])
    """

    scores: pd.DataFrame
    explanations: dict[Any, Explanation]
    reference: Explanation | None
    skipped: dict[Any, str]
    traits: Mapping[str, ExplainerTraits] = field(default_factory=dict, repr=False)
    ranks: pd.Series | None = field(default=None, repr=False)
    best: Mapping[str, str | float] = field(default_factory=dict, repr=False)

    def plot(
        self,
        metric: Literal["l1", "l2", "nmse"] | None = None,
        cost: Literal["model_rows", "seconds"] = "model_rows",
    ) -> "Figure":
        """Each explainer's error against its cost per row. By default, the first error that was scored."""
        from bones.library.plots.error_plot import error_plot
        from bones.report.plots.canvas import plot_style

        for name, value in (("metric", metric), ("cost", cost)):
            check_value(name, value, Comparison.plot.__annotations__[name])
        with plot_style():
            return error_plot(self, metric, cost)

    def traits_of(self, key: Any) -> ExplainerTraits:
        """Those of the explainer in that row of `scores`."""
        return self.traits.get(key[0] if isinstance(key, tuple) else key, ExplainerTraits())

    def _repr_html_(self) -> str:
        return rendered("notebook.html", table=comparison_table(self))
