"""Scalars in TensorBoard's event format: protocol buffers, framed as TFRecords.

The libraries that write it import PyTorch or TensorFlow wherever those are installed, which takes longer than
a short run.
"""

import os
import struct
import time
from pathlib import Path

import google_crc32c


class EventFile:
    """A new file in `folder`. TensorBoard drops what earlier ones hold for the steps after `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        self._file = (folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}").open("ab", buffering=0)
        self._event(0, _nested(3, b"brain.Event:2"))  # file_version
        self._event(step + 1, _nested(7, b"\x08\x01"))  # session_log, with the status START

    def write(self, step: int, scalars: dict[str, float]) -> None:
        values = (_nested(1, tag.encode()) + b"\x15" + struct.pack("<f", x) for tag, x in scalars.items())
        self._event(step, _nested(5, b"".join(_nested(1, value) for value in values)))  # summary

    def close(self) -> None:
        self._file.close()

    def _event(self, step: int, content: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content
        self._file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))


def _nested(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checked(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
