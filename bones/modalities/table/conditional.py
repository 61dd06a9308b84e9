"""Conditional removal, which draws a table's removed columns given the kept ones."""

from functools import cached_property

import torch
from torch import Tensor

from bones.explainers.traditional.fit_errors import fit_errors
from bones.games.conditional.distribution import Distribution
from bones.games.conditional.fitting import TrainingRows
from bones.games.conditional.game import DrawsGame
from bones.games.conditional.known import Known
from bones.games.game import Game
from bones.modalities.table.blackboxes.formula import FormulaGame, FormulaNetwork
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.models.model import Model
from bones.problem.removal import Removal, RemovalContext
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.runtime import stream

_VERSION = 1


class Conditional(Removal):
    """Averages the model over `game.background` fixed draws of the distribution `game.conditional`."""

    name = "conditional"
    distribution: Distribution

    def validate(self, context: RemovalContext) -> None:
        dataset, kind = context.dataset, context.settings.conditional
        assert isinstance(dataset, TableDataset)
        self._context, self._dataset = context, dataset
        is_coded = [each.keys is not None for each in dataset.column_types]
        self._rows = TrainingRows(
            dataset.train.x,
            dataset.columns,
            torch.tensor(dataset.categorical),
            torch.tensor(is_coded) | ~context.x.isfinite().all(0),
        )
        if dataset.saved_fits:
            return
        if kind != "known":
            self._rows.require_fit(kind)
        elif dataset.distribution is None:
            raise BonesError(
                "game.conditional=known needs a dataset that knows its distribution, as gaussian does."
            )

    def components(self, context: RemovalContext) -> int:
        asked = context.settings.background
        return asked if isinstance(asked, int) else len(context.background)

    def prepare(self, context: RemovalContext, blackbox: BlackBox) -> list[object]:
        dataset, kind, draws = self._dataset, context.settings.conditional, self.components(context)
        if dataset.saved_fits:
            self.distribution = dataset.saved_fits[0]
        elif kind == "known" and dataset.distribution is not None:
            self.distribution = dataset.distribution.with_draws(draws, stream(context.seed, "draws"))
        else:
            chosen: str = kind
            if kind == "auto":
                model = blackbox.model(context.output)
                chosen, reason = self._rows.best_kind(model, context.players, context.device, context.seed)
                say(f"  The conditional distribution is {chosen}: {reason}.")
            self.distribution = self._rows.fitted(chosen, draws, context.seed)
        key: list[object] = [_VERSION, self.distribution.kind, draws, dataset.digest]
        if self._has_closed_form(blackbox.model(context.output)):
            return key
        # Whole draws change with any library behind the fit, and rounding hides a processor's last digits.
        return [*key, self.distribution.whole_rows(draws, len(dataset.columns)).float()]

    def game(self, context: RemovalContext, model: Model) -> Game:
        if self._has_closed_form(model):
            assert isinstance(model.network, FormulaNetwork) and isinstance(self.distribution, Known)
            return FormulaGame(model.network, self.distribution, self.components(context), context.players)
        return self._game_of(self.distribution, model)

    @cached_property
    def halves(self) -> list[Distribution]:
        """Fits on halves of the training rows, whose differences show the error of the whole fit."""
        if self._dataset.saved_fits or isinstance(self.distribution, Known):
            return list(self._dataset.saved_fits[1:])
        return self._rows.halves(self.distribution.kind, self.components(self._context), self._context.seed)

    def fit_errors(self, model: Model, x: Tensor, target: Tensor) -> Tensor | None:
        """Returns the standard errors [n, terms] that are due to the fit, or None without `halves`."""
        if not self.halves:
            return None
        games, context = [self._game_of(each, model) for each in self.halves], self._context
        return fit_errors(games, model, context.settings.chosen_index(), x, target, context.seed)

    def _game_of(self, distribution: Distribution, model: Model) -> DrawsGame:
        context = self._context
        return DrawsGame(model, distribution, self.components(context), context.players, context.device)

    def _has_closed_form(self, model: Model) -> bool:
        is_formula = isinstance(model.network, FormulaNetwork) and model.output.is_built_in
        return is_formula and isinstance(self.distribution, Known)
