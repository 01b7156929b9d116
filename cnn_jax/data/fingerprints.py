"""Content identifiers of examples, which do not depend on their names, order or container."""

import contextlib
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
import xxhash
from jaxtyping import Int8, UInt32, UInt64

from cnn_jax import hosts
from cnn_jax.console import bar
from cnn_jax.data import ahead
from cnn_jax.data.decoded_cache import DecodedImageCache
from cnn_jax.data.signatures import MAX_BLOCK_VALUES, SIGNATURE_SIZE, compute_signatures, has_signature
from cnn_jax.data.source import Raw, Source, digest
from cnn_jax.errors import UserError
from cnn_jax.files import replacing
from cnn_jax.layers.cpu.machine import THREADS

CHUNK_SIZE = 256
MIN_THREADED_VALUES = 64 * 64  # below this, decoding is Python overhead and threads only contend for the GIL
MIN_CACHED_COUNT = 1000
LOSSY_ENCODING = 1
BLANK_ENCODING = 2  # of an example that has one value throughout, or that cannot be decoded
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif")
JPEG_MAGIC = b"\xff\xd8"


class Fingerprints(NamedTuple):
    """A row for each example. Zeros stand for a value that is unknown or does not apply."""

    checksums: UInt64[np.ndarray, " n"]  # of the stored bytes, and in segmentation also of the mask's
    pixel_hashes: UInt64[np.ndarray, " n"]  # of the decoded values
    signatures: Int8[np.ndarray, "n signature"]
    encodings: UInt32[np.ndarray, " n"]  # a hash of the shape and dtype, or one of the *_ENCODING values

    @classmethod
    def from_checksums(cls, checksums: np.ndarray) -> "Fingerprints":
        count = len(checksums)
        signatures = np.zeros((count, SIGNATURE_SIZE), np.int8)
        return cls(checksums, np.zeros(count, np.uint64), signatures, np.zeros(count, np.uint32))

    @classmethod
    def concatenate(cls, parts: Sequence["Fingerprints"]) -> "Fingerprints":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Fingerprints":
        return Fingerprints(*(column[rows] for column in self))


def compute_checksums(source: Source) -> np.ndarray:
    """Return each example's checksum. Each host reads its shard, and nothing is decoded."""

    def read_chunk(indices: np.ndarray) -> np.ndarray:
        checksums = source.digests(indices)
        if source.task == "segmentation":
            checksums ^= np.array([digest(source.mask(index)) for index in indices], np.uint64) >> 1
        return checksums

    def read_shard() -> np.ndarray:
        parts = [np.zeros(0, np.uint64)]
        with bar("Checking the data", len(rows)) as progress:
            for checksums in ahead.results(read_chunk, _split_into_chunks(rows), 1):
                parts.append(checksums)
                progress.update(len(checksums))
        return np.concatenate(parts)

    rows = np.arange(len(source))[hosts.share(len(source))]
    return np.concatenate(hosts.from_all(read_shard))


def compute_fingerprints(
    source: Source, known: Fingerprints | None = None, cache: DecodedImageCache | None = None
) -> Fingerprints:
    """Return each example's fingerprint. Examples whose checksums are in `known` are not decoded."""
    fingerprints = Fingerprints.from_checksums(compute_checksums(source))
    is_new = np.ones(len(source), bool)
    if known is not None:
        known = known.take(np.flatnonzero(known.pixel_hashes))
        is_new = ~np.isin(fingerprints.checksums, known.checksums)
        order = np.argsort(known.checksums)
        matches = order[np.searchsorted(known.checksums, fingerprints.checksums[~is_new], sorter=order)]
        for column, known_column in zip(fingerprints, known, strict=True):
            column[~is_new] = known_column[matches]
    rows = np.flatnonzero(is_new)
    if len(rows):
        columns = _load_or_decode(source, rows, fingerprints.checksums[rows], cache or DecodedImageCache())
        for name, column in columns.items():
            getattr(fingerprints, name)[rows] = column
    return fingerprints


def _load_or_decode(
    source: Source, rows: np.ndarray, checksums: np.ndarray, cache: DecodedImageCache
) -> dict[str, np.ndarray]:
    """Large sets of encoded images are cached by their checksums, so that a second run decodes nothing."""
    first_example = source.read(rows[:1])[0]
    if isinstance(first_example, np.ndarray) or len(rows) < MIN_CACHED_COUNT:
        return _decode_on_all_hosts(source, rows, cache)
    name = xxhash.xxh3_128_hexdigest(checksums.tobytes())
    path = platformdirs.user_cache_path("cnn-jax") / "fingerprints" / f"{name}.npz"

    def load_cached() -> dict[str, np.ndarray]:
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as arrays:
            return dict(arrays)
        return {}

    if cached := hosts.from_leader(load_cached):
        return cached
    arrays = _decode_on_all_hosts(source, rows, cache)
    if hosts.leads():
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        with contextlib.suppress(OSError, UserError), replacing(path) as temporary_path:
            temporary_path.write_bytes(buffer.getvalue())
    return arrays


def _decode_on_all_hosts(source: Source, rows: np.ndarray, cache: DecodedImageCache) -> dict[str, np.ndarray]:
    shard_rows = rows[hosts.share(len(rows))]

    def decode_shard() -> dict[str, np.ndarray]:
        first_image = _decode_example(source.read(rows[:1])[0], DecodedImageCache())
        is_large = first_image is not None and np.prod(first_image.shape[:-1]) >= MIN_THREADED_VALUES
        chunk_size = CHUNK_SIZE if first_image is None else max(MAX_BLOCK_VALUES // first_image.size, 1)
        # Each thread holds a decoded image, so images beyond the block size are decoded one at a time.
        thread_count = THREADS if is_large and chunk_size > 1 else 1
        chunks = _split_into_chunks(shard_rows, chunk_size)
        parts = [Fingerprints.from_checksums(np.zeros(0, np.uint64))]
        with bar("Finding duplicates", len(shard_rows)) as progress:
            for part in ahead.results(
                lambda chunk: _decode_chunk(source.read(chunk), cache), chunks, thread_count
            ):
                parts.append(part)
                progress.update(len(part.checksums))
        return Fingerprints.concatenate(parts)._asdict()

    shards = hosts.from_all(decode_shard)
    return {key: np.concatenate([shard[key] for shard in shards]) for key in Fingerprints._fields[1:]}


def _decode_chunk(examples: Sequence[Raw] | np.ndarray, cache: DecodedImageCache) -> Fingerprints:
    fingerprints = Fingerprints.from_checksums(np.zeros(len(examples), np.uint64))
    if isinstance(examples, np.ndarray):  # one shape, so the signatures are one matrix product
        fingerprints.pixel_hashes[:] = [_hash_pixels(image) for image in examples]
        values = examples.reshape(len(examples), -1)
        is_blank = values.min(1) == values.max(1)
        fingerprints.encodings[:] = np.where(
            is_blank, BLANK_ENCODING, _hash_encoding(examples[0], examples[0])
        )
        if has_signature(examples[0]):
            fingerprints.signatures[:] = compute_signatures(examples)
        return fingerprints
    batches: dict[tuple[int, ...], dict[int, np.ndarray]] = {}  # by shape, the images by their rows

    def flush_batches() -> None:
        for images in batches.values():
            arrays = list(images.values())
            batch = np.stack(arrays) if len(arrays) > 1 else arrays[0][None]
            fingerprints.signatures[list(images)] = compute_signatures(batch)
        batches.clear()

    held_values = 0
    for row, example in enumerate(examples):
        image = _decode_example(example, cache)
        if image is None:
            fingerprints.encodings[row] = BLANK_ENCODING
            continue
        fingerprints.pixel_hashes[row] = _hash_pixels(image)
        is_blank = image.item(0) == image.item(-1) and image.min() == image.max()
        fingerprints.encodings[row] = BLANK_ENCODING if is_blank else _hash_encoding(example, image)
        if has_signature(image):
            batches.setdefault(image.shape, {})[row] = image
            held_values += image.size
        if held_values > MAX_BLOCK_VALUES:
            flush_batches()
            held_values = 0
    flush_batches()
    return fingerprints


def _decode_example(example: Raw, cache: DecodedImageCache) -> np.ndarray | None:
    try:
        return cache.decode(example)
    except UserError:  # the loader reports all unreadable files together
        return None


def _hash_encoding(example: Raw, image: np.ndarray) -> int:
    is_lossy_file = isinstance(example, Path) and example.suffix.casefold() in LOSSY_SUFFIXES
    if is_lossy_file or (isinstance(example, bytes) and example.startswith(JPEG_MAGIC)):
        return LOSSY_ENCODING
    return xxhash.xxh32_intdigest(f"{image.shape[:-1]} {image.dtype.str}".encode())


def _hash_pixels(image: np.ndarray) -> int:
    """A grey image has the same hash with one channel and with three."""
    if (
        image.shape[-1] == 3
        and image.item(0) == image.item(1)
        and all(np.array_equal(image[..., 0], image[..., c]) for c in (1, 2))
    ):
        image = image[..., :1]
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(image).data, seed=len(image))


def _split_into_chunks(rows: np.ndarray, chunk_size: int = CHUNK_SIZE) -> list[np.ndarray]:
    return [rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size)]
