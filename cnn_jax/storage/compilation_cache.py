"""Keeping JAX's persistent compilation cache usable through a full disk."""

import contextlib
import os
import warnings
import zlib
from pathlib import Path

_BLOCK_BYTES = 512  # every file system's block size is a multiple of this


def tolerate_full_disk(directory: Path) -> None:
    """Silence JAX's warning for each entry that it cannot write or read, and delete truncated entries.

    A missing entry only costs a compilation. JAX does not write entries atomically and never rewrites one,
    so an entry that a full disk truncated would otherwise be compiled again in every later process.
    """
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # another process may have deleted it
                # A full disk ends a file at a block boundary, so few files have to be read.
                if entry.is_file() and entry.stat().st_size % _BLOCK_BYTES == 0:
                    _remove_if_truncated(Path(entry.path))


def _remove_if_truncated(path: Path) -> None:
    """JAX compresses with Zstandard where that is installed. Such an entry is deleted unchecked."""
    try:
        zlib.decompress(path.read_bytes())
    except zlib.error:
        path.unlink()
