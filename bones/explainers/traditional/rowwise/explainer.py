import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.intervals import nonzero_errors, saw_no_variance
from bones.explainers.traditional.rowwise.allocation import longest_design
from bones.explainers.traditional.rowwise.rows import BackgroundRows, Plays, Rows, rows_of
from bones.explainers.traditional.rowwise.tally import Summary, Tally
from bones.games.game import Game
from bones.support.schema import Positive, Settings

_REHEARSED_PAIRS_OF_ROWS, _MOST_REHEARSALS = 25_600, 256
_MOST_QUICK_PLAYERS = 8
_FIRST_ROWS, _FIRST_SPARE_PAIRS = 100, 32
_EVIDENCE_PAIRS, _MEETINGS, _SURELY_WIDE = 2**16, 3, 32
_ADDITIVE_CELLS = 2**24  # The most pairs times players for a game that looks additive. It bounds the time.
_LEAST_GROWTH, _MOST_GROWTH = 0.5, 4.0


@dataclass
class RowWise(Explainer, Settings, section="explainer"):
    """Gives each background row coalitions of its own, among the players that tell it from the instance.

    With a `tolerance`, an instance gets more rounds until its relative L1 error is likely to be under that.
    `at_cap` marks the instances for which this could not be shown.
    """

    tolerance: Positive | None = None

    enumerates = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._rows: Rows | None = None
        if self.tolerance is not None:  # Only the stopping rule has changed since version 1.
            self.method_version = 2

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

        wanted = {index: self._first_round(tally) for index, tally in enumerate(tallies)}
        summaries = {}
        while wanted:
            plans = {index: tallies[index].plan(count) for index, count in wanted.items()}
            _play(rows, x, target, tallies, plans)
            wanted = {}
            for index, plays in plans.items():
                summaries[index] = summary = tallies[index].summary()
                if len(plays.row) and (count := self._next_round(task.game, tallies[index], summary)):
                    wanted[index] = count

        values, errors, is_exact = (
            torch.from_numpy(np.stack(part)) for part in zip(*summaries.values(), strict=True)
        )
        spent = torch.tensor([[max(1, tally.spent)] for tally in tallies])
        errors = nonzero_errors(task.game, values, errors, spent, is_exact)
        backgrounds = [part for tally in tallies if (part := tally.background_errors()) is not None]
        is_shown = [
            self._is_shown(task.game, *pair) for pair in zip(tallies, summaries.values(), strict=True)
        ]
        return Estimate(
            values,
            None if errors.isnan().any() else errors,
            background_errors=torch.stack(backgrounds) if len(backgrounds) == len(x) else None,
            at_cap=None if self.tolerance is None else ~torch.tensor(is_shown),
        )

    def _rows_of(self, task: Task) -> Rows:
        if self._rows is None or self._rows.game is not task.game:
            self._rows = rows_of(task.game)
        return self._rows

    def _first_round(self, tally: Tally) -> int:
        if self.tolerance is None:
            return tally.left
        return max(tally.least_cost(_FIRST_ROWS) + _FIRST_SPARE_PAIRS, _least_evidence(tally))

    def _next_round(self, game: Game, tally: Tally, summary: Summary) -> int:
        """The pairs to play next, or 0 to stop."""
        if self.tolerance is None or summary.is_exact.all():
            return 0
        if _looks_additive(game, summary):
            more = min(_ADDITIVE_CELLS // game.players - tally.spent, int(_MOST_GROWTH * tally.spent))
            return more if more > _LEAST_GROWTH * tally.spent else 0
        if (excess := self._excess(summary)) <= 1:
            return 0
        growth = np.clip(excess**1.5 - 1, _LEAST_GROWTH, _MOST_GROWTH)
        return max(int(growth * tally.spent), 2 * game.players)

    def _is_shown(self, game: Game, tally: Tally, summary: Summary) -> bool:
        """Whether the instance's error is shown to be within the tolerance."""
        if self.tolerance is None or summary.is_exact.all():
            return True
        has_evidence = tally.pairs >= _least_evidence(tally) and not _looks_additive(game, summary)
        return has_evidence and self._excess(summary) <= 1

    def _excess(self, summary: Summary) -> float:
        """How many times the likely error is the tolerated one."""
        assert self.tolerance is not None
        error, tolerated = summary.likely_l1(), self.tolerance * np.abs(summary.values).sum()
        return np.inf if np.isnan(error) else error / max(tolerated, 1e-9 * error)


def evidence_pairs(players: int) -> int:
    """The pairs that must be played before a small error counts, since fewer may miss a rare interaction.

    A small game needs only enough to meet its rarest coalition.
    """
    others = int(np.clip(players - 1, 0, _SURELY_WIDE))
    rarest = others * math.comb(others, others // 2)  # About one pair in this many is that coalition's.
    return min(_EVIDENCE_PAIRS, _MEETINGS * rarest)


def _least_evidence(tally: Tally) -> int:
    """Every background row must be played too, as far as the same limit allows."""
    return max(min(_EVIDENCE_PAIRS, tally.least_cost()), evidence_pairs(tally.most_players))


def _looks_additive(game: Game, summary: Summary) -> bool:
    """Whether no variance was seen. A rare interaction may still hide among the coalitions not played."""
    values, errors = torch.from_numpy(summary.values[None]), torch.from_numpy(summary.errors[None])
    return bool(saw_no_variance(game, values, errors).all())


def _play(rows: Rows, x: Tensor, target: Tensor, tallies: list[Tally], plans: dict[int, Plays]) -> None:
    counts = [len(plays.row) for plays in plans.values()]
    joined = Plays(*map(np.concatenate, zip(*plans.values(), strict=True)))
    found = rows.play(x, target, np.repeat(list(plans), counts), joined)
    values, variances = (np.split(part, np.cumsum(counts)[:-1]) for part in found)
    for (place, plays), *results in zip(plans.items(), values, variances, strict=True):
        if len(plays.row):
            tallies[place].record(plays, *results)
