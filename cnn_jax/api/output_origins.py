"""The `Origin` of each kind of output, by which the overwrite policy tells a repeat from another job."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from cnn_jax.api.model import Model
from cnn_jax.console import bar
from cnn_jax.data import images
from cnn_jax.interpret import Examples
from cnn_jax.storage.origins import (
    InputSet,
    ModelIdentity,
    Origin,
    compute_digest,
    compute_file_digest,
)


def identify_model(model: Model) -> ModelIdentity:
    return ModelIdentity(model.address, compute_digest(jax.tree.leaves(model.variables)))


def identify_files(command: str, model: Model, paths: Sequence[str | Path]) -> Origin:
    """Identify an output of `paths`, which are files or directories of images, by their content."""
    file_count = sum(1 for _ in _list_files(paths))
    with bar("Checking the inputs", file_count, iterable=_list_files(paths)) as files:
        inputs = InputSet.create(map(resolve_path, paths), compute_readable_digests(files))
    return Origin(command, identify_model(model), inputs)


def identify_values(command: str, model: Model, values: Iterable[Any]) -> Origin:
    """Identify an output of in-memory strings and arrays."""
    return Origin(command, identify_model(model), InputSet.create((), [compute_digest(values)]))


def identify_inspection(model: Model, data: Any, split: str) -> Origin:
    """Identify an inspection by its arguments. A stored data source counts by its name, and is not read."""
    if isinstance(data, str | os.PathLike):
        source = _resolve_source(data)
        inputs = InputSet.create([source], [compute_digest([source, split])])
        return Origin("inspect", identify_model(model), inputs)
    if isinstance(data, Examples):
        data = data.source.digests(data.rows)
    values = jax.tree.leaves(dict(data) if isinstance(data, Mapping) else data)
    return identify_values("inspect", model, [split, *values])


def identify_comparison(workdirs: Iterable[str]) -> Origin:
    """Identify a comparison by the locations of its runs."""
    addresses = [_resolve_source(workdir) for workdir in workdirs]
    inputs = InputSet.create(addresses, (compute_digest([address]) for address in addresses))
    return Origin("compare", inputs=inputs)


def compute_readable_digests(files: Iterable[str | Path]) -> Iterable[int]:
    """Yield the digest of each file that can be read. Prediction reports the others."""
    for file in files:
        try:
            yield compute_file_digest(file)
        except OSError:
            continue


def resolve_path(path: str | os.PathLike) -> str:
    return os.path.realpath(Path(path).expanduser())


def _resolve_source(source: str | os.PathLike) -> str:
    """Return the absolute path of a local source, or else its name, such as tfds:mnist or gs://runs/a."""
    return resolve_path(source) if Path(source).expanduser().exists() else str(source)


def _list_files(paths: Sequence[str | Path]) -> Iterable[str]:
    for path in paths:
        path = Path(path).expanduser()
        yield from filter(images.is_image, images.files_under(path)) if path.is_dir() else [str(path)]
