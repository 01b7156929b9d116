"""Lists the entries of one directory."""

import os
from pathlib import Path

from cnn_jax.data import images


def files_of(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these endings that lie directly in a folder, or the file itself."""
    names = [entry.name for entry in os.scandir(path) if entry.is_file()] if path.is_dir() else []
    shown = [
        path / name for name in names if name.casefold().endswith(suffixes) and not images.is_hidden(name)
    ]
    return [path] if path.is_file() and path.suffix.casefold() in suffixes else sorted(shown)
