"""The plan for a table, and its players."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.traditional.exact import describe_cost
from bones.explainers.traditional.rowwise import RowWise
from bones.games.index import SHAPLEY
from bones.games.marginal.game import exact_rows
from bones.games.marginal.trees import TreeGame, work_on_trees
from bones.games.players import Groups, Players
from bones.modalities.table.background_error import background_l1, distribution_l1
from bones.modalities.table.blackboxes.formula import Formula, FormulaNetwork, has_chain_formula
from bones.modalities.table.conditional import Conditional
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.reader.grid import find_column
from bones.modalities.table.removals import Baseline, Marginal, RequireKnownCodes, Surrogate
from bones.modalities.table.user_models.adapter import ProbedModel, UserTableModel
from bones.models.blackbox import BlackBox, TreeOutline
from bones.models.model import Model
from bones.models.output import MARGIN, PROBABILITY, Output
from bones.problem.model_plan import ModelPlan
from bones.problem.plan import BuiltGame
from bones.support.errors import BonesError, as_list


def table_players(columns: Sequence[str], groups: Mapping[Any, Any] | None) -> Players:
    """Returns a player for each group, at the position of its first column, and for each other column."""
    group_of: dict[str, str] = {}
    for key, members in (groups or {}).items():
        if not (members := as_list(members)):
            raise BonesError(f"The group {str(key)!r} is empty. Give it columns, or leave it out.")
        if str(key) in group_of.values():
            raise BonesError(f"Two groups are named {str(key)!r}.")
        for member in map(str, members):
            column = member if member in columns else find_column(member, columns, f"The group {str(key)!r}")
            if column in group_of:
                where = "twice" if group_of[column] == str(key) else f"and in the group {str(key)!r}"
                raise BonesError(f"Column {column!r} is in the group {group_of[column]!r} {where}.")
            group_of[column] = str(key)
    for name in group_of.values():
        if name in columns and name not in group_of:
            raise BonesError(f"The group {name!r} has the name of a column that is in no group. Rename it.")
    owners = [group_of.get(column, column) for column in columns]
    names = tuple(dict.fromkeys(owners))
    return Players(names) if len(names) == len(columns) else Groups(names, tuple(map(names.index, owners)))


class TablePlan(ModelPlan):
    """Players are the columns, or the groups of them that `game.groups` names."""

    removals = (Marginal, Baseline, Surrogate, Conditional)
    takes_groups, limits_time = True, False
    own_recipe = UserTableModel
    usual_blackbox, usual_count, instance_word = "mlp", 100, "row"

    dataset: TableDataset

    def prepared(self, dataset: TableDataset) -> TableDataset:
        if not isinstance(self.recipe, UserTableModel):
            return dataset
        self.recipe = probed = self.recipe.probe(dataset, self.spec.game)
        return probed.dataset

    def choose_players(self) -> Players:
        return table_players(self.dataset.columns, self.spec.game.groups)

    def choose_background(self) -> Tensor:
        if isinstance(self.removal, Baseline):
            return self.dataset.typical_row()
        asked = self.spec.game.background
        count = len(self.train) if asked == "all" else asked
        if count and isinstance(self.removal, Conditional):  # It is the number of draws, which has no limit.
            count = min(count, len(self.train))
        return self.draw("training", count, "game.background").x

    def model_for_own_rule(self, model: Model) -> Model:
        check = RequireKnownCodes(self.dataset.column_types, self.removal.name)
        return replace(model, network=nn.Sequential(check, model.network), trees=None, dense=None)

    def choose_output(self) -> Output:
        if isinstance(self.recipe, ProbedModel):
            imputed = self.background if isinstance(self.removal, Marginal) else self.dataset.train.x
            self.recipe = self.recipe.for_game(self.x, imputed, self.asked_output)
        self.outline: TreeOutline = getattr(self.recipe, "tree_outline", TreeOutline)()
        asked = self.asked_output
        if asked is not None and asked.origin.uses_margin and self.outline.has_margin:
            return asked
        usual = super().choose_output()
        return MARGIN if asked is None and self._summed_output(usual) == MARGIN else usual

    def exact_work(self) -> float:
        if self._is_chain:
            return len(self.x) * len(self.players) ** 2
        if not isinstance(self.removal, Marginal):
            return super().exact_work()
        rows, is_sum = exact_rows(self.x, self.background, self.players), self._sums.get(self.output.name)
        pairs = len(self.x) * self.components
        if self._is_linear:
            return min(rows, pairs)
        return rows if is_sum is None else work_on_trees(rows, pairs, is_sum)

    def reference_sampler(self) -> tuple[Explainer, int | str]:
        """On all training rows, whole coalitions cost too much, so `rowwise` gets the usual model rows."""
        if not self._uses_all_rows or self.components <= self.usual_count:
            return super().reference_sampler()
        return RowWise(), f"{self.spec.reference.budget * self.usual_count}rows"

    def advice(self) -> str:
        other = self._summed_output(self.output)
        return "" if other in (None, self.output) else f"game.output={other} would be exact."

    def build(self) -> BuiltGame:
        """Updates the cost of exact values if the game has another shortcut than the recipe announced."""
        built = super().build()
        has_trees = isinstance(built.game, TreeGame)
        is_linear = built.game.has_closed_form and not has_trees
        if (has_trees, is_linear) != (self.output.name in self._sums, self._is_linear):
            self.exact_rows = built.game.exact_work(self.x.to(self.spec.device))
            self.reference_mode = self.choose_reference()
        return built

    @property
    def distribution_kind(self) -> str:
        return self.removal.distribution.kind if isinstance(self.removal, Conditional) else ""

    def played(self, built: BuiltGame) -> BuiltGame:
        if not self.spec.hides_game:
            return built
        return replace(built, game=Marginal().game(self.context, built.blackbox.model(self.output)))

    def distribution_errors(self, built: BuiltGame, x: Tensor, target: Tensor) -> Tensor | None:
        if not isinstance(self.removal, Conditional):
            return None
        return self.removal.fit_errors(built.blackbox.model(self.output), x, target)

    def task(self, built: BuiltGame, budget: int | str, components: Tensor | None = None) -> Task:
        coded = tuple(index for index, is_coded in enumerate(self.dataset.categorical) if is_coded)
        return replace(super().task(built, budget, components), categorical=coded)

    @property
    def _uses_all_rows(self) -> bool:
        return self.spec.game.background == "all" and type(self.removal) is Marginal

    @property
    def _is_chain(self) -> bool:
        """Whether the game has the closed form of a formula on a known chain of columns."""
        known, game = self.dataset.distribution, self.spec.game
        model = self.recipe.network if isinstance(self.recipe, BlackBox) else self.recipe
        is_formula = (
            isinstance(model, Formula | FormulaNetwork) and self.output.is_built_in and self.index == SHAPLEY
        )
        is_known = isinstance(self.removal, Conditional) and game.conditional == "known"
        return is_formula and is_known and known is not None and has_chain_formula(known, self.players)

    @property
    def _is_linear(self) -> bool:
        """Whether the game has the closed form of a linear model."""
        return isinstance(self.removal, Marginal) and self.output.name in self.outline.linear_outputs

    @property
    def _sums(self) -> Mapping[str, bool]:
        """The `is_sum` of the outline. The tree shortcuts apply only to marginal and baseline removal."""
        return self.outline.is_sum if isinstance(self.removal, Marginal) else {}

    def _summed_output(self, preferred: Output) -> Output | None:
        """Returns the `preferred` output if it is a sum of leaves, or else another output that is one."""
        outputs = [preferred, MARGIN, *(() if self.dataset.regression else [PROBABILITY])]
        return next((output for output in outputs if self._sums.get(output.name)), None)

    def facts(self, built: BuiltGame, problem_id: str, reference: Tensor | None) -> dict[str, float]:
        is_drawn = type(self.removal) is Marginal and self.spec.background is None
        distance = background_l1(self, built, problem_id, reference) if is_drawn else None
        error = {} if distance is None else {"background_l1": distance}
        if isinstance(self.removal, Conditional) and self.spec.use_cache:
            error |= distribution_l1(self, built, problem_id)
        return error | super().facts(built, problem_id, reference)

    def describe_game(self) -> list[str]:
        groups = [f"{len(self.dataset.columns)} columns as {len(self.players)} players"]
        phrases = (groups if isinstance(self.players, Groups) else []) + super().describe_game()
        phrases += [f"{self.distribution_kind} distribution"] if self.distribution_kind else []
        return [*phrases, f"all {self.components:,} training rows"] if self._uses_all_rows else phrases

    def describe_cost(self) -> str:
        return describe_cost(self.exact_rows)

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        arrays = {"x": self.x, "background": self.background}
        groups = {"columns": self.dataset.columns, "groups": self.players.owners()}
        return arrays | groups if isinstance(self.players, Groups) else arrays


PLAN = TablePlan
