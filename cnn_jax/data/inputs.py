"""The inputs of prediction, in any of their forms, as one stream of batches."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnn_jax.data import ahead, images, preprocess, sampling
from cnn_jax.data.array_inputs import ArrayExamples, ArrayFileExamples
from cnn_jax.data.readers import array_files, tables
from cnn_jax.data.source import Raw
from cnn_jax.errors import UserError, missing
from cnn_jax.specs import InputSpec

# A file, a directory, a Pillow image, an array of one example or of many, or a list of any of these.
ImagesLike = Any
Example = tuple[str, Raw]  # with its name, if it comes from a file
_Part = Path | list[Raw] | ArrayExamples | ArrayFileExamples  # a Path is an image file or a directory


class Inputs:
    """Inputs that are read on demand, so that memory does not grow with a directory or an array file."""

    def __init__(self, given: ImagesLike, spec: InputSpec) -> None:
        self._model_spec = spec
        self._adapted_spec: InputSpec | None = None
        is_single = isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable)
        items = [given] if is_single or _is_numeric_array(given) else given
        self._parts = [_open_part(item, spec) for item in items]
        self._part_lengths = [_count_examples(part) for _, part in self._parts]
        if not len(self):
            raise UserError("No images given.")

    def __len__(self) -> int:
        return sum(self._part_lengths)

    @property
    def spec(self) -> InputSpec:
        """The model's spec, adapted once to the bit depth and unit of all these inputs."""
        if self._adapted_spec is None:
            self._adapted_spec = preprocess.adapt_to_examples(self._model_spec, self._iterate_sample())
        return self._adapted_spec

    def batches(self, size: int) -> Iterator[tuple[list[str], np.ndarray, dict[int, str]]]:
        """Yield each batch's names (paths, or else indices), its prepared examples and its failures."""
        spec = self.spec

        def prepare_batch(chunk: list[tuple[int, Example]]) -> tuple[list[str], np.ndarray, dict[int, str]]:
            names = [name or f"#{index}" for index, (name, _) in chunk]
            return names, *preprocess.prepare_all([example for _, (_, example) in chunk], spec)

        numbered = enumerate(self.examples())
        chunks = iter(lambda: list(itertools.islice(numbered, size)), [])
        if len(self) <= size:
            return map(prepare_batch, chunks)
        return ahead.results(prepare_batch, chunks, ahead.threads_for(spec))

    def wholes(self) -> Iterator[tuple[str, np.ndarray | str]]:
        """Yield each example's name, and either the example at its own size or an error message."""
        spec = self.spec
        for index, (name, example) in enumerate(self.examples()):
            try:
                yield name or f"#{index}", preprocess.prepare(example, spec, whole=True)
            except UserError as error:
                yield name or f"#{index}", str(error)

    def examples(self) -> Iterator[Example]:
        """Yield each example's name, and the example before decoding."""
        for name, part in self._parts:
            if isinstance(part, Path):
                yield from (
                    (file, Path(file)) for file in (_iterate_images(part) if part.is_dir() else [name])
                )
            else:
                yield from ((name and f"{name}#{index}", example) for index, example in enumerate(part))

    def _iterate_sample(self) -> Iterator[Raw]:
        """Yield the examples at seeded random indices, without reading the others."""
        indices = np.sort(sampling.draw_indices(len(self), preprocess.ADAPTATION_SAMPLE_SIZE))
        starts = np.cumsum([0, *self._part_lengths])
        part_indices = np.searchsorted(starts, indices, side="right") - 1
        for part_index in np.unique(part_indices):
            part = self._parts[part_index][1]
            selected = (indices[part_indices == part_index] - starts[part_index]).tolist()
            if isinstance(part, ArrayExamples | ArrayFileExamples):
                yield from part.select(selected)
            elif isinstance(part, list):
                yield from part
            elif part.is_dir():
                index_set = set(selected)
                yield from (
                    Path(file) for index, file in enumerate(_iterate_images(part)) if index in index_set
                )
            else:
                yield part


def holds_images(location: str | Path) -> bool:
    path = Path(location).expanduser()
    if path.is_dir():
        return any(_iterate_images(path))
    return path.is_file() and (images.is_image(path.name) or path.suffix.casefold() in array_files.SUFFIXES)


def _is_numeric_array(item: Any) -> bool:
    if not hasattr(item, "__array__"):
        return False
    dtype = getattr(item, "dtype", None)  # an HDF5 dataset is not read for this
    return (dtype if isinstance(dtype, np.dtype) else np.asarray(item).dtype).kind not in "UO"


def _open_part(item: Any, spec: InputSpec) -> tuple[str, _Part]:
    """Return the path of one item of the inputs, if it has one, and its examples."""
    if isinstance(item, Image.Image):
        options = sampling.get_decode_options(spec)
        return "", [sampling.decode_example(item, options).pixels]
    if isinstance(item, bytes):
        return "", [item]
    if not isinstance(item, str | os.PathLike):
        return "", ArrayExamples(item, spec)
    path = Path(item).expanduser()
    if not path.exists():
        raise missing("image or folder", path)
    if path.is_dir() and not any(_iterate_images(path)):
        raise UserError(f"Found no images in {path}. These endings are read: {' '.join(images.SUFFIXES)}.")
    if path.is_file() and path.suffix.casefold() in tables.RECOGNIZED_SUFFIXES:
        raise UserError(
            f"{path} is a table, but predict takes images, directories or array files. "
            f"eval takes a table: cnn-jax eval --data={path}"
        )
    if path.suffix.casefold() in array_files.SUFFIXES:
        return str(path), ArrayFileExamples(path, spec)
    return str(path), path


def _count_examples(part: _Part) -> int:
    if not isinstance(part, Path):
        return len(part)
    return sum(1 for _ in _iterate_images(part)) if part.is_dir() else 1


def _iterate_images(directory: Path) -> Iterator[str]:
    files = images.files_under(directory)
    return (file.removeprefix(f".{os.sep}") for file in files if images.is_image(file))
