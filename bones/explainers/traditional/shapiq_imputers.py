"""shapiq's conditional imputers, as games that a sampler can play."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.game import Game
from bones.models.model import Model
from bones.support.errors import BonesError, reworded

IMPUTERS = {
    "shapiq_gaussian": "GaussianImputer",
    "shapiq_copula": "GaussianCopulaImputer",
    "shapiq_generative": "GenerativeConditionalImputer",
}
_MASKS_PER_ROW = 128  # The generative imputer's default, which it lowers with a warning on few columns.


class ImputerGame(Game):
    """The value function of the imputer of that `kind` on the rows `train` [n, d], with `draws` samples."""

    def __init__(
        self, kind: str, model: Model, train: Tensor, draws: int, seed: int, device: torch.device
    ) -> None:
        super().__init__(train.shape[1], 1, draws, 2**20)
        try:
            from shapiq import imputer
        except ImportError as error:
            raise BonesError(f'{kind} needs an extra: pip install ".[shapiq]" in BONES\'s folder.') from error

        @torch.no_grad()
        def predict(rows: NDArray[np.float64]) -> NDArray[np.float64]:
            return model(torch.from_numpy(rows).to(device))[:, 0].double().numpy(force=True)

        options = {"sample_size": draws, "random_state": seed}
        if kind == "shapiq_generative":
            options |= {"normalize": False, "conditional_budget": min(_MASKS_PER_ROW, 2**self.players)}
        with reworded(f"shapiq's {IMPUTERS[kind]} failed"):
            self._imputer, self._seed = (
                getattr(imputer, IMPUTERS[kind])(predict, train.numpy(), **options),
                seed,
            )

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        values = []
        for row, coalitions in zip(x.numpy(force=True), keep.numpy(force=True), strict=True):
            self._imputer.set_random_state(self._seed)
            values.append(self._imputer.fit(row).value_function(coalitions))
        return torch.from_numpy(np.stack(values)).to(x.device)[..., None]

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        raise BonesError(
            "shapiq's imputers evaluate only whole coalitions. Use kernelshap or the like, without per_row."
        )
