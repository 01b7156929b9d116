"""Single images as they are explained: resized for the network, or for a segmentation at their own size."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data import tiles
from cnn_jax.data.inputs import ImagesLike, Inputs
from cnn_jax.errors import UserError, raise_for_unreadable_files
from cnn_jax.interpret.net import Net, Trained
from cnn_jax.specs import DataSpec, format_shape

Centre = tuple[int, int] | None
MOST_SIDE = 512  # of the part of a segmented image that is explained


class Images:
    def __init__(self, given: ImagesLike, spec: DataSpec, centre: Centre = None) -> None:
        self._inputs, self._spec, self._centre = Inputs(given, spec.input), spec, centre
        if centre is not None and spec.task != "segmentation":
            raise UserError("A centre is only for a segmentation. This model sees the image resized.")

    @classmethod
    def of(cls, given: ImagesLike, spec: DataSpec, centre: Centre) -> "Images":
        return given if isinstance(given, cls) else cls(given, spec, centre)

    def __len__(self) -> int:
        return len(self._inputs)

    def batch_size(self, net: Net, asked: int | None) -> int:
        size = net.batch_size(asked, len(self))
        return 1 if self._spec.task == "segmentation" else size

    def batches(self, size: int) -> Iterator[tuple[list[str], np.ndarray]]:
        """Names, and pixels."""
        return iter([self._first]) if len(self) == 1 else self._read(size)

    def only(self) -> np.ndarray:
        if len(self) > 1:
            raise UserError(f"This takes one image, and was given {len(self):,}.")
        return self._first[1][0]

    @functools.cached_property
    def _first(self) -> tuple[list[str], np.ndarray]:
        return next(self._read(1))

    def _read(self, size: int) -> Iterator[tuple[list[str], np.ndarray]]:
        if self._spec.task != "segmentation":
            for names, pixels, failures in self._inputs.batches(size):
                raise_for_unreadable_files({names[i]: reason for i, reason in failures.items()})
                yield names, pixels
            return
        for name, image in self._inputs.wholes():
            if isinstance(image, str):
                raise_for_unreadable_files({name: image})
            else:
                yield [name], self._part(name, image)[None]

    def _part(self, name: str, image: np.ndarray) -> np.ndarray:
        sides, least = image.shape[:2], self._spec.input.shape[:2]
        centre = np.array((0, 0) if self._centre is None else self._centre)
        if centre.shape != (2,) or not ((centre >= 0) & (centre < sides)).all():
            raise UserError(
                f"The centre must be a row and a column of {name}, which is {format_shape(sides)}."
            )
        rows, columns = tiles.around(sides, np.maximum(least, MOST_SIDE).tolist(), self._centre)
        if (part := image[rows, columns]).shape != image.shape:
            log_info(
                f"Of {name}, rows {rows.start} to {rows.stop - 1} and columns {columns.start} to "
                f"{columns.stop - 1} are explained. Another centre moves that part."
            )
        return (
            part
            if min(part.shape[:2]) >= min(32, *least)
            else tiles.padded(part, np.maximum(part.shape[:2], least))
        )


def feature_maps(
    model: Trained, image: ImagesLike, layers: str | Sequence[str] | None = None, *, centre: Centre = None
) -> dict[str, np.ndarray]:
    """One image's activations, with channels last: of the stages, or of any taps and layers by name."""
    net = Net.of(model)
    names, keys = net.named(layers, net.maps or net.stages)
    x = net.normalize(Images.of(image, net.spec, centre).only()[None])
    return {name: np.asarray(y)[0] for name, y in zip(names, net.read(x, keys), strict=True)}
