"""One file for each kind of source. A reader returns the splits that it finds, by name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnn_jax import remote
from cnn_jax.data.readers import array_files, arrays, builtin, idx, tables, tfds
from cnn_jax.data.readers.layouts import detection, unsupported
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError, missing
from cnn_jax.settings import DataSettings

# A source's name or path, named arrays as an .npz file holds them, or a pair of inputs and labels.
DataLike = str | Path | Mapping[str, Any] | tuple[Any, Any]

IN_MEMORY = "arrays:"  # what a config records as the source when arrays were passed in


def read(source: DataLike, settings: DataSettings | None = None) -> dict[str, Source]:
    settings = settings or DataSettings()
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], tuple):
        source = {"x": source[0], "y": source[1]}
    if isinstance(source, Mapping):
        return arrays.from_named(source, "The data", settings)
    if not isinstance(source, str | os.PathLike):
        raise UserError(
            f"Cannot read this {type(source).__name__} as data. Give a path, a pair (x, y), or named arrays, "
            'as in {"x_train": x, "y_train": y, "x_test": x2, "y_test": y2}.'
        )
    name = str(source)
    if not name:
        raise UserError("No data given. Add --data=FOLDER, FILE.csv, FILE.npz, tfds:NAME or mnist_sample.")
    if name == IN_MEMORY:
        raise UserError(
            "This run was trained on arrays in memory. Give the data again, with --data or data=."
        )
    if name in builtin.SOURCES:
        return arrays.from_named(builtin.SOURCES[name](), name, settings)
    if name.startswith(tfds.PREFIX):
        return tfds.read_named(name.removeprefix(tfds.PREFIX), settings)

    path = remote.copied(name) if remote.is_remote(name) else Path(name).expanduser()
    if not path.exists():
        raise missing("data", path, [*builtin.SOURCES, "tfds:mnist", "tfds:fashion_mnist", "tfds:cifar10"])
    return _read_path(path, settings)


def canonical(source: DataLike) -> str:
    """The name under which a config records a source, which holds from any directory."""
    if not isinstance(source, str | os.PathLike):
        return IN_MEMORY
    name = str(source)
    if name in ("", IN_MEMORY, *builtin.SOURCES) or name.startswith(tfds.PREFIX) or remote.is_remote(name):
        return name
    return str(Path(name).expanduser().resolve())


def _read_path(path: Path, settings: DataSettings) -> dict[str, Source]:
    for reader in (tfds, idx) if path.is_dir() else (tables, array_files):
        if reader.matches(path):
            return reader.read(path, settings)
    if path.is_dir():
        return detection.read_directory(path, settings)
    unsupported.check_annotation_files([str(path)])
    unsupported.check_file_formats([str(path)])
    raise UserError(
        f"Cannot read {path} as data. Give a directory, a CSV, TSV or .xlsx table, or an .npz or HDF5 file."
    )
