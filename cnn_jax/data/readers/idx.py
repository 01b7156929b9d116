"""A folder of IDX files, the format of MNIST and its relatives."""

import gzip
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from cnn_jax.data.images import is_hidden
from cnn_jax.data.readers import arrays
from cnn_jax.data.source import Source, split_role
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings

_NAME = re.compile(
    r"(?P<set>.*?)(?P<split>train|t10k|test)[-_.](?P<kind>images|labels)[-_.]idx\d.*", re.IGNORECASE
)
_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def matches(path: Path) -> bool:
    return path.is_dir() and bool(_files(path))


def read(path: Path, settings: DataSettings) -> dict[str, Source]:
    files = _files(path)
    if len(sets := {name for name, _, _ in files}) > 1:
        raise UserError(f"{path} holds IDX files of several sets, {sorted(sets)}. Give each its own folder.")
    (name,) = sets
    for split in sorted({split for _, split, _ in files}):
        if absent := [kind for kind in ("images", "labels") if (name, split, kind) not in files]:
            raise UserError(f"{path} has no IDX file of {absent[0]} for its {split} split.")
    named = {f"{split}_{kind}": _array(files[name, split, kind]) for _, split, kind in sorted(files)}
    return arrays.from_named(named, str(path), settings)


def _files(folder: Path) -> dict[tuple[str, str, str], Path]:
    """By set, split and kind. Where a file is there both packed and unpacked, either serves."""
    return {
        (match["set"], split_role(match["split"]) or "", match["kind"].casefold()): file
        for file in sorted(folder.iterdir())
        if (match := _NAME.fullmatch(file.name)) and not is_hidden(file.name) and file.is_file()
    }


def _array(path: Path) -> np.ndarray:
    try:
        content = path.read_bytes()
        if path.suffix.casefold() == ".gz":
            content = gzip.decompress(content)
        _, kind, rank = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        return np.frombuffer(content, _TYPES[kind], offset=4 + 4 * rank).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, KeyError, ValueError) as error:
        raise UserError(f"{path} is cut short or is not an IDX file. Copy or download it again.") from error
