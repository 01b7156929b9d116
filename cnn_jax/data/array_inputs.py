"""Arrays as inputs of prediction. One in an HDF5 or .npy file is read a chunk at a time."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnn_jax.data.readers import array_axes, array_files, array_names
from cnn_jax.errors import UserError, listing
from cnn_jax.specs import InputSpec

_CHUNK_BYTES = 1 << 24


class ArrayExamples:
    """The examples in an array of one or of many, each with its channels last."""

    def __init__(self, array: Any, spec: InputSpec) -> None:
        is_hdf5_dataset = hasattr(array, "read_direct")
        self._array = array if is_hdf5_dataset else np.asarray(array)
        self._spec = spec
        if _is_single_example(self._array.shape, spec):
            self._array = np.asarray(self._array)[None]
        # Checks the dtype and the axes without reading any data.
        self._move_channels_last(np.broadcast_to(np.zeros((), self._array.dtype), self._array.shape))

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[np.ndarray]:
        for rows in self.split_chunks():
            yield from self.read(rows)

    def select(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        return (self.read(slice(index, index + 1))[0] for index in indices)

    def split_chunks(self) -> list[slice]:
        example_bytes = math.prod(self._array.shape[1:]) * self._array.dtype.itemsize
        chunk_size = max(1, _CHUNK_BYTES // example_bytes)
        return [slice(start, start + chunk_size) for start in range(0, len(self), chunk_size)]

    def read(self, rows: slice) -> np.ndarray:
        return self._move_channels_last(self._array[rows])

    def _move_channels_last(self, batch: np.ndarray) -> np.ndarray:
        if batch.dtype.kind in "biuf" and batch.size:
            channel_count = self._spec.shape[-1]
            if batch.shape[1:] == self._spec.shape:
                return batch
            if batch.ndim == len(self._spec.shape) + 1 and channel_count in (batch.shape[1], batch.shape[-1]):
                return batch if batch.shape[-1] == channel_count else np.moveaxis(batch, 1, -1)
        return array_axes.channels_last(batch, "The input")


class ArrayFileExamples:
    """The examples in an .npy, .npz or HDF5 file, which is open only while they are read."""

    def __init__(self, path: Path, spec: InputSpec) -> None:
        self._path = path
        self._spec = spec
        with array_files.open_lazily(path) as named_arrays:
            self._key = _select_input_key(named_arrays, path)
            examples = ArrayExamples(named_arrays[self._key], spec)
            self._length = len(examples)
            self._chunks = examples.split_chunks()
        # A member of a zip archive has no random access, so it stays in memory.
        self._in_memory = examples if path.suffix.casefold() == ".npz" else None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[np.ndarray]:
        for rows in self._chunks:
            # Reopened for each chunk, because the pages of a memory map stay resident until it is closed.
            with self._open() as examples:
                chunk = np.array(examples.read(rows))
            yield from chunk

    def select(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        for index in indices:
            with self._open() as examples:
                example = np.array(examples.read(slice(index, index + 1))[0])
            yield example

    @contextlib.contextmanager
    def _open(self) -> Iterator[ArrayExamples]:
        if self._in_memory is not None:
            yield self._in_memory
            return
        with array_files.open_lazily(self._path) as named_arrays:
            try:
                yield ArrayExamples(named_arrays[self._key], self._spec)
            except OSError as error:
                raise UserError(f"Cannot read {self._key} in {self._path}: {error}") from error


def _select_input_key(named_arrays: Mapping[str, Any], path: Path) -> str:
    keys = [key for key in named_arrays if (array_names.parse_key(key) or ("", ""))[1] == "inputs"]
    if not keys:
        candidates = [key for key in named_arrays if array_names.is_used_key(key)] or list(named_arrays)
        keys = [key for key in candidates if len(candidates) == 1 or len(named_arrays[key].shape) > 1]
    if len(keys) != 1:
        raise UserError(
            f"{path} holds {listing(named_arrays)}. Save the images to use as a file of their own."
        )
    return keys[0]


def _is_single_example(shape: tuple[int, ...], spec: InputSpec) -> bool:
    rank = len(spec.shape)
    channel_count = spec.shape[-1]
    if rank == 3 and len(shape) == 2 and shape[1] == math.prod(spec.shape) != spec.shape[1]:
        raise UserError(f"The rows look like flattened images. Reshape them to {(shape[0], *spec.shape)}.")
    if len(shape) != rank:
        return len(shape) < rank
    # Either one example with a channel axis, or many without.
    if shape[1:] == spec.shape[:-1]:
        return shape[0] == channel_count > 1
    return shape[-1] in (1, 3, 4, channel_count) or shape[0] == channel_count
