"""How alike two layers are, in one network or in two. Each network prepares the examples in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from cnn_jax.errors import UnsuitedError, UserError
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.neighbours import pooled
from cnn_jax.interpret.net import Net, Trained, name_of

Names = str | Sequence[str] | None
_GROUP = 256  # examples that are compared with each other, and whose features are held
_LEAST_EXAMPLES = 4
_MOST_CELLS = 56  # a side of the maps whose channels are matched


@dataclass(frozen=True)
class Similarity:
    rows: list[str]  # the first model's layers
    columns: list[str]
    values: np.ndarray


@dataclass(frozen=True)
class Matches:
    """Pairs of channels, from the best. No channel is in two."""

    layers: tuple[str, str]
    pairs: np.ndarray = field(repr=False)  # (pairs, 2)
    correlations: np.ndarray = field(repr=False)
    matrix: np.ndarray = field(repr=False)  # of every channel of the first with every channel of the second


def cka(
    model: Trained,
    other: Trained | None = None,
    data: Any = None,
    *,
    layers: Names = None,
    other_layers: Names = None,
    grid: int = 8,
) -> Similarity:
    """Linear centred kernel alignment (Kornblith et al. 2019) between the stages of one model, or of two.

    It is near 0 for unrelated layers, and 1 for those that differ by a rotation and a scale. The estimate is
    the unbiased one, summed over groups of examples (Nguyen et al. 2021). Maps are first averaged down to
    `grid` cells a side.
    """
    examples = Examples.of(model, data).shuffled()
    if len(examples) < _LEAST_EXAMPLES:
        raise UnsuitedError(f"CKA needs at least {_LEAST_EXAMPLES} examples.")
    if grid < 0:
        raise UserError(f"The grid must be at least 0, not {grid}.")
    nets = Net.of(model), Net.of(other or model)
    rows, keys = nets[0].named(layers, nets[0].stages)
    columns, other_keys = nets[1].named(other_layers or (None if other else layers), nets[1].stages)
    alone = other is None and keys == other_keys

    totals = np.zeros((len(rows) + len(columns),) * 2)
    for group in _groups(examples):
        grams = _grams(nets[0], group, keys, grid)
        grams = np.concatenate([grams, grams if alone else _grams(nets[1], group, other_keys, grid)])
        totals += grams @ grams.T
    sizes = np.sqrt(totals.diagonal())
    if not (sizes[: len(rows)].any() and sizes[len(rows) :].any()):
        raise UnsuitedError("CKA needs examples that differ, and these all have the same activations.")
    sizes[sizes == 0] = np.inf  # a layer that never changes is like nothing
    return Similarity(rows, columns, (totals / np.outer(sizes, sizes))[: len(rows), len(rows) :])


def match_filters(
    model: Trained,
    other: Trained,
    data: Any = None,
    *,
    layer: str | None = None,
    other_layer: str | None = None,
) -> Matches:
    """The pairing of two layers' channels under which their activations correlate most (Li et al. 2016).

    By default of each model's first layer, whose channels are those of `first_kernels`.
    """
    from scipy.optimize import linear_sum_assignment

    examples, nets = Examples.of(model, data), (Net.of(model), Net.of(other))
    given = layer, other_layer or layer
    keys = [net.key(name) if name else next(iter(net.shapes)) for net, name in zip(nets, given, strict=True)]
    first, second = (net.shapes[key] for net, key in zip(nets, keys, strict=True))
    grid = tuple(min(*sides, _MOST_CELLS) for sides in zip(first[:-1], second[:-1], strict=False))
    size = min(net.batch_size(None, len(examples)) for net in nets)
    streams = [
        examples.batches(net.spec, size, title) for net, title in zip(nets, ("Matching", ""), strict=True)
    ]

    sums, guess = np.zeros((first[-1] + second[-1] + 1,) * 2), None
    for batches in zip(*streams, strict=True):
        parts = [
            np.asarray(pooled(net, pixels, (key,), grid if len(first) == len(second) else 1)[0])[
                : len(places)
            ]
            for net, key, (pixels, _, places) in zip(nets, keys, batches, strict=True)
        ]
        x = np.concatenate(parts, -1).reshape(-1, len(sums) - 1)
        guess = x.mean(0) if guess is None else guess  # about which the sums keep their precision
        x = np.concatenate([x - guess, np.ones_like(x[:, :1])], 1)
        sums += x.T @ x
    covariance = sums[:-1, :-1] - np.outer(sums[-1, :-1], sums[-1, :-1]) / sums[-1, -1]
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    matrix = (covariance / np.outer(spread, spread))[: first[-1], first[-1] :]
    pairs = np.transpose(linear_sum_assignment(matrix, maximize=True))
    pairs = pairs[np.argsort(-matrix[*pairs.T], kind="stable")]
    return Matches((name_of(keys[0]), name_of(keys[1])), pairs, matrix[*pairs.T], matrix)


def _groups(examples: Examples) -> Iterator[Examples]:
    for rows in np.array_split(examples.rows, -(-len(examples) // _GROUP)):
        yield Examples(examples.source, rows, examples.classes)


def _grams(net: Net, group: Examples, keys: tuple[str, ...], grid: int) -> Float[np.ndarray, "layers pairs"]:
    """Centred so that the product of two is in proportion to their unbiased HSIC (Szekely and Rizzo 2014)."""
    count, grams = len(group), []
    batches = group.batches(net.spec, net.batch_size(None, count), "Comparing layers")
    for parts in zip(*(pooled(net, batch.pixels, keys, grid) for batch in batches), strict=True):
        x = np.concatenate(parts)[:count].reshape(count, -1)
        x = x - x[0]  # what never changes is then exactly 0, which the mean's rounding would not give
        x -= x.mean(0)
        np.fill_diagonal(gram := (x @ x.T).astype(float), 0)
        means = gram.sum(0) / (count - 2)
        np.fill_diagonal(gram := gram - means - means[:, None] + means.sum() / (count - 1), 0)
        grams.append(gram.ravel())
    return np.array(grams)
