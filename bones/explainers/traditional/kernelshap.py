import numpy as np
from numpy.typing import NDArray

from bones.explainers.traditional.regression import PairedRegression
from bones.games.strata import shapley_kernel_share


class KernelSHAP(PairedRegression):
    """Lundberg and Lee (2017). It samples sizes in proportion to 1 / (s (d - s)), and selects no features."""

    def share(self, sizes: NDArray[np.int64], players: int) -> NDArray[np.float64]:
        return shapley_kernel_share(sizes, players)
