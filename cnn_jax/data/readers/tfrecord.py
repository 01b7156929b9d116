"""Random access to TFRecord files, which TFDS offers only in sequence and through TensorFlow.

A record is its length in 8 bytes, a 4-byte checksum, the data, and another checksum.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnn_jax.errors import UserError

_HEADER = struct.Struct("<Q4x")
_FOOTER_SIZE = 4


class TFRecords:
    """The records of several files, end to end. The method is named as in TFDS's own data sources."""

    def __init__(self, files: Sequence[tuple[str, int]]) -> None:
        """Index each (path, number of records) by hopping from header to header."""
        self._paths = [Path(name) for name, _ in files]
        self._places = np.concatenate([_index(Path(name), count, i) for i, (name, count) in enumerate(files)])

    def __getitems__(self, indices: Sequence[int]) -> list[bytes]:
        places, records = self._places[list(indices)], [b""] * len(indices)
        for number in np.unique(places[:, 0]):
            with self._paths[number].open("rb") as file:
                for i in np.flatnonzero(places[:, 0] == number):
                    file.seek(places[i, 1])
                    records[i] = file.read(places[i, 2])
        return records


def _index(path: Path, count: int, number: int) -> np.ndarray:
    """For each record: the file's `number`, and the offset and length of its data."""
    places, offset, size = np.empty((count, 3), np.int64), 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        for i in range(count):
            file.seek(offset)
            (length,) = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            if offset + _HEADER.size + length + _FOOTER_SIZE > size:
                raise UserError(f"{path} is cut short or damaged. Prepare the data set again.")
            places[i] = number, offset + _HEADER.size, length
            offset += _HEADER.size + length + _FOOTER_SIZE
    return places
