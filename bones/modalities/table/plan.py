"""The plan for a table."""

from typing import Any

from bones.explainers.base import Estimate, Explainer
from bones.explainers.traditional.exact import describe_cost
from bones.games.marginal.trees import TreeGame
from bones.games.players import Groups, Players
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.players import table_players
from bones.modalities.table.removals import Baseline, Marginal, Surrogate
from bones.modalities.table.user_models.own import OwnTableModel, TriedModel
from bones.models.blackbox import TreeOutline
from bones.problem.model_plan import ModelPlan
from bones.problem.plan import BuiltGame
from bones.support.errors import BonesError


class TablePlan(ModelPlan):
    """Players are the columns, or the groups of them that `game.groups` names."""

    removals = (Marginal, Baseline, Surrogate)
    takes_groups = True
    own_recipe = OwnTableModel
    usual_blackbox, usual_count, instance_word = "mlp", 100, "row"

    dataset: TableDataset

    def prepared(self, dataset: TableDataset) -> TableDataset:
        if not isinstance(self.recipe, OwnTableModel):
            return dataset
        self.recipe = tried = self.recipe.tried(dataset, self.spec.game)
        return tried.dataset

    def choose_players(self) -> Players:
        return table_players(self.dataset.columns, self.spec.game.groups)

    def choose_output(self) -> str:
        if isinstance(self.recipe, TriedModel):
            stand_ins = self.dataset.train.x if isinstance(self.removal, Surrogate) else self.background
            self.recipe = self.recipe.for_game(self.x, stand_ins, self.spec.game.output)
        self.outline: TreeOutline = getattr(self.recipe, "tree_outline", TreeOutline)()
        asked, is_marginal = self.spec.game.output, isinstance(self.removal, Marginal)
        if asked == "margin" and self.outline.has_margin:
            if not is_marginal:
                raise BonesError(
                    "game.output=margin needs marginal or baseline removal. A surrogate has none."
                )
            return asked
        usual = super().choose_output()
        return "margin" if asked == "auto" and self._summed_output(usual) == "margin" else usual

    def reference_sampler(self) -> tuple[Explainer, int | str]:
        """Whole coalitions cost too much on all rows, so that gets the usual background's work, row-wise."""
        if self.spec.game.background != "all" or self.components <= self.usual_count:
            return super().reference_sampler()
        from bones.explainers.traditional.rowwise import RowWise  # It imports SciPy, which few jobs need.

        return RowWise(), f"{self.spec.reference.budget * self.usual_count}rows"

    def advice(self) -> str:
        other = self._summed_output(self.output)
        return "" if other in (None, self.output) else f"game.output={other} would be exact."

    def build(self) -> BuiltGame:
        """A recipe can only promise trees, so the cost is taken again from the game that it led to."""
        built = super().build()
        if isinstance(built.game, TreeGame) != (self.output in self.outline.is_sum):
            self.exact_rows = built.game.exact_work(self.x.to(self.spec.device))
            self.reference_mode = self.choose_reference()
        return built

    def _summed_output(self, preferred: str) -> str | None:
        """That output if the game makes it a sum of leaves, or else another that it does."""
        outputs = [preferred, "margin", *(() if self.dataset.regression else ["probability"])]
        sums = self.outline.is_sum if isinstance(self.removal, Marginal) else {}
        return next((output for output in outputs if sums.get(output)), None)

    def describe_game(self) -> list[str]:
        groups = [f"{len(self.dataset.columns)} columns as {len(self.players)} players"]
        phrases = (groups if isinstance(self.players, Groups) else []) + super().describe_game()
        is_whole = self.spec.game.background == "all" and self.removal.name == "marginal"
        return [*phrases, f"all {self.components:,} training rows"] if is_whole else phrases

    def describe_cost(self) -> str:
        return describe_cost(self.exact_rows)

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        arrays = {"x": self.x, "background": self.background}
        groups = {"columns": self.dataset.columns, "groups": self.players.owners()}
        return arrays | groups if isinstance(self.players, Groups) else arrays


PLAN = TablePlan
