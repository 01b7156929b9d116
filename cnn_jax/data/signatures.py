"""Image signatures: random projections of contrast-normalised thumbnails.

A projection preserves the distances between thumbnails, so a signature survives recompression, resizing and a
change of bit depth. It has too few values to reconstruct the thumbnail.
"""

import functools

import numpy as np
import xxhash
from jaxtyping import Float

# Manifests store signatures, so a change to these four values needs a new checkpoint format.
SIGNATURE_SIZE = 64
SIGNATURE_NORM = 256.0  # before rounding to int8
THUMBNAIL_SIZE = 16
CHROMA_SIZE = 4
MIN_IMAGE_SIZE = 12  # smaller images, and signals, are compared only exactly
MAX_BLOCK_VALUES = 1 << 22  # converted to float32 at a time


def has_signature(image: np.ndarray) -> bool:
    return image.ndim == 3 and min(image.shape[:2]) >= MIN_IMAGE_SIZE


def compute_signatures(images: Float[np.ndarray, "n height width channels"]) -> np.ndarray:
    """Return the signatures of a batch. A constant image has the zero signature."""
    count, height, width, channel_count = images.shape
    row_weights, column_weights = _create_resize_matrix(height), _create_resize_matrix(width)
    block_height = max(MAX_BLOCK_VALUES // (count * width * channel_count), 1)
    reduced = np.zeros((count, THUMBNAIL_SIZE, width * channel_count), np.float32)
    for top in range(0, height, block_height):
        block = images[:, top : top + block_height].astype(np.float32)
        reduced += row_weights[:, top : top + block_height] @ block.reshape(count, -1, width * channel_count)
    planes = np.moveaxis(reduced.reshape(count, THUMBNAIL_SIZE, width, channel_count), -1, 1)
    thumbnails = (planes.reshape(-1, width) @ column_weights.T).reshape(count, channel_count, -1)

    luma = thumbnails.mean(1)
    centred = luma - luma.mean(1, keepdims=True)
    luma_projection, chroma_projection = _create_projections()
    projected = centred @ luma_projection
    if channel_count > 1:
        # JPEG subsamples colour, so it counts at a lower resolution.
        cell_size = THUMBNAIL_SIZE // CHROMA_SIZE
        chroma = (thumbnails - luma[:, None])[:, np.arange(3) % channel_count]
        cells = chroma.reshape(count, 3, CHROMA_SIZE, cell_size, CHROMA_SIZE, cell_size).mean((3, 5))
        projected += cell_size * cells.reshape(count, -1) @ chroma_projection

    norms = np.linalg.norm(projected, axis=1, keepdims=True)
    has_contrast = centred.std(1, keepdims=True) > 1e-4 * np.abs(luma).max(1, keepdims=True)
    normalised = np.divide(projected, norms, out=np.zeros_like(projected), where=has_contrast)
    return np.nan_to_num(SIGNATURE_NORM * normalised).round().clip(-127, 127).astype(np.int8)


@functools.lru_cache(maxsize=256)
def _create_resize_matrix(length: int) -> Float[np.ndarray, "thumbnail length"]:
    """The weights of an antialiased bilinear resize from `length` to THUMBNAIL_SIZE."""
    scale = length / THUMBNAIL_SIZE
    distances = np.arange(length) + 0.5 - scale * (np.arange(THUMBNAIL_SIZE)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(distances) / max(scale, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@functools.cache
def _create_projections() -> tuple[np.ndarray, np.ndarray]:
    """Random signs from a hash function, since NumPy does not guarantee its streams across versions."""
    row_count = THUMBNAIL_SIZE**2 + 3 * CHROMA_SIZE**2
    hashes = b"".join(xxhash.xxh3_64_digest(str(row).encode()) for row in range(row_count))
    bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(row_count, SIGNATURE_SIZE)
    signs = 2 * bits.astype(np.float32) - 1
    return signs[: THUMBNAIL_SIZE**2], signs[THUMBNAIL_SIZE**2 :]
