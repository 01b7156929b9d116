"""Image files: finding them, and selecting the decoder for each."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from cnn_jax.data.decoding import legacy_tiff, limits, pillow, png, tiff, tiff_series
from cnn_jax.data.decoding.common import DecodedImage, DecodeOptions
from cnn_jax.errors import UserError

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".gif",
    ".pgm",
    ".ppm",
    ".avif",
)
_CLUTTER = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini")
_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".avif")
_PER_FILE_OPTIONS = DecodeOptions()


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in _CLUTTER


def is_image(name: str) -> bool:
    return name.casefold().endswith(SUFFIXES)


def files_under(folder: Path) -> Iterator[str]:
    """Every file at any depth that is not hidden, sorted. Links are followed, each folder once."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not is_hidden(name))
        if real not in seen:
            yield from (f"{parent}{os.sep}{name}" for name in sorted(names) if not is_hidden(name))
        seen.add(real)


def decode(file: Path | bytes, options: DecodeOptions = _PER_FILE_OPTIONS) -> np.ndarray:
    """Return an image file's pixels, upright and at full precision, as (height, width, channels)."""
    return decode_with_metadata(file, options).pixels


def decode_with_metadata(file: Path | bytes, options: DecodeOptions = _PER_FILE_OPTIONS) -> DecodedImage:
    with open_file(file) as (stream, header):
        if png.is_16_bit_multichannel(header):
            return png.decode(stream, options)
        if tiff_series.is_tiff(header):
            if not options.legacy:
                return tiff.decode(stream, options)
            if (pixels := legacy_tiff.decode(stream)) is not None:
                return DecodedImage(pixels)
        with pillow.open_image(stream) as image:
            return pillow.decode(image, options)


def is_known_8_bit(file: Path | bytes) -> bool:
    """Return whether the file's name or header shows that it decodes to uint8, without decoding it."""
    if isinstance(file, Path) and file.suffix.casefold() in _8_BIT_SUFFIXES:
        return True
    with contextlib.suppress(UserError), open_file(file) as (_, header):
        return is_jpeg(header) or 0 < png.get_bit_depth(header) <= 8
    return False


def is_jpeg(header: bytes) -> bool:
    return header.startswith(b"\xff\xd8")


@contextlib.contextmanager
def open_file(file: Path | bytes) -> Iterator[tuple[BinaryIO, bytes]]:
    """Yield a stream and its first bytes. An error in reading or decoding it becomes a UserError."""
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            header = stream.read(png.HEADER_SIZE).ljust(png.HEADER_SIZE)
            stream.seek(0)
            yield stream, header
    except UnidentifiedImageError as error:
        raise UserError("not an image") from error
    except Image.DecompressionBombError as error:
        raise limits.create_pixel_limit_error() from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(getattr(error, "strerror", None) or str(error)) from error
