"""The plan for a table."""

from typing import Any

from bones.explainers.base import Estimate
from bones.explainers.traditional.exact import describe_cost
from bones.games.players import Groups, Players
from bones.modalities.table.blackboxes.own import OwnTableModel
from bones.modalities.table.players import table_players
from bones.modalities.table.removals import Baseline, Marginal, Surrogate
from bones.problem.model_plan import ModelPlan


class TablePlan(ModelPlan):
    """Players are the columns, or the groups of them that `game.groups` names."""

    removals = (Marginal, Baseline, Surrogate)
    takes_groups = True
    own_recipe = OwnTableModel
    usual_blackbox, usual_count, instance_word = "mlp", 100, "row"

    def choose_players(self) -> Players:
        return table_players(self.dataset.columns, self.spec.game.groups)

    def describe_game(self) -> list[str]:
        groups = [f"{len(self.dataset.columns)} columns as {len(self.players)} players"]
        return (groups if isinstance(self.players, Groups) else []) + super().describe_game()

    def describe_cost(self) -> str:
        return describe_cost(self.exact_rows)

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        arrays = {"x": self.x, "background": self.background}
        groups = {"columns": self.dataset.columns, "groups": self.players.owners()}
        return arrays | groups if isinstance(self.players, Groups) else arrays


PLAN = TablePlan
