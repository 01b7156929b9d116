"""Kernels' machine code on disk, beside JAX's compilation cache and under the same switch."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
import platformdirs

from cnn_jax.files import replacing

_MOST_FILES, _MOST_BYTES = 5000, 1 << 30  # in each folder


def folder(kind: str) -> Path:
    return Path(platformdirs.user_cache_dir("cnn-jax"), kind)


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """A damaged file fails zlib's checksum and is built again."""
    if not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return build()
    file = folder("kernels") / name
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(file.read_bytes())
    code = build()
    with contextlib.suppress(OSError), replacing(file) as draft:  # the folder may be read-only
        draft.write_bytes(zlib.compress(code))
    return code


def trim(kind: str) -> None:
    """Drop the older half of a folder that has outgrown its limits.

    JAX's own limit is no use: it reads the whole folder at every compilation, under a lock.
    """
    with contextlib.suppress(OSError), os.scandir(folder(kind)) as entries:  # another process may be at it
        files = sorted(entries, key=lambda entry: entry.stat().st_mtime)
        if len(files) > _MOST_FILES or sum(entry.stat().st_size for entry in files) > _MOST_BYTES:
            for old in files[: (len(files) + 1) // 2]:
                Path(old).unlink()
