"""`blackbox=formula`, whose conditional expectation under a known distribution has a closed form."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from bones.games.conditional.known import Known
from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.index import SHAPLEY, leaf_weights
from bones.games.players import Players
from bones.modalities.table.accuracy import with_accuracy
from bones.modalities.table.blackboxes.recipe import StoredRecipe
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.models.networks.link import Link
from bones.support.errors import BonesError
from bones.support.schema import Settings
from bones.support.tensor_files import digest

_SLOPES, _PAIR_WEIGHTS = (0.2, -0.8, 1.0, 0.5, -0.8, 0.6, -0.7, -0.6), (0.8, -1.0, -2.0, 1.5)
_VERSION, _CELLS_AT_ONCE = 1, 2**21


class FormulaNetwork(nn.Module):
    """Maps rows [N, D] of C numbers and then categories to [N, 1].

    The output is 1, plus `slopes` [C] times the numbers or their cosines, plus `weights` [C // 2] times a
    term in each pair of neighbours. Category k adds its code less 1, times 1 plus number k.
    """

    slopes: Tensor
    weights: Tensor

    def __init__(self, slopes: Tensor, weights: Tensor, is_linear: bool) -> None:
        super().__init__()
        self.is_linear = is_linear
        self.register_buffer("slopes", slopes)
        self.register_buffer("weights", weights)

    def forward(self, rows: Tensor) -> Tensor:
        numbers, codes = rows[:, : len(self.slopes)], rows[:, len(self.slopes) :]
        a, b = self._paired(numbers)
        singles, pairs = (numbers, a * b) if self.is_linear else (numbers.cos(), a * b * (1 + a + b))
        return self._total(singles, pairs, numbers, codes)[:, None]

    def expected(self, means: Tensor, covariance: Tensor, codes: Tensor) -> Tensor:
        """Returns the mean output [...] for Gaussian numbers and independent categories with mean `codes`.

        `means` is [..., C], and `covariance` [..., C, C].
        """
        variances = covariance.diagonal(0, -2, -1)
        (a, b), (of_a, of_b) = self._paired(means), self._paired(variances)
        between = covariance.diagonal(1, -2, -1)[..., ::2]
        singles, pairs = means, a * b + between
        if not self.is_linear:
            singles = means.cos() * (-variances / 2).exp()
            pairs = pairs + a * (b**2 + of_b) + b * (a**2 + of_a) + 2 * (a + b) * between
        return self._total(singles, pairs, means, codes)

    def _paired(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        return numbers[..., : 2 * len(self.weights) : 2], numbers[..., 1::2]

    def _total(self, singles: Tensor, pairs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        partners = numbers[..., [each % len(self.slopes) for each in range(codes.shape[-1])]]
        return 1 + singles @ self.slopes + pairs @ self.weights + ((codes - 1) * (1 + partners)).sum(-1)


@dataclass(frozen=True)
class Formula(StoredRecipe, Settings, section="blackbox"):
    """The models of Olsen et al. (2024), with that many `pairs` in each eight columns. Nothing is trained."""

    form: Literal["cosine", "linear"] = "cosine"
    pairs: Literal[0, 1, 2, 3, 4] = 3

    def network(self, numbers: int) -> FormulaNetwork:
        slopes = [_SLOPES[each % 8] for each in range(numbers)]
        weights = [_PAIR_WEIGHTS[each % 4] * (each % 4 < self.pairs) for each in range(numbers // 2)]
        first, second = (torch.tensor(each, dtype=torch.float64) for each in (slopes, weights))
        return FormulaNetwork(first, second, self.form == "linear")

    def trained(self, dataset: TableDataset, seed: int) -> dict[str, Tensor]:
        return {}

    def restored(self, stored: dict[str, Tensor], dataset: TableDataset) -> BlackBox:
        numbers = dataset.categorical.count(False)
        if not dataset.regression or not numbers or any(dataset.categorical[:numbers]):
            raise BonesError(
                "blackbox=formula needs a regression table with numbers first, as dataset=gaussian is."
            )
        identity = digest(["formula", _VERSION, asdict(self), dataset.categorical])
        network = self.network(numbers)
        return with_accuracy(BlackBox(network, identity, link=Link("values")), dataset)


def has_chain_formula(distribution: Known, players: Players) -> bool:
    """Returns whether a formula's Shapley values take d^2 coalitions in place of all."""
    return distribution.is_chain and len(players) == len(players.owners())


class FormulaGame(Game):
    """The exact E[f(X) | x_S]. It is counted as that many `draws`, which all have the exact value."""

    def __init__(self, network: FormulaNetwork, distribution: Known, draws: int, players: Players) -> None:
        super().__init__(players, 1, draws, draws * max(1, _CELLS_AT_ONCE // len(players.owners()) ** 2))
        self._network, self._known = deepcopy(network).cpu(), distribution
        self.has_closed_form = has_chain_formula(distribution, players)

    def exact_work(self, x: Tensor) -> float:
        return len(x) * self.players**2 if self.has_closed_form else enumerated_rows(len(x), self.players)

    def shapley_values(self, x: Tensor) -> Tensor:
        """In a chain, each run of removed columns changes the output by an amount of its own.

        That amount counts if the run's columns are out and its neighbours are in, as a tree's leaf does.
        """
        if not has_chain_formula(self._known, self.named_players):
            return super().shapley_values(x)
        columns, (first, last) = (
            torch.arange(self.players),
            torch.triu_indices(self.players, self.players)[..., None],
        )
        is_out, is_in = (first <= columns) & (columns <= last), (columns == first - 1) | (columns == last + 1)
        counts = is_in.sum(1, keepdim=True).numpy(), is_out.sum(1, keepdim=True).numpy()
        weights = torch.from_numpy(leaf_weights(SHAPLEY, 1, is_out.long().numpy(), *counts)) * (
            is_in | is_out
        )
        changes = self(x, (~is_out).to(x.device).expand(len(x), -1, -1)) - self.ends(x)[1][:, None]
        return weights.T.to(x.device) @ changes

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        kept = self.named_players.kept_inputs(keep).cpu()
        rows, kept = x.cpu()[:, None].expand(kept.shape).flatten(0, 1), kept.flatten(0, 1)
        size = self.chunk_rows // self.components
        values = torch.cat(list(map(self._expected, rows.split(size), kept.split(size))))
        return values.view(*keep.shape[:2], 1).to(x.device)

    def _expected(self, rows: Tensor, keep: Tensor) -> Tensor:
        posterior, means, shares = self._known.given(rows, keep)
        codes = shares @ torch.arange(shares.shape[3], dtype=torch.float64)
        return (posterior * self._network.expected(means, self._known.covariance(keep)[:, None], codes)).sum(
            1
        )
