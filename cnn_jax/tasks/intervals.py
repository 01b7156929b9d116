"""95% confidence intervals for the sampling error of a split's metrics.

The sampling unit is the group where examples have groups, and otherwise the example.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float

# Metrics from sums over examples, for any number of leading axes.
FromSums = Callable[[Float[np.ndarray, "... terms"]], dict[str, np.ndarray]]

NORMAL_QUANTILE = 1.959964  # at 97.5%
# The weight of the unobserved extreme group in a grouped interval. 1 is analogous to Clopper and Pearson's
# interval, and 0.5 to Jeffreys', whose coverage falls below 92% for some proportions.
EXTREME_GROUP_WEIGHT = 0.75
# A prior on the variance of a group's error relative to the mean error, worth this many groups. The value 2
# is that of a squared Gaussian, which is the case where one bias dominates each group's errors.
PRIOR_RELATIVE_VARIANCE = 2.0
PRIOR_GROUP_COUNT = 3.0


def compute_jackknife(
    from_sums: FromSums, terms: Float[np.ndarray, "n terms"], groups: np.ndarray | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each metric that is defined, and its leave-one-unit-out standard error where that is defined."""
    if groups is not None:
        group_indices = np.unique(groups, return_inverse=True)[1]
        terms = np.stack([np.bincount(group_indices, column) for column in terms.T], 1)
    total = terms.sum(0)
    unit_count = len(terms)
    with np.errstate(all="ignore"):
        values = {name: float(value) for name, value in from_sums(total).items() if np.isfinite(value)}
        variances = {name: (unit_count - 1) * np.var(rest) for name, rest in from_sums(total - terms).items()}
    if unit_count < 2:
        return values, {}
    return values, {name: math.sqrt(variances[name]) for name in values if np.isfinite(variances[name])}


def count_effective_groups(group_sizes: np.ndarray) -> float:
    """Return Kish's effective count: the number of equal groups whose mean has the same variance."""
    sizes = group_sizes.astype(np.float64)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def compute_t_quantile(unit_count: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(unit_count - 1, 1), 0.975))


def compute_wilson_intervals(
    values: Mapping[str, float], errors: Mapping[str, float], max_trials: Mapping[str, float], count: int
) -> dict[str, list[float]]:
    """Return Wilson's interval of each score from 0 to 1, for `count` independent examples.

    The number of trials is the one that gives the score's standard error, up to `max_trials`. A perfect score
    on few examples therefore has an interval of nonzero width.
    """
    intervals = {}
    for name, error in errors.items():
        value = values[name]
        margin = compute_t_quantile(count) * error
        trials = value * (1 - value) * (NORMAL_QUANTILE / margin) ** 2 if margin > 1e-12 else math.inf
        shrinkage = NORMAL_QUANTILE**2 / min(trials or math.inf, max_trials[name])
        half_width = math.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4)
        ends = (value + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage)
        intervals[name] = ends.clip(0, 1).tolist()
    return intervals


def compute_grouped_interval(value: float, error: float, group_count: float) -> list[float]:
    """Return the interval of a score from 0 to 1 that was measured on `group_count` effective groups.

    A few groups often lack the rare group on which a model fails, so their variance is too small. Each end is
    therefore a quantile of the Bayesian bootstrap with one more group, which scores 0 for the lower end and 1
    for the upper end, in a Beta approximation. With many groups this tends to the normal interval.
    """
    from scipy.special import betaincinv

    def compute_lower_end(mean: float) -> float:
        if mean <= 0:
            return 0.0
        group_variance = min(error**2 * (group_count - 1), mean * (1 - mean))
        total_weight = group_count + EXTREME_GROUP_WEIGHT
        observed_fraction = group_count / total_weight
        new_mean = observed_fraction * mean
        new_variance = (observed_fraction * (group_variance + mean**2) - new_mean**2) / (total_weight + 1)
        concentration = new_mean * (1 - new_mean) / new_variance - 1
        return float(betaincinv(new_mean * concentration, (1 - new_mean) * concentration, 0.025))

    return [compute_lower_end(value), 1 - compute_lower_end(1 - value)]


def compute_log_interval(value: float, error: float, unit_count: float) -> list[float]:
    """Return the interval of a mean squared error, or of a ratio of two, on a logarithmic scale.

    Such errors are skewed, so that a few units underestimate their variance. The relative variance is
    therefore shrunk towards PRIOR_RELATIVE_VARIANCE if it is smaller.
    """
    if value <= 0:
        return [0.0, 0.0]
    relative_variance = (error / value) ** 2 * unit_count
    prior_weight = PRIOR_GROUP_COUNT / (PRIOR_GROUP_COUNT + unit_count)
    relative_variance += prior_weight * max(PRIOR_RELATIVE_VARIANCE - relative_variance, 0)
    log_margin = compute_t_quantile(unit_count) * math.sqrt(relative_variance / unit_count)
    factor = math.exp(min(log_margin, 50))
    return [value / factor, value * factor]
