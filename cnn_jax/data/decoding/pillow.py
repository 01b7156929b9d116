"""The formats that Pillow decodes."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from cnn_jax.data import chunks
from cnn_jax.data.decoding import alpha, limits
from cnn_jax.data.decoding.common import DecodedImage, DecodeOptions, apply_orientation, narrow_dtype

# Listed explicitly, because some of Pillow's other formats pass the file to an external program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF")
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # the further frames of a JPEG file are previews
_GRAYSCALE_MODES = ("1", "L", "LA")
_HIGH_BIT_DEPTH_MODES = ("F", "I")  # prefixes
# These decoders keep several RGBA copies of the image, so each pixel counts as this many bytes.
_BYTES_PER_PIXEL = {"WEBP": 8, "AVIF": 8}

# Pillow warns from half of the size that it rejects.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextlib.contextmanager
def open_image(stream: BinaryIO) -> Iterator[Image.Image]:
    stream.seek(0)
    with Image.open(stream, formats=_FORMATS) as image:
        limits.check_size(image.width * image.height, 1, _BYTES_PER_PIXEL.get(image.format or "", 1))
        yield image


def count_frames(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if image.format in _ANIMATION_FORMATS else 1


def decode(image: Image.Image, options: DecodeOptions) -> DecodedImage:
    """Decode the current frame of `image`, or all frames as channels, according to `options`."""
    frame_count = count_frames(image)
    stack_frames = options.frames_as_channels
    if stack_frames is None:
        value_count = 3 * frame_count * image.width * image.height
        stack_frames = frame_count <= limits.MAX_CHANNELS and value_count <= limits.MAX_BYTES
    if stack_frames and frame_count > 1:
        return DecodedImage(_stack_frames(image, frame_count), None, frame_count)
    if image.mode not in ("RGBA", "LA"):
        return DecodedImage(decode_frame(image), None, frame_count)

    keep_alpha = options.alpha_as_channel
    if keep_alpha is not False:
        pixels = read_samples(image)
        if keep_alpha or not alpha.is_picture_transparency(pixels):
            return DecodedImage(pixels, True, frame_count)
        del pixels
    return DecodedImage(decode_frame(image), False, frame_count)


def decode_frame(image: Image.Image) -> np.ndarray:
    """Return the current frame as a viewer displays it, with 1 or 3 channels and transparency on white."""
    if image.mode.startswith(_HIGH_BIT_DEPTH_MODES):
        return narrow_dtype(read_samples(image))
    mode = "L" if image.mode in _GRAYSCALE_MODES else "RGB"

    def convert(region: Image.Image) -> Image.Image:
        if region.has_transparency_data:
            region = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region.convert("RGBA"))
        return region if region.mode == mode else region.convert(mode)

    return _convert_to_array(image, convert)


def read_samples(image: Image.Image) -> np.ndarray:
    """Return the current frame's channels in its own mode: a palette image gives its indices."""
    return _convert_to_array(image, lambda region: region)


def _convert_to_array(image: Image.Image, convert: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Return `convert(image)` as an upright array, without a full-size intermediate image."""
    image.load()  # Pillow's TIFF plugin applies the orientation here, and then removes the tag

    def convert_rows(rows: slice) -> np.ndarray:
        is_whole = rows == slice(0, image.height)
        region = image if is_whole else image.crop((0, rows.start, image.width, rows.stop))
        return np.atleast_3d(np.asarray(convert(region)))

    pixels = chunks.concatenate_rows(convert_rows, (image.height, image.width))
    return apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def _stack_frames(image: Image.Image, frame_count: int) -> np.ndarray:
    """Return all frames as channels. Gray frames give one channel each, even if they are stored as RGB."""
    bytes_per_pixel = 3 if image.mode not in _GRAYSCALE_MODES else 1
    limits.check_size(image.width * image.height, frame_count, bytes_per_pixel)
    initial_index = image.tell()
    frames = []
    for index in range(frame_count):
        image.seek(index)
        frames.append(decode_frame(image))
    image.seek(initial_index)
    if all((frame == frame[..., :1]).all() for frame in frames):
        frames = [frame[..., :1] for frame in frames]
    return np.concatenate(frames, -1)
