"""ImageNet's training crops (Szegedy et al. 2015), cut on the host from each image at its own size."""

import contextlib
import dataclasses
import io
import math
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs
from jax.sharding import NamedSharding
from PIL import ExifTags, Image

from cnn_jax.data import preprocess
from cnn_jax.data.loader import Batch, Decoder, Loader
from cnn_jax.data.source import Raw, Selection
from cnn_jax.errors import UserError, raise_for_unreadable_files
from cnn_jax.settings import DataSettings
from cnn_jax.specs import DataSpec, InputSpec

TEST_FRACTION = 0.875  # of each side, which evaluation keeps
_TRIES, _MOST_STRETCH = 10, 4 / 3
_DRAWS = 2 * _TRIES + 2
_local = threading.local()

Box = tuple[float, float, float, float]  # top, left, height and width, as shares of the image's sides


def for_evaluation(spec: InputSpec, task: str) -> InputSpec:
    if (
        task == "segmentation"
        or len(spec.shape) != 3
        or spec.dtype != "uint8"
        or spec.shape[-1] not in (1, 3)
    ):
        raise UserError("data.random_crop is for 8-bit pictures with classes or numbers. Use augment.crop.")
    return dataclasses.replace(spec, pad=False, keep_aspect=True, crop_fraction=TEST_FRACTION)


def box(sides: Sequence[int], least_area: float, draws: Sequence[float]) -> Box:
    """The first of ten tries at an area and an aspect that fits, or else the middle. As in torchvision."""
    aspect = sides[1] / sides[0]
    for share, stretch in zip(draws[:_TRIES], draws[_TRIES:], strict=False):
        area, wanted = least_area + (1 - least_area) * share, _MOST_STRETCH ** (2 * stretch - 1)
        height, width = math.sqrt(area * aspect / wanted), math.sqrt(area * wanted / aspect)
        if height <= 1 and width <= 1:
            return draws[-2] * (1 - height), draws[-1] * (1 - width), height, width
    height, width = min(aspect * _MOST_STRETCH, 1), min(_MOST_STRETCH / aspect, 1)
    return (1 - height) / 2, (1 - width) / 2, height, width


class RandomCropLoader(Loader):
    """It always streams. With a cache, each image is decoded once and kept in a file, at a reduced size."""

    def __init__(
        self, source: Selection, spec: DataSpec, sharding: NamedSharding, settings: DataSettings
    ) -> None:
        super().__init__(source, spec, sharding)
        self._least_area, self._side = settings.random_crop, settings.cache_side
        self._sides = np.zeros((len(source), 2), np.int32)  # of each image, once it is kept
        if self._side:
            folder = platformdirs.user_cache_path("cnn-jax", ensure_exists=True)  # /tmp may be in memory
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def open(self, budget: float, check: bool) -> dict[str, str]:
        return super().open(0, check)

    def sample(self, seed: int, most: int = 256, varied: bool = False) -> Batch:
        batch = super().sample(seed, most, varied)
        return batch._replace(inputs=self._changed(seed, 0, 0, most)(np.asarray(batch.turns), 0, 0))  # type: ignore[arg-type]

    def _changed(self, seed: int, epoch: int, skip: int, batch_size: int) -> Decoder:
        def decode(indices: np.ndarray, number: int, first: int) -> np.ndarray:
            rng = np.random.default_rng([seed, epoch, skip + number])
            rng.bit_generator.advance(first * _DRAWS)  # type: ignore[attr-defined]
            return self._cut(indices, rng.random((len(indices), _DRAWS)).tolist())

        return decode

    def _cut(self, indices: np.ndarray, draws: list[list[float]]) -> np.ndarray:
        spec = self.spec.input
        batch, new = np.empty((len(indices), *spec.shape), np.uint8), indices
        if self._side:
            new = indices[self._sides[indices, 0] == 0]
        stored = dict(zip(new.tolist(), self.source.read(new) if len(new) else (), strict=True))
        for crop, index, own in zip(batch, indices.tolist(), draws, strict=True):
            try:
                if self._side:
                    image = self._keep(index, stored[index]) if index in stored else self._kept(index)
                    part = box(self._sides[index].tolist(), self._least_area, own)
                else:
                    image, part = self._decoded(stored[index], own)
            except UserError as error:
                raise_for_unreadable_files({self.source.name(index): str(error)})
            crop[...] = _resized(_inside(image, part), spec.shape)
        return batch

    def _decoded(self, example: Raw, draws: list[float] | None) -> tuple[np.ndarray, Box]:
        """A plain JPEG goes straight to an array, at a fraction of its size if that is still enough."""
        import imagecodecs

        spec, whole = self.spec.input, (0.0, 0.0, 1.0, 1.0)
        with contextlib.suppress(OSError, ValueError, RuntimeError, Image.DecompressionBombError):
            data = example.read_bytes() if isinstance(example, Path) else example
            if isinstance(data, bytes) and spec.shape[-1] == 3:
                file = Image.open(io.BytesIO(data), formats=["JPEG"])
                if file.mode == "RGB" and file.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                    part = box(file.size[::-1], self._least_area, draws) if draws else whole
                    needed = math.ceil(spec.shape[1] / part[3]), math.ceil(spec.shape[0] / part[2])
                    if not draws or file.width < 2 * needed[0] or file.height < 2 * needed[1]:
                        return imagecodecs.jpeg8_decode(data), part
                    file.draft("RGB", needed)
                    return np.asarray(file), part
        # Any other kind of image, and one that failed, whose fault this names.
        image = preprocess.prepare(example, spec, whole=True)
        return image, box(image.shape, self._least_area, draws) if draws else whole

    def _keep(self, index: int, example: Raw) -> np.ndarray:
        image, _ = self._decoded(example, None)
        sides = image.shape[:2]
        image = _resized(image, (*(min(side, self._side) for side in sides), image.shape[2]))
        try:
            if os.pwrite(self._file.fileno(), image.tobytes(), self._offset(index)) < image.size:
                raise OSError(0, "No space left on device")
        except OSError as error:
            raise OSError(
                f"Cannot keep decoded images: {error.strerror}. Set XDG_CACHE_HOME to a larger disk."
            ) from error
        self._sides[index] = sides
        return image

    def _kept(self, index: int) -> np.ndarray:
        shape = *(min(side, self._side) for side in self._sides[index].tolist()), self.spec.input.shape[-1]
        return np.frombuffer(
            os.pread(self._file.fileno(), math.prod(shape), self._offset(index)), np.uint8
        ).reshape(shape)

    def _offset(self, index: int) -> int:
        return index * self._side**2 * self.spec.input.shape[-1]


def _inside(image: np.ndarray, part: Box) -> np.ndarray:
    rows, columns = image.shape[:2]
    top, left = min(round(part[0] * rows), rows - 1), min(round(part[1] * columns), columns - 1)
    return image[top : top + max(round(part[2] * rows), 1), left : left + max(round(part[3] * columns), 1)]


def _resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pillow's antialiased bilinear filter, in vector instructions."""
    import cykooz_resizer as fast

    if image.shape == shape:
        return image
    if not hasattr(_local, "resizer"):
        _local.resizer = fast.Resizer()
        _local.options = fast.ResizeOptions(fast.ResizeAlg.convolution(fast.FilterType.bilinear))
    kind = fast.PixelType.U8x3 if shape[2] == 3 else fast.PixelType.U8
    result = fast.ImageData(shape[1], shape[0], kind)
    _local.resizer.resize(
        fast.ImageData(image.shape[1], image.shape[0], kind, image.tobytes()), result, _local.options
    )
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(shape)
