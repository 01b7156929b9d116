"""16-bit PNG files with several channels, which Pillow would truncate to 8 bits."""

import struct
from typing import BinaryIO

import numpy as np

from cnn_jax.data.decoding import alpha, limits
from cnn_jax.data.decoding.common import DecodedImage, DecodeOptions, report_codec_errors

_HEADER = struct.Struct(">16sIIBB")  # up to IHDR's width, height, bit depth and color type
HEADER_SIZE = _HEADER.size
_RGB_COLOR_TYPE = 2


def get_bit_depth(header: bytes) -> int:
    """Return the bit depth from a file's first `HEADER_SIZE` bytes, or 0 if it is not a PNG file."""
    return _HEADER.unpack(header)[3] if header.startswith(b"\x89PNG") else 0


def is_16_bit_multichannel(header: bytes) -> bool:
    return get_bit_depth(header) == 16 and _HEADER.unpack(header)[4] != 0


def read_samples(stream: BinaryIO) -> np.ndarray:
    """Return the stored channels, including any alpha."""
    import imagecodecs

    _, width, height, _, color_type = _HEADER.unpack(stream.read(HEADER_SIZE))
    limits.check_size(width * height, 3 if color_type == _RGB_COLOR_TYPE else 4, 2)
    stream.seek(0)
    with report_codec_errors():
        return imagecodecs.png_decode(stream.read())


def decode(stream: BinaryIO, options: DecodeOptions) -> DecodedImage:
    pixels = read_samples(stream)
    if pixels.shape[-1] == 3:
        return DecodedImage(pixels)
    keep_alpha = options.alpha_as_channel
    if keep_alpha is None:
        keep_alpha = not alpha.is_picture_transparency(pixels)
    return DecodedImage(pixels if keep_alpha else alpha.composite_on_white(pixels), keep_alpha)
