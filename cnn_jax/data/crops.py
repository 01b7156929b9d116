"""Images with masks, each at its own size: random crops to train on, and whole ones to measure."""

import functools
import math
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import platformdirs

from cnn_jax import hosts
from cnn_jax.console import bar
from cnn_jax.data import ahead, masks, preprocess, tiles
from cnn_jax.data.loader import Batch, Loader
from cnn_jax.errors import UserError, raise_for_unreadable_files
from cnn_jax.specs import format_shape

_ANCHORS = 64  # pixels of each class in each mask, around which crops are cut
_ANCHORED_SHARE = 1 / 3  # of the crops, so that a rare class is seen
_MOST_AHEAD = 4  # threads, each of which holds whole images


class Pair(NamedTuple):
    image: np.ndarray
    mask: np.ndarray  # class indices


class CropLoader(Loader):
    """An epoch has as many crops of each image as its labelled pixels would fill."""

    _pairs: tuple[Pair, ...] = ()

    @property
    def epoch_size(self) -> int:
        return int(crop_counts(self.source.targets, self.spec.input.shape).sum())

    def open(self, budget: float, check: bool) -> dict[str, str]:
        """Decode each image once. Those that do not fit in so many bytes are kept in a file."""
        failures = {}
        held = []
        filed = []
        folder = platformdirs.user_cache_path("cnn-jax", ensure_exists=True)  # /tmp may be in memory
        with bar("Reading images", len(self)) as progress, tempfile.TemporaryFile(dir=folder) as file:
            for index, pair in enumerate(self._read()):
                progress.update()
                if isinstance(pair, str):
                    failures[self.source.name(index)] = pair
                    continue
                if self.held_bytes + (size := pair.image.nbytes + pair.mask.nbytes) <= budget:
                    held.append(pair)
                    self.held_bytes += size
                else:
                    filed.append([_write(array, file) for array in pair])
                    budget = 0
            file.flush()
            mapped = np.memmap(file, mode="r") if filed else None
        held += [Pair(*(np.ndarray(*layout, mapped, start) for layout, start in pair)) for pair in filed]
        self._pairs = tuple(held)
        return failures

    def shuffled(self, batch_size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[Batch]:
        order = np.random.default_rng([seed, epoch]).permutation(self._crops())
        plan = np.resize(order, (self.steps_per_epoch(batch_size), batch_size))
        for step in range(skip, len(plan)):
            batch = self._cut(plan[step], np.random.default_rng([seed, epoch, step]), hosts.share(batch_size))
            yield hosts.place_share(batch, self._sharding)

    def sample(self, seed: int, most: int = 8, varied: bool = False) -> Batch:
        rng = np.random.default_rng(seed)
        return self._cut(rng.permutation(self._crops())[:most], rng)

    def whole(self) -> Iterator[Pair]:
        """Every image once, in order."""
        for index, pair in enumerate(self._pairs or self._read()):
            if isinstance(pair, str):
                raise_for_unreadable_files({self.source.name(index): pair})
            else:
                yield pair

    @functools.cached_property
    def _anchors(self) -> list[list[np.ndarray]]:
        return [_select_anchors(pair.mask) for pair in self._pairs]

    def _crops(self) -> np.ndarray:
        """The image of each of an epoch's crops."""
        return np.repeat(np.arange(len(self)), crop_counts(self.source.targets, self.spec.input.shape))

    def _cut(self, indices: np.ndarray, rng: np.random.Generator, rows: slice = slice(None)) -> Batch:
        """All the crops are drawn, so that they do not depend on the hosts, and those in `rows` are cut."""
        sides, windows = np.array(self.spec.input.shape[:2]), []
        for index in indices:
            shape, anchors = self._pairs[index].mask.shape, self._anchors[index]
            centre = rng.integers(shape)
            if rng.random() < _ANCHORED_SHARE:
                centre = rng.choice(anchors[rng.integers(len(anchors))]) + rng.integers(
                    -sides // 4, sides // 4 + 1
                )
            windows.append((self._pairs[index], tiles.around(shape, sides, centre)))
        inputs = np.stack([tiles.padded(pair.image[window], sides) for pair, window in windows[rows]])
        targets = np.stack(
            [tiles.padded(pair.mask[window], sides, masks.IGNORED) for pair, window in windows[rows]]
        )
        return Batch(inputs, targets, rng.integers(2, size=len(indices))[rows])  # type: ignore[arg-type]

    def _read(self) -> Iterator[Pair | str]:
        """Each pair, or why it cannot be used."""

        def read(index: int) -> Pair | str:
            try:
                image = preprocess.prepare(
                    self.source.read(np.array([index]))[0], self.spec.input, whole=True
                )
                mask = masks.load_for_model(self.source.mask(index), self.spec)
            except UserError as error:
                return str(error)
            if image.shape[:2] != mask.shape:
                return f"it is {format_shape(image.shape[:2])}, but its mask is {format_shape(mask.shape)}"
            return Pair(image, mask)

        return ahead.results(read, range(len(self)), min(self._threads, _MOST_AHEAD))


def crop_counts(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From each mask's pixels of each class."""
    labelled = pixels.sum(1)
    return np.maximum(np.round(labelled / math.prod(shape[:2])), labelled > 0).astype(int)


def _select_anchors(mask: np.ndarray) -> list[np.ndarray]:
    """Return the rows and columns of a few pixels of each class, evenly spaced in raster order."""
    anchors = []
    for class_index in range(mask.max() + 1):
        is_member = mask == class_index
        row_ends = np.count_nonzero(is_member, 1).cumsum()
        if pixel_count := row_ends[-1]:
            ranks = np.linspace(0, pixel_count - 1, min(pixel_count, _ANCHORS)).astype(int)
            rows = np.searchsorted(row_ends, ranks, side="right")
            offsets_from_end = ranks - row_ends[rows]
            columns = [np.flatnonzero(is_member[r])[i] for r, i in zip(rows, offsets_from_end, strict=True)]
            anchors.append(np.stack([rows, columns], 1).astype(np.int32))
    return anchors


def _write(array: np.ndarray, file: IO[bytes]) -> tuple[tuple[tuple[int, ...], np.dtype], int]:
    start = file.seek(-file.tell() % 8, 1)
    file.write(np.ascontiguousarray(array).data)
    return (array.shape, array.dtype), start
