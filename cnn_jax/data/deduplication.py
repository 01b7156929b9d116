"""Exact and near duplicates among fingerprints, in O(n log n) time.

Two images are near duplicates if their signatures are much closer to each other than to the rest of the set.
The threshold is relative, so a set of similar images, such as parts under a fixed camera, is not one cluster.
"""

import numpy as np
from jaxtyping import Int

from cnn_jax.data.fingerprints import BLANK_ENCODING, LOSSY_ENCODING, Fingerprints
from cnn_jax.data.signatures import SIGNATURE_NORM

Pairs = Int[np.ndarray, "2 pairs"]

# The largest distance of a duplicate, as a fraction of the distance to the neighbourhood.
MAX_DISTANCE_RATIO = 0.2
# The same for two lossless images of one shape and dtype, of which a direct copy would be exact.
MAX_SAME_ENCODING_RATIO = 0.06
# The neighbourhood is an image's nearest in a sample of the set. It must be larger than a cluster of copies.
NEIGHBORHOOD_SIZE = 32
SAME_ENCODING_NEIGHBORHOOD_SIZE = 8
SAMPLE_SIZE = 1024
# Candidates are neighbours in sorted orders of the signatures' permuted sign bits (Charikar 2002).
PERMUTATION_COUNT = 24
SAME_ENCODING_PERMUTATION_COUNT = 6
WINDOW_SIZE = 6
MAX_DIFFERENT_BITS = 14
BLOCK_SIZE = 1 << 14
# An image that occurs in more groups is a placeholder, not a sign that they are one subject.
MAX_LINKED_GROUPS = 3


def find_duplicates(fingerprints: Fingerprints) -> np.ndarray:
    """Return for each example the lowest row of its cluster of duplicates, which may be its own row.

    Blank images are not duplicates. Unrelated volumes share empty slices, and nothing can leak through them.
    """
    has_content = fingerprints.encodings != BLANK_ENCODING
    pairs = [_pair_equal_values(x * has_content) for x in (fingerprints.checksums, fingerprints.pixel_hashes)]
    # Sorting by hash makes the result independent of the examples' order.
    rows = np.unique(fingerprints.pixel_hashes, return_index=True)[1]
    rows = rows[fingerprints.signatures[rows].any(1)]
    if len(rows) > 2:
        pairs.append(rows[_pair_near_duplicates(fingerprints.take(rows))])
    return _find_components(len(fingerprints.checksums), np.concatenate(pairs, 1))


def merge_with_groups(duplicates: np.ndarray, groups: np.ndarray | None) -> np.ndarray | None:
    """Return clusters that keep both duplicates and groups whole, or None if the groups already do."""
    duplicate_indices = np.unique(duplicates, return_inverse=True)[1]
    group_indices = (
        np.arange(len(duplicates)) if groups is None else np.unique(groups, return_inverse=True)[1]
    )
    group_count = group_indices.max() + 1
    links = duplicate_indices + 1  # zero links nothing
    if groups is not None:
        memberships = np.unique(duplicate_indices * group_count + group_indices)
        links *= np.bincount(memberships // group_count)[duplicate_indices] <= MAX_LINKED_GROUPS
    pairs = group_indices[_pair_equal_values(links)]
    if (pairs[0] == pairs[1]).all():
        return None
    return _find_components(group_count, pairs)[group_indices]


def _pair_equal_values(values: np.ndarray) -> Pairs:
    """Link the rows of each nonzero value in a chain."""
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    is_repeat = (sorted_values[1:] == sorted_values[:-1]) & (sorted_values[1:] != 0)
    return np.stack([order[:-1][is_repeat], order[1:][is_repeat]])


def _pair_near_duplicates(fingerprints: Fingerprints) -> Pairs:
    signatures, encodings = fingerprints.signatures, fingerprints.encodings
    is_one_encoding = (encodings == encodings[0]).all() and encodings[0] != LOSSY_ENCODING
    permutation_count = SAME_ENCODING_PERMUTATION_COUNT if is_one_encoding else PERMUTATION_COUNT
    pairs = _find_candidates(signatures, permutation_count)

    first_encodings, second_encodings = encodings[pairs]
    has_same_encoding = (first_encodings == second_encodings) & (first_encodings != LOSSY_ENCODING)
    max_ratios = np.where(has_same_encoding, MAX_SAME_ENCODING_RATIO, MAX_DISTANCE_RATIO)
    required_distances = _measure_pair_distances(signatures, pairs) / max_ratios
    # Unrelated signatures are about orthogonal, which bounds the neighbourhood's distance.
    is_plausible = required_distances < np.sqrt(2) * SIGNATURE_NORM
    pairs = pairs[:, is_plausible]
    rows, indices = np.unique(pairs, return_inverse=True)
    columns = has_same_encoding[is_plausible].astype(int)
    neighborhood_distances = _measure_neighborhood_distances(signatures, rows)[
        indices.reshape(2, -1), columns
    ]
    return pairs[:, required_distances[is_plausible] < neighborhood_distances.min(0)]


def _find_candidates(signatures: np.ndarray, permutation_count: int) -> Pairs:
    count = len(signatures)
    sign_bytes = np.packbits(signatures > np.median(signatures[:SAMPLE_SIZE], 0).astype(np.int8), 1)
    rng = np.random.default_rng(0)
    pair_codes = []
    for _ in range(permutation_count):
        keys = np.ascontiguousarray(sign_bytes[:, rng.permutation(8)]).view("<u8").ravel()
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        for offset in range(1, min(WINDOW_SIZE + 1, count)):
            positions = np.flatnonzero(np.bitwise_count(keys[offset:] ^ keys[:-offset]) <= MAX_DIFFERENT_BITS)
            first, second = order[positions], order[positions + offset]
            pair_codes.append(np.minimum(first, second) * count + np.maximum(first, second))
    codes = np.sort(np.concatenate(pair_codes))
    return np.stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], count))


def _measure_pair_distances(signatures: np.ndarray, pairs: Pairs) -> np.ndarray:
    distances = np.empty(pairs.shape[1], np.float32)
    for start in range(0, len(distances), BLOCK_SIZE):
        first, second = signatures[pairs[:, start : start + BLOCK_SIZE]]
        differences = np.subtract(first, second, dtype=np.float32)
        distances[start : start + BLOCK_SIZE] = np.einsum("ij,ij->i", differences, differences)
    return np.sqrt(distances + 1)  # rounding can make the signatures of different images equal


def _measure_neighborhood_distances(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each row the radius of its neighbourhood, and that of its same-encoding neighbourhood."""
    sample = signatures[:SAMPLE_SIZE].astype(np.float32)  # random, since the rows are sorted by hash
    ranks = np.minimum([NEIGHBORHOOD_SIZE, SAME_ENCODING_NEIGHBORHOOD_SIZE], len(sample) - 1)
    distances = np.empty((len(rows), 2), np.float32)
    for start in range(0, len(rows), BLOCK_SIZE):
        block = signatures[rows[start : start + BLOCK_SIZE]].astype(np.float32)
        squares = np.square(block).sum(1, keepdims=True) + np.square(sample).sum(1) - 2 * block @ sample.T
        distances[start : start + BLOCK_SIZE] = np.partition(squares, ranks, 1)[:, ranks]
    return np.sqrt(distances)


def _find_components(count: int, pairs: Pairs) -> np.ndarray:
    """Return for each of `count` nodes the lowest node of its connected component."""
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    components = connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
