"""A run's config as config.json records it, and the command that repeats the run."""

import dataclasses
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnn_jax.api import stored
from cnn_jax.config import AUTO
from cnn_jax.data import readers
from cnn_jax.settings import Settings
from cnn_jax.specs import Architecture
from cnn_jax.training.workdir import Workdir
from cnn_jax.transfer import backbone


def create_config_record(
    settings: Settings, architecture: Architecture, source: readers.DataLike
) -> dict[str, Any]:
    """Return every key, with every option of the model and with absolute paths."""
    data = dataclasses.replace(settings.data, source=readers.canonical(source))
    if data.tfds_dir and "://" not in data.tfds_dir:
        data = dataclasses.replace(data, tfds_dir=str(Path(data.tfds_dir).expanduser().resolve()))
    name = architecture.name
    options = {key: value for key, value in architecture.options.items() if key != "num_classes"}
    if "taps" in architecture.head and settings.model["name"] == "unet":  # its encoder is transfer.source
        name = "unet"
        options = {key: architecture.head[key] for key in backbone.DECODER_OPTIONS}
    transfer = dataclasses.replace(settings.transfer, source=stored.canonical(settings.transfer.source))
    return dataclasses.asdict(
        dataclasses.replace(settings, data=data, transfer=transfer, model={"name": name, **options})
    )


def format_command(
    config: Any,
    overrides: Mapping[str, Any],
    record: dict[str, Any],
    workdir: Workdir,
    architecture: Architecture,
) -> str:
    """Return the command that repeats the run in a new workdir, or "" if it needs objects from Python."""
    is_named = isinstance(config, str | os.PathLike)
    needs_module = architecture.custom and not (is_named and Path(config).is_file())
    if record["data"]["source"] == readers.IN_MEMORY or needs_module:
        return ""
    flags = [f"--config={workdir.config.resolve()}"]
    if is_named:
        name = Path(config).expanduser().resolve() if Path(config).suffix else config
        flags = [] if config == AUTO else [f"--config={name}"]
        flags.append(f"--data={record['data']['source']}")
        flags += [f"--config.{key}={value}" for key, value in overrides.items()]
    return shlex.join(["cnn-jax", "train", *flags, f"--workdir={workdir.address}-again"])
