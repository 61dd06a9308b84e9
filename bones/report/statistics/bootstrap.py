"""A paired bootstrap over instances and seeds. R is the number of resamples."""

import zlib
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

RESAMPLES = 2000
_TAIL = 0.025

Floats = NDArray[np.float64]


@lru_cache(maxsize=64)
def resampled_counts(size: int, name: str) -> Floats:
    """Returns how often each resample draws each item [R, size]. `name` seeds the resamples."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    counts = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES).astype(np.float64)
    counts.flags.writeable = False
    return counts


def resampled_means(scores: Floats, instances: Floats, method: str) -> Floats:
    """Returns the mean [R] of a method's `scores` [seeds, n] in each resample. NaN scores are left out.

    All methods share the resampled `instances` [R, n], which pairs them. Each resamples its own seeds,
    since one seed gives two methods unrelated random numbers.
    """
    defined = ~np.isnan(scores)
    with np.errstate(invalid="ignore"):
        by_seed = (instances @ np.where(defined, scores, 0).T) / (instances @ defined.T)
    return (by_seed * resampled_counts(len(scores), method)).mean(1)


def intervals(draws: pd.DataFrame, name: str) -> pd.DataFrame:
    """Returns the 95% intervals of resampled means [R, methods], as `<name>_low` and `<name>_high`."""
    return draws.quantile([_TAIL, 1 - _TAIL]).T.set_axis([f"{name}_low", f"{name}_high"], axis=1)
