import numpy as np
from numpy.typing import NDArray

from bones.explainers.traditional.regression import PairedRegression


class LeverageSHAP(PairedRegression):
    """Musco and Witter (2025): KernelSHAP's regression sampled by leverage, so uniformly over sizes."""

    def share(self, sizes: NDArray[np.int64], players: int) -> NDArray[np.float64]:
        return np.ones(len(sizes))
