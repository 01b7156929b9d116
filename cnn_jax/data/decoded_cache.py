"""Images that were decoded for their fingerprints, held until the loader takes them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnn_jax.data import sampling
from cnn_jax.data.decoding.common import DecodeOptions
from cnn_jax.data.source import Raw, digest

MAX_BYTES = 384_000_000


class DecodedImageCache:
    """Holds the first images that fit in `capacity` bytes, so that a run decodes them once and not twice."""

    def __init__(self, capacity: float = 0) -> None:
        self._remaining_bytes = min(capacity, MAX_BYTES)
        self._images: dict[str | int, np.ndarray] = {}

    def decode(self, example: Raw) -> np.ndarray:
        """Decode `example` as its own content suggests."""
        decoded = sampling.decode_example(example, DecodeOptions())
        # With alpha or several frames, the model's spec may select another decoding.
        is_unambiguous = decoded.alpha_is_channel is None and decoded.frame_count == 1
        fits = decoded.pixels.nbytes <= self._remaining_bytes
        if is_unambiguous and fits and not isinstance(example, np.ndarray):
            self._images[_get_key(example)] = decoded.pixels
            self._remaining_bytes -= decoded.pixels.nbytes
        return decoded.pixels

    def take(self, examples: Sequence[Raw] | np.ndarray) -> Sequence[Raw] | np.ndarray:
        """Return `examples` with the cached ones replaced by their pixels, which leave the cache."""
        if not self._images or isinstance(examples, np.ndarray):
            return examples
        return [x if isinstance(x, np.ndarray) else self._images.pop(_get_key(x), x) for x in examples]

    def clear(self) -> None:
        self._images.clear()


def _get_key(example: Path | bytes) -> str | int:
    return str(example) if isinstance(example, Path) else digest(example)
