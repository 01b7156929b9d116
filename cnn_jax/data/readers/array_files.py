"""Named arrays in an .npz or HDF5 file, or in a directory of such files and of .npy files."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnn_jax.data.readers import array_names, array_splits, arrays, folders
from cnn_jax.data.source import Source, role_in
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".hdf")


def matches(path: Path) -> bool:
    return bool(folders.files_of(path, SUFFIXES))


def read(path: Path, settings: DataSettings) -> dict[str, Source]:
    named: dict[str, np.ndarray] = {}
    skipped_keys = []
    for file in folders.files_of(path, SUFFIXES):
        split_name = role_in(file.stem) if path.is_dir() else None
        file_arrays, file_skipped_keys = _load_arrays(file, settings)
        skipped_keys += file_skipped_keys
        for key, array in file_arrays.items():
            is_used = array_names.is_used_key(key, settings.group_column)
            is_per_split = is_used and key not in array_names.CLASS_NAME_KEYS
            if split_name and is_per_split and not role_in(key):
                key = f"{split_name}_{key}"
            if named.setdefault(key, array) is not array and is_per_split:
                raise UserError(
                    f"Several files in {path} hold {key}. Give one file, or name them train and test."
                )
    return arrays.from_named(named, str(path), settings, skipped_keys)


def _load_arrays(file: Path, settings: DataSettings) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the arrays by name, and the skipped names: if some are known, the rest, even pickles, are."""
    with open_lazily(file) as named, _report_read_errors(file):
        keys = [key for key in named if array_names.is_used_key(key, settings.group_column)] or list(named)
        keys += array_splits.find_split_keys((key for key in named if key not in keys), settings.split_column)
        return {key: _to_array(named[key]) for key in keys}, [key for key in named if key not in keys]


@contextlib.contextmanager
def open_lazily(path: Path) -> Iterator[Mapping[str, Any]]:
    """Yield the arrays of a file by name, without reading them. Each has `shape`, `dtype` and slicing.

    An .npy file is memory-mapped and named by its stem. HDF5 datasets are named as in train/images. A member
    of an .npz file is read whole each time that it is looked up, since a zip archive has no random access.
    """
    with contextlib.ExitStack() as stack:
        with _report_read_errors(path):
            named = _open_arrays(path, stack)
        yield named


def _open_arrays(path: Path, stack: contextlib.ExitStack) -> Mapping[str, Any]:
    if path.suffix.casefold() == ".npy":
        return {path.stem: np.load(path, mmap_mode="r")}
    if path.suffix.casefold() == ".npz":
        if not zipfile.is_zipfile(path):
            raise UserError(f"{path} is not an .npz file, or is cut short. Save it again with numpy.savez.")
        return _NpzArrays(path, stack.enter_context(np.load(path)))

    import h5py

    file = stack.enter_context(h5py.File(path, "r"))
    keys: list[str] = []
    file.visit(keys.append)
    return {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}


class _NpzArrays(Mapping[str, np.ndarray]):
    """The members of an .npz file. Looking up a damaged or pickled one raises UserError."""

    def __init__(self, path: Path, archive: Mapping[str, np.ndarray]) -> None:
        self._path = path
        self._archive = archive

    def __getitem__(self, key: str) -> np.ndarray:
        with _report_read_errors(self._path):
            return self._archive[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._archive)

    def __len__(self) -> int:
        return len(self._archive)


def _to_array(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array

    import h5py

    return np.asarray(array.asstr()[()], str) if h5py.check_string_dtype(array.dtype) else np.asarray(array)


@contextlib.contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path} ({error}). It must be complete and contain plain arrays of numbers or text, "
            "since loading Python objects can run code."
        ) from error
