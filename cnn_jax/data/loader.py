"""Batches on the device. The order is the same whether a split is held there or streamed."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

from cnn_jax import hosts
from cnn_jax.console import bar
from cnn_jax.data import ahead, preprocess
from cnn_jax.data.decoded_cache import DecodedImageCache
from cnn_jax.data.source import Selection
from cnn_jax.errors import raise_for_unreadable_files
from cnn_jax.specs import DataSpec

_CHUNK = 256
_SAMPLE_VALUES = 4_000_000
_PART, _BATCHES_AHEAD = 32, 2

# From examples, their batch's number and their first row in it, to their pixels.
Decoder = Callable[[np.ndarray, int, int], np.ndarray]


class Batch(NamedTuple):
    inputs: Array  # in the spec's dtype, not yet normalised
    targets: Array  # classes, scaled numbers or masks
    turns: Array  # for each example, odd and even in alternate epochs


class Loader:
    """One split, as batches laid over devices by `sharding`. Until it is opened, it streams."""

    def __init__(self, source: Selection, spec: DataSpec, sharding: NamedSharding) -> None:
        self.source, self.spec, self._sharding = source, spec, sharding
        self.held_bytes = 0
        self.decoded_images = DecodedImageCache()  # which `open` need not decode again
        self._inputs: np.ndarray | None = None
        self._threads = ahead.threads_for(spec.input)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def epoch_size(self) -> int:
        return len(self)

    @property
    def targets(self) -> np.ndarray:
        """As the network is to give them."""
        if not self.spec.target_std:
            return self.source.targets
        return ((self.source.targets - self.spec.target_mean) / self.spec.target_std).astype(np.float32)

    def open(self, budget: float, check: bool) -> dict[str, str]:
        """Decode the split if it fits in so many bytes. With `check`, decode loose files anyway.

        Each host decodes its share. Returns the failures by name.
        """
        spec, loose = self.spec.input, check and self.source.unchecked
        held = (size := len(self) * math.prod(spec.shape) * np.dtype(spec.dtype).itemsize) <= budget
        if not (held or loose):
            return {}
        share = hosts.share(len(self))
        parts = hosts.from_all(lambda: self._read_share(np.arange(len(self))[share], held))
        if held:
            inputs = [part["inputs"] for part in parts]
            self._inputs, self.held_bytes = np.concatenate(inputs) if inputs[1:] else inputs[0], size
        return {name: reason for part in parts for name, reason in part["failures"].items()}

    def steps_per_epoch(self, batch_size: int) -> int:
        return math.ceil(self.epoch_size / batch_size)

    def shuffled(self, batch_size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[Batch]:
        """An epoch's batches after the first `skip`. The last is filled up from the epoch's start."""
        order = np.random.default_rng([seed, epoch]).permutation(len(self))
        plan = np.resize(order, (self.steps_per_epoch(batch_size), batch_size))[skip:]
        return self._batches(plan, (seed + epoch) % 2, self._changed(seed, epoch, skip, batch_size))

    def sample(self, seed: int, most: int = _CHUNK, varied: bool = False) -> Batch:
        """Some examples on the host, to initialise a layer from or to show. `varied` has each class first."""
        count = min(most, math.ceil(_SAMPLE_VALUES / math.prod(self.spec.input.shape)))
        order = np.random.default_rng(seed).permutation(len(self))
        if varied and self.spec.task == "classification":
            firsts = np.unique(self.targets[order], return_index=True)[1]
            order = np.concatenate([order[firsts], np.delete(order, firsts)])
        indices = order[:count]
        return Batch(self._decode(indices), self.targets[indices], indices)  # type: ignore[arg-type]

    def in_order(self, batch_size: int) -> Iterator[tuple[Array, int]]:
        """Every input once, in batches of one size, each with its number of rows that are not padding."""
        places = np.arange(math.ceil(len(self) / batch_size) * batch_size).reshape(-1, batch_size)
        for batch, rows in zip(self._batches(places % len(self)), places, strict=True):
            yield batch.inputs, min(batch_size, len(self) - rows[0])

    @functools.cached_property
    def _held(self) -> tuple[Array, Array] | None:
        inputs, self._inputs = self._inputs, None
        everywhere = NamedSharding(self._sharding.mesh, PartitionSpec())
        return None if inputs is None else hosts.place((inputs, self.targets), everywhere)

    def _read_share(self, rows: np.ndarray, held: bool) -> dict[str, Any]:
        spec, failures = self.spec.input, dict[str, str]()
        inputs = np.empty((len(rows) * held, *spec.shape), spec.dtype)

        def read(start: int) -> int:
            part = slice(start, start + _CHUNK)
            batch, failed = preprocess.prepare_all(
                self.decoded_images.take(self.source.read(rows[part])), spec
            )
            failures.update(self._named(failed, rows[part]))
            if held:
                inputs[part] = batch
            return len(batch)

        with bar("Reading images", len(rows)) as progress:
            for count in ahead.results(read, range(0, len(rows), _CHUNK), self._threads):
                progress.update(count)
        return {"inputs": inputs, "failures": failures}

    def _changed(self, seed: int, epoch: int, skip: int, batch_size: int) -> Decoder | None:
        """How an epoch's examples are decoded, if not as they are."""
        return None

    def _batches(self, plan: np.ndarray, turn: int = 0, decode: Decoder | None = None) -> Iterator[Batch]:
        if self._held is not None:
            for indices in plan.astype(np.int32):
                yield _gatherer(self._sharding)(self._held, indices, turn)
            return

        import grain

        # Threads decode small parts of this host's rows, and another puts the next batches on the devices.
        rows, targets = range(plan.shape[1])[hosts.share(plan.shape[1])], self.targets
        size = max(n for n in range(1, _PART + 1) if len(rows) % n == 0) if self._threads > 1 else len(rows)
        parts = len(rows) // size

        def read(number: int) -> tuple[np.ndarray, np.ndarray]:
            step, first = number // parts, rows[number % parts * size]
            indices = plan[step, first : first + size]
            return decode(indices, step, first) if decode else self._decode(indices), indices

        def placed(pieces: list[tuple[np.ndarray, np.ndarray]]) -> Batch:
            inputs, indices = map(np.concatenate, zip(*pieces, strict=True))
            return Batch(*hosts.place_share((inputs, targets[indices], indices + turn), self._sharding))

        options = grain.ReadOptions(self._threads, prefetch_buffer_size=2 * self._threads)
        decoded = grain.MapDataset.range(len(plan) * parts).map(read).to_iter_dataset(options)
        batches = grain.experimental.ThreadPrefetchIterDataset(
            decoded.batch(parts, batch_fn=list).map(placed), prefetch_buffer_size=_BATCHES_AHEAD
        )
        with contextlib.closing(iter(batches)) as iterator:
            yield from iterator

    def _decode(self, indices: np.ndarray) -> np.ndarray:
        inputs, failures = preprocess.prepare_all(self.source.read(indices), self.spec.input)
        raise_for_unreadable_files(self._named(failures, indices))
        return inputs

    def _named(self, failures: dict[int, str], indices: np.ndarray) -> dict[str, str]:
        return {self.source.name(indices[i]): reason for i, reason in failures.items()}


@functools.cache
def _gatherer(sharding: NamedSharding) -> Callable[..., Batch]:
    def gather(held: tuple[Array, Array], indices: Array, turn: Array) -> Batch:
        return Batch(held[0][indices], held[1][indices], indices + turn)

    return jax.jit(gather, out_shardings=sharding)
