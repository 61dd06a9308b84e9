"""Paired t-tests and intervals of mean scores. k is the number of methods, and n that of the instances."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtri, stdtr, stdtrit

from bones.report.statistics.bootstrap import Floats

LEVEL = 0.05
_WIDE_GAP = 3
_HIDDEN_IN_NOISE, _LOPSIDED_SHARE = 2.5, 0.8  # Chosen with `leads` in test_significance.py.
_TINY = 1e-300

Mask = NDArray[np.bool_]


class Variance(NamedTuple):
    """One independent part of a variance, and its degrees of freedom. Both are numbers or arrays."""

    value: Any
    degrees: Any


WILD_SEEDS = Variance(0.5**2, 30)
"""The most that a seed is assumed to add to the log of a mean error. Built-in networks add under 0.1**2."""


def p_values(
    scores: Sequence[Floats], families: Sequence[str], are_errors: bool, is_trained: Sequence[bool] = ()
) -> Floats:
    """Returns uncorrected two-sided p-values [k, k], given each method's `scores` [seeds, n].

    A NaN score is left out, and a method with fewer than two instances gets NaN. Standard errors come from
    the jackknife over the instances, which pairs the methods, and from the spread between seeds. One seed
    of a method that `is_trained` hides that spread. Errors then get `WILD_SEEDS`, and other scores NaN.
    """
    instances, seeds = np.array([((~np.isnan(each)).sum(1).min(), len(each)) for each in scores]).T
    count, same_family = np.minimum.outer(instances, instances), np.equal.outer(families, families)
    is_trained_once = (seeds == 1) & np.array(list(is_trained) or False)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.array([_mean(each) for each in scores])
        jackknife = np.stack([_means_without_each_instance(each) for each in scores])
        unit = means.clip(_TINY) if are_errors else 1
        between, noise = np.array([_variance_between_seeds(each) for each in scores]).T / unit / unit
        seen = _pooled(between, noise, seeds, same_family)
        if are_errors:
            tests = _tests_of_errors(means.clip(_TINY), jackknife.clip(_TINY), seen, seeds, is_trained_once)
        else:
            over_seeds = np.where(is_trained_once, np.nan, seen.value)
            tests = iter([_Test(means, jackknife, over_seeds, seen.degrees)])
        found = np.min([test.p_values(count, same_family) for test in tests], axis=0)
    np.fill_diagonal(found, np.nan)
    return np.where(count > 1, found, np.nan)


def p_value_of_sum(gap: float, differences: Sequence[Floats], wild: float, unseen: float) -> float:
    """Tests a `gap` that is a sum over problems, of the means of paired `differences` [seeds, n].

    As in `p_values`, the gap also counts if it is significant with the variance `wild` of `WILD_SEEDS` added.
    `unseen` is the part of that variance which is always assumed, because a method was trained only once.
    """
    over_instances, over_seeds = variance_of_sum(differences)
    seen = over_instances, over_seeds, Variance(unseen, WILD_SEEDS.degrees)
    generous = over_instances, Variance(over_seeds.value + wild, WILD_SEEDS.degrees)
    return min(float(_t_test(gap, parts)) for parts in (seen, generous))


def _t_test(gaps: Any, parts: Sequence[Variance]) -> Floats:
    """Returns two-sided p-values for the differences `gaps`, whose variance is the sum of the `parts`."""
    total, degrees = _summed(parts)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(total == 0, gaps == 0, 2 * stdtr(degrees, -np.abs(gaps) / np.sqrt(total)))


def variance_of_sum(tables: Sequence[Floats]) -> tuple[Variance, Variance]:
    """Returns the variance over instances and over seeds of a sum of independent tables' [seeds, n] means."""
    over_seeds, degrees = [], max(1, sum(len(each) - 1 for each in tables))
    for scores in tables:
        between, noise = np.nan_to_num(_variance_between_seeds(scores))
        variance = max(between, _HIDDEN_IN_NOISE * noise / degrees**2)
        over_seeds.append(Variance(variance / len(scores), max(1, len(scores) - 1)))
    return _satterthwaite(list(map(_variance_over_instances, tables))), _satterthwaite(over_seeds)


def log_effects(errors: Floats) -> Floats:
    """Transforms errors [seeds, n] into numbers whose mean varies like the log of the errors' mean.

    Each instance has the jackknife's pseudo-value, which weighs one large error more than a slope would.
    """
    mean, instances = _mean(errors), errors.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        without = (_means_without_each_instance(errors) / mean).clip(1 / _WIDE_GAP)
    return np.asarray((1 - instances) * np.log(without) + (errors - errors.mean(0)) / mean)


def interval(scores: Floats, are_errors: bool, seeds_may_matter: bool = False) -> tuple[float, float]:
    """Returns the 95% t interval of the mean of `scores` [seeds, n], on the log scale for errors.

    The spread between seeds counts if `seeds_may_matter`, or if it is clearly more than a sampler's noise.
    """
    mean, seeds = _mean(scores), len(scores)
    effects = log_effects(scores) if (on_log_scale := are_errors and mean > 0) else scores
    over_instances, over_seeds = variance_of_sum([effects])
    between, noise = _variance_between_seeds(effects)
    has_effect = between + noise > noise * fdtri(seeds - 1, (seeds - 1) * (scores.shape[1] - 1), 0.99)
    width = half_width([over_instances, over_seeds] if seeds_may_matter or has_effect else [over_instances])
    if not on_log_scale:
        return mean - width, mean + width
    wild = Variance(over_seeds.value + WILD_SEEDS.value / seeds, WILD_SEEDS.degrees)
    factor = np.exp(np.minimum(width, half_width([over_instances, wild])))
    return mean / factor, mean * factor


def half_width(parts: Sequence[Variance]) -> float:
    """Returns half the width of a 95% t interval, for a variance that is the sum of the `parts`."""
    total, degrees = _summed(parts)
    return float(stdtrit(degrees, 1 - LEVEL / 2) * np.sqrt(total)) if total else 0


def holm(uncorrected: Floats) -> Floats:
    """Corrects symmetric p-values [k, k] by Holm's step-down method, over all pairs that are not NaN."""
    rows, columns = np.nonzero(np.triu(~np.isnan(uncorrected), 1))
    order = uncorrected[rows, columns].argsort()
    rows, columns = rows[order], columns[order]
    steps = np.maximum.accumulate(uncorrected[rows, columns] * np.arange(len(order), 0, -1))
    corrected = np.full_like(uncorrected, np.nan)
    corrected[rows, columns] = corrected[columns, rows] = steps.clip(max=1)
    return corrected


class _Test(NamedTuple):
    """A test of whether `means` [k] differ by more than `margin`. `over_seeds` and `degrees` are [k] too."""

    means: Floats
    jackknife: Floats
    over_seeds: Floats
    degrees: Floats
    margin: float = 0

    def p_values(self, instances: Floats, same_family: Mask) -> Floats:
        """Returns p-values [k, k], for pairs that have that many `instances` [k, k]."""
        paired = np.stack([(own - self.jackknife).var(1) for own in self.jackknife])
        own = Variance(self.over_seeds, self.degrees)
        both, degrees = _satterthwaite([own, Variance(own.value[:, None], own.degrees[:, None])])
        # Two methods of one family share one estimate, so their degrees of freedom do not add up.
        degrees = np.where(same_family, degrees.clip(max=np.maximum.outer(own.degrees, own.degrees)), degrees)
        # Where the spread is mostly that of one method's few seeds, its skew has nothing to cancel it.
        share = np.maximum.outer(own.value, own.value) / both
        lost = np.where(degrees > 2, (share > 0.5) & (degrees < 5), (share > _LOPSIDED_SHARE) / 2)
        degrees = (degrees - lost).clip(1)
        parts = Variance(paired * (self.jackknife.shape[1] - 1), instances - 1), Variance(both, degrees)
        return _t_test((np.abs(np.subtract.outer(self.means, self.means)) - self.margin).clip(0), parts)


def _tests_of_errors(
    means: Floats, jackknife: Floats, seen: Variance, seeds: NDArray[np.int64], is_trained_once: Mask
) -> Iterator[_Test]:
    """Yields tests, any of which may show a difference. `seen` is the seeds' variance over squared means.

    Errors are skewed, and their spread grows with their mean, so a test of their plain difference has little
    power. The square roots of their means are tested instead, which is the same hypothesis and keeps the
    level. A root still understates a wide gap, so a ratio that is significantly over three counts too.

    Two seeds estimate their spread so poorly that a method could be tied with one of 100 times its error.
    So a gap also counts if it is significant with `WILD_SEEDS` added to the spread that was seen.
    """
    wild = np.where((seen.value > 0) | is_trained_once, seen.value + WILD_SEEDS.value / seeds, 0)
    generous = wild, seen.degrees.clip(WILD_SEEDS.degrees)
    for variances, degrees in (np.where(is_trained_once, generous, seen), generous):
        yield _Test(means**0.5, jackknife**0.5, variances * means / 4, degrees)
        yield _Test(np.log(means), np.log(jackknife), variances, degrees, np.log(_WIDE_GAP))


def _variance_over_instances(scores: Floats) -> Variance:
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = _means_without_each_instance(scores).var() * (scores.shape[1] - 1)
    return Variance(variance, (~np.isnan(scores)).sum(1).min() - 1)


def _satterthwaite(parts: Sequence[Variance]) -> Variance:
    """Sums independent variances of one kind, with the Welch-Satterthwaite degrees of freedom."""
    total = sum(part.value for part in parts)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = sum(np.divide(part.value, total) ** 2 / part.degrees for part in parts)
        return Variance(total, np.where(total == 0, 1, np.divide(1, shares)))


def _summed(parts: Sequence[Variance]) -> Variance:
    """Sums variances, and weights the degrees by plain shares: squared shares trust few seeds too much."""
    total = sum(part.value for part in parts)
    with np.errstate(invalid="ignore", divide="ignore"):
        return Variance(total, np.divide(total, sum(np.divide(*part) for part in parts)))


def _mean(scores: Floats) -> float:
    with np.errstate(invalid="ignore"):
        return float((np.nansum(scores, 1) / (~np.isnan(scores)).sum(1)).mean())


def _means_without_each_instance(scores: Floats) -> Floats:
    """Returns the jackknife's leave-one-out means [n] of `scores` [seeds, n]."""
    defined = ~np.isnan(scores)
    totals = np.nansum(scores, 1, keepdims=True) - np.where(defined, scores, 0)
    return np.asarray((totals / (defined.sum(1, keepdims=True) - defined)).mean(0))


def _variance_between_seeds(scores: Floats) -> tuple[float, float]:
    """Returns the variance of a seed's effect on all instances at once, as in training, and of the noise.

    Both are NaN where no effect can be measured. The noise is a sampler's, which differs between
    instances, so the jackknife has counted it already.
    """
    scores = scores[:, ~np.isnan(scores).any(0)]
    seeds, instances = scores.shape
    if seeds < 2 or instances < 2 or (scores == scores[0]).all():
        return np.nan, np.nan
    deviations = scores - scores.mean(0)
    noise = float(deviations.var(1, ddof=1).sum() / (seeds - 1) / instances)
    return float(deviations.mean(1).var(ddof=1)) - noise, noise


def _pooled(variances: Floats, noise: Floats, seeds: NDArray[np.int64], same_family: Mask) -> Variance:
    """Returns the variance that the seeds add to each mean [k].

    A few seeds say little about their own spread, so a method takes its family's where that is larger,
    and where it has one seed. Few seeds also often agree by chance, so the spread has a floor that falls
    with their number.
    """
    weights = same_family * np.where(np.isnan(variances), 0, seeds - 1)
    degrees = weights.sum(1)
    largest = np.maximum(np.where(seeds == 1, 0, variances), weights @ np.nan_to_num(variances) / degrees)
    largest = np.fmax(largest, _HIDDEN_IN_NOISE * noise / degrees)
    return Variance(np.nan_to_num(largest).clip(0) / seeds, degrees.clip(1).astype(float))
