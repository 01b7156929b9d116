"""Reading safetensors files, which hold arrays and text and no code."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from cnn_jax.errors import UserError

SUFFIX = ".safetensors"


def tensors(path: Path) -> dict[str, np.ndarray]:
    with _opened(path) as file:
        return {key: file.get_tensor(key) for key in file.offset_keys()}


def header(path: Path) -> tuple[dict[str, list[int]], dict[str, str]]:
    """The tensors' shapes, and the file's metadata."""
    with _opened(path) as file:
        return {key: file.get_slice(key).get_shape() for key in file.offset_keys()}, file.metadata() or {}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Get it again.") from error
