"""A network's outputs for images of any size, from overlapping tiles.

A tile's edge sees less than its middle, so each output is the mean of the tiles over it, weighted towards
their middles. Only one row of tiles is held at a time.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Item = TypeVar("Item")
Band = tuple[slice, Float[np.ndarray, "rows width classes"]]  # some rows of an image, with their outputs

_OVERLAP = 0.25  # of a tile's side, at least
_MOST_OVERLAP = 96


def outputs(
    network: Callable[[np.ndarray], np.ndarray], images: Iterable[np.ndarray], sides: Sequence[int], size: int
) -> Iterator[Iterator[Band]]:
    """Each image's bands, from the top, which must be read before the next image's.

    `network` always gets `size` tiles, which may come from several images.
    """
    to_cut, to_join = twice(images)
    cut = (
        padded(image[top : top + sides[0], left : left + sides[1]], sides)
        for image in to_cut
        for top, left in itertools.product(*map(_starts, image.shape, sides))
    )
    batches = (np.stack(chunk) for chunk in iter(lambda: list(itertools.islice(cut, size)), []))
    results = (tile for batch in batches for tile in network(np.resize(batch, (size, *batch.shape[1:]))))
    return (_blend(results, image.shape[:2], sides) for image in to_join)


def twice(items: Iterable[Item]) -> tuple[Iterator[Item], Iterator[Item]]:
    """`itertools.tee`, which would hold on to as many as 57 images that both readers are done with."""
    source, queues = iter(items), (collections.deque[Item](), collections.deque[Item]())

    def reader(own: collections.deque[Item]) -> Iterator[Item]:
        while True:
            for item in itertools.islice(source, 0 if own else 1):
                for queue in queues:
                    queue.append(item)
            if not own:
                return
            yield own.popleft()

    return reader(queues[0]), reader(queues[1])


def padded(x: np.ndarray, sides: Iterable[int], value: int | None = None) -> np.ndarray:
    """Grown to these sides, below and to the right, with a value or else by mirroring."""
    amounts = [(0, wanted - side) for wanted, side in zip(sides, x.shape, strict=False)] + [(0, 0)] * (
        x.ndim - 2
    )
    if not np.any(amounts):
        return x
    return np.pad(x, amounts, "symmetric") if value is None else np.pad(x, amounts, constant_values=value)


def around(shape: Sequence[int], sides: ArrayLike, centre: ArrayLike | None = None) -> tuple[slice, ...]:
    """A part of an image with at most these sides, as near as fits around `centre` or the middle."""
    middle = np.array(shape[:2]) // 2 if centre is None else np.array(centre)
    corner = np.clip(middle - np.array(sides) // 2, 0, np.maximum(np.subtract(shape[:2], sides), 0))
    return tuple(map(slice, corner.tolist(), np.minimum(corner + sides, shape[:2]).tolist()))


def _starts(length: int, side: int) -> list[int]:
    """Evenly spread, with the last tile ending at the edge."""
    stride = side - min(int(_OVERLAP * side), _MOST_OVERLAP)
    spare = max(length - side, 0)
    return np.linspace(0, spare, -(-spare // stride) + 1).round().astype(int).tolist()


def _blend(results: Iterator[np.ndarray], shape: tuple[int, ...], sides: Sequence[int]) -> Iterator[Band]:
    (tops, lefts), (height, width) = map(_starts, shape, sides), map(min, shape, sides)
    rows, columns = map(_weights, (tops, lefts), (height, width))
    carried: np.ndarray | None = None  # what the tiles so far add to the rows that later ones reach too
    for top, end, row_weights in zip(tops, [*tops[1:], shape[0]], rows, strict=True):
        band = None
        for left, column_weights in zip(lefts, columns, strict=True):
            tile = next(results)[:height, :width]
            band = np.zeros((height, shape[1], tile.shape[-1]), np.float32) if band is None else band
            band[:, left : left + width] += tile * np.outer(row_weights, column_weights)[..., None]
        assert band is not None
        if carried is not None:
            band[: len(carried)] += carried
        carried = band[end - top :]
        yield slice(top, end), band[: end - top]


def _weights(starts: list[int], side: int) -> list[np.ndarray]:
    """Each tile's, along one axis. At each pixel they add up to 1."""
    bump, total = np.hanning(side + 2)[1:-1], np.zeros(starts[-1] + side)
    for start in starts:
        total[start : start + side] += bump
    return [(bump / total[start : start + side]).astype(np.float32) for start in starts]
