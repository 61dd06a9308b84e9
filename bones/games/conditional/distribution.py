"""The interface of a frozen distribution of rows, and the random numbers behind its draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

_KINDS: dict[str, type["Distribution"]] = {}


@dataclass(frozen=True)
class Distribution(ABC):
    """Imputes removed columns by a fixed set of draws. Its fields are tensors or other distributions."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @abstractmethod
    def impute(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        """Returns rows [N, K, D] given the `keep` [N, D] cells of `x` [N, D], for the `draws` [N, K].

        The removed cells of `x` and the kept cells of the result are ignored. All tensors are on the CPU.
        """

    def whole_rows(self, draws: int, columns: int) -> Tensor:
        """Returns the first draws [draws, columns] of rows of which nothing is kept."""
        zeros = torch.zeros(1, columns, dtype=torch.float64)
        return self.impute(zeros, zeros.bool(), torch.arange(draws)[None])[0]

    def state(self) -> dict[str, Any]:
        """Returns the kind and the tensors, from which `restored` builds the distribution again."""
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        states = {
            name: part.state() if isinstance(part, Distribution) else part for name, part in parts.items()
        }
        return {"kind": self.kind, **states}


def restored(state: dict[str, Any]) -> Distribution:
    """Reverses `Distribution.state`."""
    parts = {name: restored(part) if isinstance(part, dict) else part for name, part in state.items()}
    return _KINDS[parts.pop("kind")](**parts)  # type: ignore[index]


def even_uniforms(draws: int, columns: int, rng: np.random.Generator) -> Tensor:
    """Returns numbers [draws, columns] that cover (0, 1) evenly. The second half mirrors the first."""
    from scipy.stats import qmc  # SciPy is slow to import, and many jobs do not need it.

    half = -(-draws // 2)
    points = qmc.Sobol(max(1, columns), seed=rng).random_base2(int(np.ceil(np.log2(half))))[:half, :columns]
    # Each column takes the midpoints of equal strata, in the order of Sobol's points.
    strata = 2 * points.argsort(0).argsort(0) + rng.integers(2, size=columns)
    return torch.from_numpy((np.concatenate([strata, 2 * half - 1 - strata])[:draws] + 0.5) / (2 * half))


def even_normals(draws: int, columns: int, rng: np.random.Generator) -> Tensor:
    """Returns antithetic normal numbers [draws, columns], with an exact covariance if there are enough.

    The mean of any cubic polynomial over them is then exact.
    """
    noise = torch.special.ndtri(even_uniforms(draws, columns, rng))
    if draws < 4 * columns:
        return noise / noise.square().mean(0).sqrt().clamp(min=1e-9)
    left, _, right = torch.linalg.svd(noise, full_matrices=False)
    return draws**0.5 * left @ right  # type: ignore[no-any-return]
