"""The result of explaining some rows."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from itertools import takewhile
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.library.importance import importance_table
from bones.library.interactions import shapiq_values, strongest_pairs_table
from bones.library.notebook import MOST_SHOWN, explanation_table, instances_html
from bones.library.plots.terms import pair_matrix, terms_in, terms_with_pairs
from bones.library.reasons import reasons_table
from bones.library.saving.archive import EXPLANATION, FilePath, write_archive
from bones.library.shap_export import shap_explanation
from bones.problem.call import LazyFrame
from bones.report.output.templates import rendered
from bones.support.errors import BonesError
from bones.support.schema import Count, check_value

if TYPE_CHECKING:  # The plots are imported on first use, since matplotlib is slow to load.
    from matplotlib.figure import Figure


class _BuiltOnFirstUse:
    """A frame whose default is None. Building the frames of one row can take longer than explaining it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> pd.DataFrame | None:
        if instance is not None and isinstance(lazy := vars(instance)[self._name], LazyFrame):
            vars(instance)[self._name] = lazy.build()
        return None if instance is None else vars(instance)[self._name]

    def __set__(self, instance: object, frame: pd.DataFrame | LazyFrame | None) -> None:
        vars(instance)[self._name] = frame


_STANDARD_ERRORS: Any = _BuiltOnFirstUse()
_BACKGROUND_ERRORS: Any = _BuiltOnFirstUse()
_DISTRIBUTION_ERRORS: Any = _BuiltOnFirstUse()
_DATA: Any = _BuiltOnFirstUse()


@dataclass(frozen=True)
class Explanation:
    """The attributions of n instances to d players. Each row of Shapley values sums to `full` minus `empty`.

    Interactions have further columns after the players', which are named as `age & sex`. The errors then have
    those columns too, and the tables and plots treat each as they treat a player.

    Attributes:
        values: The attributions [n, d], with the index of `x` and a column for each player.
        target: The index [n] of each instance's explained output.
        empty: The base value [n], which is the output's mean over the background.
        full: The output [n] at each instance.
        standard_errors: The standard errors [n, d] of the explainer's estimates, or None if it reports none.
        background_errors: The standard errors [n, d] that are due to sampling the background from the data,
            or None if they were not estimated. They are not defined under your own removal rule.
        at_cap: Whether each instance [n] used its whole budget before its error was shown to be within the
            tolerance, or None if there was no tolerance.
        array: The attributions in the shape of `x`. A group's value is divided evenly among its features.
            Of interactions it holds the singles alone.
        data: The feature values [n, columns] of the instances, under the names that players would have.
        output: The quantity that is explained: `"probability"`, `"logit"`, `"margin"`, `"value"`, or the
            name of a user's `Output`.
        classes: The names of the model's outputs, if it has any.
        method: The name of the explainer.
        reason: Why `"auto"` chose that explainer.
        fell_back: Whether the explainer handed each instance [n] to `"rowwise"`, as a neural one does to
            meet a tolerance. It may be None if no instance was handed over.
        groups: For each player that is a group, the names of its columns in `data`.
        index: The name of the index, such as `"shapley"` or `"k-sii"`.
        order: The number of players in its largest terms.
        instances: For texts and pictures, the explanation of each one alone. If their players differ,
            `values` has NaN for those that a row lacks, and names a text's words by position.
        removal: What became of a removed word, source or region: `"mask"`, `"delete"` or `"baseline"`.
        pieces: One text's words, or one prompt's sources, with their white space.
        image: One picture [H, W, 3] as the model sees it, without its normalisation.
        regions: The position [H, W] among the players of each of its pixels' region.
        question: A prompt's question.
        answer: A prompt's answer.
        answer_span: The start and the end of the answer's explained characters, or None for all of it.
        distribution: Under conditional removal, the kind of distribution that was fitted.
        distribution_errors: The standard errors [n, d] that are due to fitting it to a sample. They are
            estimated along with `background_errors`, which are then due to its draws. They do not cover a
            distribution of the wrong kind.
        explain_span: The function behind `span`. It is neither saved nor pickled.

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
    standard_errors: pd.DataFrame | None = _STANDARD_ERRORS
    background_errors: pd.DataFrame | None = _BACKGROUND_ERRORS
    at_cap: NDArray[np.bool_] | None = None
    array: NDArray[np.float64] | None = None
    data: pd.DataFrame | None = _DATA
    output: str = "value"
    classes: tuple[str, ...] = ()
    method: str = ""
    reason: str = ""
    fell_back: NDArray[np.bool_] | None = None
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    index: str = "shapley"
    order: int = 1
    instances: tuple["Explanation", ...] = field(default=(), repr=False)
    removal: str = ""
    pieces: tuple[str, ...] = field(default=(), repr=False)
    image: NDArray[np.uint8] | None = field(default=None, repr=False)
    regions: NDArray[np.int16] | None = field(default=None, repr=False)
    question: str | None = None
    answer: str | None = None
    answer_span: tuple[int, int] | None = None
    distribution: str = ""
    distribution_errors: pd.DataFrame | None = _DISTRIBUTION_ERRORS
    explain_span: Callable[[Any, Any], "Explanation"] | None = field(default=None, repr=False, compare=False)

    @property
    def players(self) -> tuple[str, ...]:
        """The names of the d players, which are the first columns of `values`."""
        return tuple(self.values.columns[: terms_in(self).players])

    @property
    def pairs(self) -> NDArray[np.float64]:
        """Symmetric matrices [n, d, d]: the singles on the diagonal, and each pair's whole value off it.

        Raises:
            BonesError: If the index has no pairs.

        Examples:
            >>> import bones
            >>> model = lambda rows: rows[:, 0] * (1 + rows[:, 1])
            >>> bones.explain(model, [[2, 3]], [[0, 0]], index="k-sii").pairs
            array([[[2., 6.],
                    [6., 0.]]])
        """
        terms = terms_in(self) if self.order > 1 else terms_with_pairs(self)
        return pair_matrix(terms, self.values.to_numpy(float))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle gets the decoded `data`, and not the codebook with the cells of other rows."""
        return {name: getattr(self, name) for name in list(vars(self)) if name != "explain_span"}

    def span(self, start: str | int, end: int | None = None) -> "Explanation":
        """Explains a part of a prompt's answer from the scores that were kept, without running the model.

        Args:
            start: A text that stands once in the answer, or the position of the span's first character.
            end: The position after its last character, if `start` is a position.

        Returns:
            The attributions of the log-probability of the span's tokens, given the answer before them.

        Raises:
            BonesError: If there is no such span, or this is not a result of `explain_prompt` in memory.
        """
        if self.explain_span is None:
            raise BonesError("Only a result of explain_prompt has spans, and not a saved or pickled copy.")
        return self.explain_span(start, end)

    def importance(self, *, fixed_rows: bool = False, fixed_background: bool = False) -> pd.DataFrame:
        """Returns each player's mean absolute attribution, with a 95% interval.

        The interval is for the exact values on the whole data, of which the rows and the background are
        random samples. It also allows for the explainer's errors, which inflate small absolute values.

        Args:
            fixed_rows: Whether the interval is for these very rows, and not for the data that they were
                drawn from. One row has no interval otherwise.
            fixed_background: Whether the interval is for this very background.

        Returns:
            A row for each player, the most important first, with the columns `importance`, `low` and `high`.
            `rows_margin`, `explainer_margin` and `background_margin` tell how far each source alone would
            raise `high`. A margin that is NaN is unknown, and the interval does not cover that source.
            Conditional removal adds `distribution_margin`.

        Examples:
            >>> import bones
            >>> found = bones.explain(lambda rows: rows.sum(1), [[1, 2], [-3, 6]], [[0, 0]], "exact")
            >>> found.importance()["importance"].to_dict()
            {'x1': 4.0, 'x0': 2.0}
        """
        self._require_common_players()
        return importance_table(self, fixed_rows, fixed_background)

    def reasons(self, k: int = 3, *, fixed_background: bool = False) -> pd.DataFrame:
        """Returns the `k` players with the largest absolute attributions in each row.

        Args:
            k: The number of reasons for each row. If there are fewer players, all are listed.
            fixed_background: Whether to judge the order for this very background, and ignore
                `background_errors`.

        Returns:
            A line for each row and rank, with the row's label as its index. The columns are `row` (its
            position), `target`, `rank` (from 1), `column`, `cell` (a dict for a group), `value`, `margin`
            (of the value's 95% interval) and `order`. The order is `"tied"` if another player is equally
            strong, `"within errors"` if another's interval overlaps, `"unknown"` if the explainer reports
            no errors, and otherwise `"clear"`. The players beyond the first `k` count too.

        Raises:
            BonesError: If `k` is not a positive integer.

        Examples:
            >>> import bones
            >>> found = bones.explain(lambda rows: rows.sum(1), [[2, -5, 2]], [[0, 0, 0]])
            >>> found.reasons(2)[["rank", "column", "value", "order"]]
               rank column  value  order
            0     1     x1   -5.0  clear
            0     2     x0    2.0   tied
        """
        k = int(k) if isinstance(k, np.integer) else k
        check_value("k", k, Count)
        if len(self.instances) > 1:
            each = enumerate(self.instances)
            return pd.concat(
                one.reasons(k, fixed_background=fixed_background).assign(row=at) for at, one in each
            )
        return reasons_table(self, k, fixed_background)

    def strongest_pairs(self, k: int = 10, row: Hashable = None, *, label: Hashable = None) -> pd.DataFrame:
        """Returns the `k` pairs of the largest absolute values, on average or in one row, with errors.

        Args:
            k: The number of pairs. If there are fewer, all are listed.
            row: The row to list. An integer is always a position, and anything else is a label of the index.
            label: The row to list, by its label in the index, which may be an integer.

        Returns:
            A line for each pair, with its players as `first` and `second`. Over all rows, the other columns
            are those of `importance`. For one row they are `value`, `standard_error`, `background_error`,
            under conditional removal `distribution_error`, and the ends `low` and `high` of a 95% interval
            that covers them all. An unknown error is NaN.

        Raises:
            BonesError: If the index has no pairs, `k` is not a positive integer, or there is no such row.

        Examples:
            >>> import bones
            >>> model = lambda rows: rows[:, 0] * rows[:, 2]
            >>> found = bones.explain(model, [[2, 1, 3]], [[0, 0, 0]], index="k-sii")
            >>> found.strongest_pairs(1, row=0)[["first", "second", "value"]]
                    first second  value
            x0 & x2    x0     x2    6.0
        """
        k = int(k) if isinstance(k, np.integer) else k
        check_value("k", k, Count)
        return strongest_pairs_table(*self._at(row, label), k)

    def plot(self, row: Hashable = None, *, label: Hashable = None, players: int = 12) -> "Figure":
        """Draws a waterfall plot of one row, or a beeswarm plot of all rows if none is given.

        A text or a prompt is drawn as shaded text instead, and a picture under an overlay, unless there are
        interactions.

        Args:
            row: The row to draw. An integer is always a position, and anything else is a label of the index.
            label: The row to draw, by its label in the index, which may be an integer.
            players: How many of the largest players to draw. The others are summed.

        Returns:
            A matplotlib figure.

        Raises:
            BonesError: If `row` and `label` are both given, or do not identify exactly one row.
        """
        from bones.library.plots.attributions import attribution_plot
        from bones.library.plots.instances import instances_plot

        if shown := self._shown():
            position = _optional_position(self.values.index, row, label)
            return instances_plot(shown if position is None else [shown[position]])
        return self._drawn(attribution_plot, row, label, players)

    def plot_dependence(self, column: Hashable) -> "Figure":
        """Draws one player's attributions against its feature values, with a dot for each row.

        With interactions, the dots are coloured by the cells of the player's strongest partner.

        Args:
            column: The name of a player, or of a column in a group, whose attributions are then drawn.

        Returns:
            A matplotlib figure.

        Raises:
            BonesError: If no player or column has that name.
        """
        from bones.library.plots.dependence import dependence
        from bones.report.plots.canvas import plot_style

        self._require_common_players()
        with plot_style():
            return dependence(self, column)

    def plot_matrix(self, row: Hashable = None, *, label: Hashable = None, players: int = 12) -> "Figure":
        """Draws the matrix of one row's pairs, or of their mean absolute values if no row is given.

        Args:
            row: The row to draw. An integer is always a position, and anything else is a label of the index.
            label: The row to draw, by its label in the index, which may be an integer.
            players: How many players to draw. They are those of the strongest pairs.

        Returns:
            A matplotlib figure.

        Raises:
            BonesError: If the index has no pairs, or there is no such row.
        """
        from bones.library.plots.pairs import matrix_plot

        return self._drawn(matrix_plot, row, label, players)

    def plot_network(self, row: Hashable = None, *, label: Hashable = None, players: int = 12) -> "Figure":
        """Draws one row's singles as nodes and its pairs as edges, or their mean absolute values.

        Args:
            row: The row to draw. An integer is always a position, and anything else is a label of the index.
            label: The row to draw, by its label in the index, which may be an integer.
            players: How many players to draw. They are those of the strongest pairs.

        Returns:
            A matplotlib figure.

        Raises:
            BonesError: If the index has no pairs, or there is no such row.
        """
        from bones.library.plots.pairs import network_plot

        return self._drawn(network_plot, row, label, players)

    def to_shapiq(self, row: Hashable = None, *, label: Hashable = None) -> Any:
        """Converts one row for shapiq's plots, which take `feature_names=list(explanation.players)`.

        Args:
            row: The row. An integer is always a position, and anything else is a label of the index.
            label: The row, by its label in the index, which may be an integer.

        Returns:
            A `shapiq.InteractionValues` of the same index and order. Its empty set holds the base value.

        Raises:
            BonesError: If shapiq is not installed, or there is no such row.
        """
        if row is None and label is None and len(self.values) > 1:
            raise BonesError("to_shapiq converts one row. Give its position, as in to_shapiq(0).")
        explanation, position = self._at(row, label)
        return shapiq_values(explanation, position or 0)

    def to_shap(self, *, mixed_targets: bool = False) -> Any:
        """Converts the values, base values and feature values for shap's plots.

        Args:
            mixed_targets: Whether to allow rows that explain different targets. Their signs are not
                comparable, so they suit only shap's plots of a single row.

        Returns:
            A `shap.Explanation` [n, d]. For SII or k-SII of order 2 it is [n, d, d] in shap's convention: a
            pair's value is split between its two cells, and each line sums to the player's Shapley value.

        Raises:
            BonesError: If shap is not installed, the targets differ and `mixed_targets` is false, or the
                interactions are of another index or order.
        """
        self._require_common_players()
        return shap_explanation(self, mixed_targets)

    def save(self, path: FilePath) -> None:
        """Writes all fields to one file, which `bones.load(path)` reads. They include the rows in `data`.

        Args:
            path: The file, such as `"march.bones"`. An existing one is replaced only by a complete one.

        Raises:
            BonesError: If `data` or the index holds objects that only a pickle could store, or the file
                cannot be written.
        """
        write_archive(path, EXPLANATION, self._stored())

    def _repr_html_(self) -> str:
        if shown := self._shown():
            return instances_html(shown)
        tables = map(explanation_table, self.instances[:MOST_SHOWN] or [self])
        return "".join(rendered("notebook.html", table=table) for table in tables)

    def _stored(self) -> dict[str, Any]:
        """Leaves the later fields out of a file that needs none of them, so that older releases read it."""
        stored = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "explain_span"}
        stored["instances"] = [each._stored() for each in self.instances]
        is_plain = not self.removal and not self.distribution
        return dict(takewhile(lambda item: item[0] != "instances", stored.items())) if is_plain else stored

    def _shown(self) -> tuple["Explanation", ...]:
        """Returns the texts or pictures to shade. The singles of interactions would mislead on their own."""
        return self.instances or (self,) if self.removal and self.order == 1 else ()

    def _at(self, row: Hashable, label: Hashable) -> tuple["Explanation", int | None]:
        """Returns the explanation that holds the row, and its position there, which is None for all rows."""
        if (position := _optional_position(self.values.index, row, label)) is None:
            self._require_common_players()
        elif self.instances:
            return self.instances[position], 0
        return self, position

    def _require_common_players(self) -> None:
        if len(self.instances) > 1 and (self.instances[0].pieces or self.values.isna().any(axis=None)):
            raise BonesError("Each row has players of its own. Choose one row, as in .instances[0].")

    def _drawn(self, draw: Callable[..., "Figure"], row: Hashable, label: Hashable, players: int) -> "Figure":
        from bones.report.plots.canvas import plot_style

        check_value("players", players, Count)
        with plot_style():
            return draw(*self._at(row, label), players)


def _optional_position(index: pd.Index, row: Hashable, label: Hashable) -> int | None:
    if row is None and label is None:
        return None
    if row is not None and label is not None:
        raise BonesError("Give a row or a label, not both.")
    if isinstance(row, Integral) and not isinstance(row, bool):
        if not -len(index) <= int(row) < len(index):
            raise BonesError(
                f"row={row} is not a position among {len(index)} row(s). "
                f"For the row that has this label in the index, use label={row}."
            )
        return int(row) % len(index)
    label = row if label is None else label
    if not pd.api.types.is_hashable(label) or label not in index:
        raise BonesError(f"No row has the label {label!r}. Give one row, by its position or its label.")
    if len(positions := np.atleast_1d(np.arange(len(index))[index.get_loc(label)])) != 1:
        raise BonesError(f"{len(positions)} rows have the label {label!r}. Give the position of one.")
    return int(positions[0])
