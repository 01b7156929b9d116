"""Selection of held-out examples and of slices with the same distribution of targets as the rest."""

import numpy as np

from cnn_jax.data.source import Source

REGRESSION_BIN_COUNT = 10  # quantile bins of the first target
SORTED_Z_SCORE = 4.0  # evidence, in standard deviations, that the stored order depends on the targets
BLOCK_COUNT = 4  # consecutive blocks whose targets are compared, to detect a trend in the stored order


def select_held_out(
    source: Source, count: float, is_eligible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of about `count` examples, or of that fraction of the sampling units, each one whole.

    Only units whose examples are all `is_eligible` are selected.
    """
    units = _index_units(source)
    unit_count = units.max() + 1
    held_out_count = max(1, round(count * (unit_count / len(source))))
    strata = _assign_strata(source, units, held_out_count)
    is_eligible_unit = np.bincount(units, ~is_eligible) == 0
    return _sample_strata(strata, held_out_count, is_eligible_unit, rng)[units]


def compute_slice_positions(source: Source) -> np.ndarray:
    """Return each example's position in the order that split slices refer to.

    That is the stored order, unless it depends on the targets. Then it is a fixed permutation in which every
    stratum is spread evenly. The examples of a group share one position, so that no slice divides them.
    """
    units = _index_units(source)
    strata = _assign_strata(source, units, REGRESSION_BIN_COUNT)
    unit_sizes = np.bincount(units)
    first_rows = np.unique(units, return_index=True)[1]
    order = np.argsort(first_rows)
    if _is_order_dependent(strata[order]):
        rng = np.random.default_rng(0)
        ranks = _rank_within_strata(strata, rng.random(len(strata)))
        order = np.argsort((ranks + 0.5) / np.bincount(strata)[strata], kind="stable")
    unit_positions = np.empty(len(order), int)
    unit_positions[order] = np.cumsum(unit_sizes[order]) - unit_sizes[order]
    return unit_positions[units]


def _index_units(source: Source) -> np.ndarray:
    units = source.sampling_units
    return np.arange(len(source)) if units is None else np.unique(units, return_inverse=True)[1]


def _assign_strata(source: Source, units: np.ndarray, max_bin_count: int) -> np.ndarray:
    """Return each unit's rarest class, or in regression the quantile bin of its mean target."""
    targets = source.targets
    if source.task == "regression":
        means = np.bincount(units, targets[:, 0]) / np.bincount(units)
        ranks = means.argsort(kind="stable").argsort()
        return ranks * min(REGRESSION_BIN_COUNT, max_bin_count) // len(means)
    if source.task == "segmentation":
        mask_counts = (targets > 0).sum(0)
        targets = np.where(targets > 0, mask_counts, len(targets) + 1).argmin(1)
    classes_by_rarity = np.argsort(np.bincount(targets), kind="stable")
    rarest_ranks = np.full(units.max() + 1, len(classes_by_rarity))
    np.minimum.at(rarest_ranks, units, classes_by_rarity.argsort()[targets])
    return classes_by_rarity[rarest_ranks]


def _sample_strata(
    strata: np.ndarray, count: int, is_eligible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of about `count` units in the strata's proportions. Each keeps one to train on."""
    sizes = np.bincount(strata)
    exact_quotas = sizes * count / len(strata)
    quotas = exact_quotas.astype(int)
    quotas[np.argsort(quotas - exact_quotas, kind="stable")[: count - quotas.sum()]] += 1
    quotas = np.minimum(np.maximum(quotas, sizes >= 3), sizes - 1)  # a rare class is still represented
    ranks = _rank_within_strata(strata, rng.random(len(strata)) + ~is_eligible)
    return (ranks < quotas[strata]) & is_eligible


def _rank_within_strata(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    sizes = np.bincount(strata)
    order = np.lexsort((keys, strata))
    ranks = np.empty(len(strata), int)
    ranks[order] = np.arange(len(strata)) - (np.cumsum(sizes) - sizes)[strata[order]]
    return ranks


def _is_order_dependent(strata: np.ndarray) -> bool:
    """Whether equal strata are adjacent, or unevenly spread over blocks, beyond chance."""
    count = len(strata)
    strata = np.unique(strata, return_inverse=True)[1]
    sizes = np.bincount(strata)
    if len(sizes) < 2:
        return False
    repeat_count = np.count_nonzero(strata[1:] == strata[:-1])
    if repeat_count == count - len(sizes):  # each stratum is one run
        return True
    expected_repeats = (sizes * (sizes - 1)).sum() / count
    repeat_variance = expected_repeats * (1 - expected_repeats / count)
    if repeat_count > expected_repeats + SORTED_Z_SCORE * np.sqrt(repeat_variance):
        return True
    blocks = np.arange(count) * BLOCK_COUNT // count
    observed = np.bincount(strata * BLOCK_COUNT + blocks, minlength=len(sizes) * BLOCK_COUNT)
    expected = (sizes / BLOCK_COUNT).repeat(BLOCK_COUNT)
    degrees_of_freedom = (len(sizes) - 1) * (BLOCK_COUNT - 1)
    chi_square = (np.square(observed - expected) / expected).sum()
    return bool(chi_square > degrees_of_freedom + 2 * SORTED_Z_SCORE * np.sqrt(2 * degrees_of_freedom))
