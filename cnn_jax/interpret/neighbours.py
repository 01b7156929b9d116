"""A layer's features laid out in two dimensions, and the examples that are nearest in them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from cnn_jax import layers
from cnn_jax.errors import UnsuitedError, UserError, unknown
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.net import Net, Trained
from cnn_jax.specs import DataSpec

PROJECTIONS = ("tsne", "pca")
MOST_EXAMPLES = 100_000
_LEAST_EXAMPLES = 4


@dataclass(frozen=True)
class Embedding:
    """Each array has a row for each of `examples`."""

    layer: str
    method: str
    points: np.ndarray = field(repr=False)  # (examples, 2)
    labels: np.ndarray | None = field(
        repr=False
    )  # classes, a regression's first number, or else folders' names
    neighbours: np.ndarray = field(repr=False)  # places in `examples`, from the nearest
    similarities: np.ndarray = field(repr=False)  # their cosines, among the features and not among the points
    examples: Examples = field(repr=False)
    spec: DataSpec = field(repr=False)


def embedding(
    model: Trained, data: Any = None, layer: str | None = None, *, method: str = "tsne", neighbours: int = 5
) -> Embedding:
    """Of `features`, or of any layer averaged over its places."""
    if method not in PROJECTIONS:
        raise unknown("method", method, PROJECTIONS)
    net, examples = Net.of(model), Examples.of(model, data)
    if len(examples) < _LEAST_EXAMPLES:
        raise UnsuitedError(f"An embedding needs at least {_LEAST_EXAMPLES} examples.")
    if len(examples) > MOST_EXAMPLES or neighbours < 1:
        raise UserError(f"An embedding takes at most {MOST_EXAMPLES:,} examples, and at least 1 neighbour.")
    layer = layer or ("features" if "features" in net.shapes else net.stages[-1])
    keys, size = (net.key(layer),), net.batch_size(None, len(examples))
    features = np.concatenate(
        [
            np.asarray(pooled(net, pixels, keys, 1)[0])[: len(places)]
            for pixels, _, places in examples.batches(net.spec, size, "Embedding")
        ]
    )
    if not (features != features[0]).any():
        raise UnsuitedError(f"Every example has the same {layer}, so there is nothing to lay out.")

    from sklearn import decomposition, manifold, neighbors, preprocessing

    unit = preprocessing.normalize(features.reshape(len(features), -1))
    unit = np.pad(unit, ((0, 0), (0, max(2 - unit.shape[1], 0))))
    distances, nearest = (
        neighbors.NearestNeighbors().fit(unit).kneighbors(None, min(neighbours, len(unit) - 1))
    )
    points = decomposition.PCA(min(50, *unit.shape), random_state=0).fit_transform(unit)
    if method == "tsne":
        layout = manifold.TSNE(perplexity=min(30, (len(unit) - 1) / 3), max_iter=500, random_state=0)
        points = layout.fit_transform(points)
    labels = _labels(examples, net.spec)
    return Embedding(layer, method, points[:, :2], labels, nearest, 1 - distances**2 / 2, examples, net.spec)


@jax.jit(static_argnums=(2, 3))
def pooled(net: Net, pixels: Array, keys: tuple[str, ...], grid: int | tuple[int, ...]) -> list[Array]:
    """Each layer averaged to at most `grid` cells a side, as (examples, cells, channels). 0 keeps all."""
    found = []
    for y in net.read(net.normalize(pixels), keys):
        sides = grid if isinstance(grid, tuple) else [min(side, grid or side) for side in y.shape[1:-1]]
        y = layers.adaptive_avg_pool(y, sides) if y.ndim > 2 else y
        found.append(y.reshape(len(y), -1, y.shape[-1]))
    return found


def _labels(examples: Examples, spec: DataSpec) -> np.ndarray | None:
    if not examples.labelled_for(spec):
        folders = np.array([Path(examples.name(i)).parent.name for i in range(len(examples))])
        return folders if len(set(folders)) > 1 else None
    targets = examples.source.targets[examples.rows]
    if spec.task == "classification":
        return np.array(spec.classes)[targets]
    return targets[:, 0] if spec.task == "regression" else None
