"""Atomic file writes, and the errors of a full disk."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from cnn_jax.errors import UserError

GENERATOR = "Drawn by cnn-jax"  # credits the software in the metadata of figures and pages
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: Path, suffix: str) -> None:
    if path.suffix.casefold() != suffix or path.is_dir():
        raise UserError(f"The output must be a {suffix} file, not {path}.")


@contextlib.contextmanager
def attribute_write_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Set `path` as the filename of a full-disk error, if it names no file or `temporary_path`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file atomically replaces `path` if the block raises nothing."""
    if path.parent.is_file():
        raise NotADirectoryError(f"Cannot write {path}, since {path.parent} is a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with attribute_write_errors(path, temporary_path):
            yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
