from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.traditional.rowwise.allocation import longest_design
from bones.explainers.traditional.rowwise.rows import BackgroundRows, Plays, Rows, rows_of
from bones.explainers.traditional.rowwise.tally import Summary, Tally
from bones.schema import Positive, Settings

_REHEARSED_PAIRS_OF_ROWS, _MOST_REHEARSALS = 25_600, 256
_MOST_QUICK_PLAYERS = 8
_FIRST_ROWS, _FIRST_SPARE_PAIRS, _RARITY = 100, 32, 10
_LEAST_GROWTH, _MOST_GROWTH = 0.5, 4.0


@dataclass
class RowWise(Explainer, Settings, section="explainer"):
    """Gives each background row coalitions of its own, among the players that tell it from the instance.

    With a `tolerance`, an instance gets more rounds until its relative L1 error is likely to be under that.
    """

    tolerance: Positive | None = None

    enumerates = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._rows: Rows | None = None

    def minimum_rows(self, players: int, components: int) -> int:
        return 2 * players

    def minimum_budget(self, players: int, components: int) -> int:
        return -(-2 * players // components)

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        """Solves the designs that training rows would need. The model is not called."""
        rows = self._rows_of(task)
        needed, count = set(), min(_MOST_REHEARSALS, 1 + _REHEARSED_PAIRS_OF_ROWS // task.game.components)
        for x in task.train[:count] if isinstance(rows, BackgroundRows) else torch.zeros(1, 1):
            total = rng.choice(rows.offsets[:, 0])
            tally = Tally(rows, x, 0, total, rows.pairs(task.row_budget), rng)
            plays = tally.plan(self._first_round(tally))
            needed |= set(zip(plays.players.tolist(), plays.length.tolist(), strict=True))
        # Long designs are rare and slow to solve, so each size of game is ready for the longest play seen.
        longest = max((length for _, length in needed), default=0)
        for players in {players for players, _ in needed if players > _MOST_QUICK_PLAYERS}:
            needed.add((players, min(longest, int(longest_design(np.array(players))))))
        for step, (players, length) in enumerate(sorted(needed, reverse=True), 1):
            rows.designs.get(players, length)
            task.report(step, len(needed), {})

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        return super().expected_rows(task, x) if self.tolerance is None else None

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        return task.game.batch_size(task.row_budget if self.tolerance is None else rows_each)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        rows, totals = self._rows_of(task), task.game.total(x, target)
        pairs = rows.pairs(task.row_budget)
        each = zip(x, target.tolist(), totals.tolist(), rng.spawn(len(x)), strict=True)
        tallies = [
            Tally(rows, row, its_class, total, pairs, stream) for row, its_class, total, stream in each
        ]

        wanted = {place: self._first_round(tally) for place, tally in enumerate(tallies)}
        summaries = {}
        while wanted:
            plans = {place: tallies[place].plan(count) for place, count in wanted.items()}
            _play(rows, x, target, tallies, plans)
            wanted = {}
            for place, plays in plans.items():
                summaries[place] = summary = tallies[place].summary()
                if len(plays.row) and (excess := self._excess(summary)) > 1:
                    growth = np.clip(excess**1.5 - 1, _LEAST_GROWTH, _MOST_GROWTH)
                    wanted[place] = max(int(growth * (pairs - tallies[place].left)), 2 * task.game.players)

        values, *variances = (
            torch.from_numpy(np.stack(part)) for part in zip(*summaries.values(), strict=True)
        )
        errors, background_errors = (None if part.isnan().any() else part.sqrt() for part in variances)
        is_unmet = torch.tensor([self._excess(summary) > 1 for summary in summaries.values()])
        at_cap = None if self.tolerance is None else is_unmet
        return Estimate(values, errors, background_errors=background_errors, at_cap=at_cap)

    def _rows_of(self, task: Task) -> Rows:
        if self._rows is None or self._rows.game is not task.game:
            self._rows = rows_of(task.game)
        return self._rows

    def _first_round(self, tally: Tally) -> int:
        """A short round can miss a rare interaction, and would then see no error and stop."""
        if self.tolerance is None:
            return tally.left
        to_meet_rare_ones = int(min(tally.left, _RARITY / self.tolerance))
        return max(tally.least_cost(_FIRST_ROWS) + _FIRST_SPARE_PAIRS, to_meet_rare_ones)

    def _excess(self, summary: Summary) -> float:
        """How many times the likely error is the tolerated one."""
        if self.tolerance is None or (error := summary.likely_l1()) == 0:
            return 0
        return np.inf if np.isnan(error) else error / (self.tolerance * np.abs(summary.values).sum() + 1e-300)


def _play(rows: Rows, x: Tensor, target: Tensor, tallies: list[Tally], plans: dict[int, Plays]) -> None:
    counts = [len(plays.row) for plays in plans.values()]
    joined = Plays(*map(np.concatenate, zip(*plans.values(), strict=True)))
    found = rows.play(x, target, np.repeat(list(plans), counts), joined)
    values, variances = (np.split(part, np.cumsum(counts)[:-1]) for part in found)
    for (place, plays), *results in zip(plans.items(), values, variances, strict=True):
        if len(plays.row):
            tallies[place].record(plays, *results)
