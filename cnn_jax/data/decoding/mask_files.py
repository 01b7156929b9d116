"""Decoding a mask to its stored values, which may differ from the colors that a viewer displays."""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from cnn_jax.data import chunks, images
from cnn_jax.data.decoding import alpha, legacy_tiff, pillow, png, tiff, tiff_series
from cnn_jax.data.decoding.common import DecodeOptions, narrow_dtype
from cnn_jax.errors import UserError

COLOR_OFFSET = 1 << 24  # a color's value is this plus 0xRRGGBB. A gray's value is its level
MAX_VALUE = 65535
_MAX_DISCRETE_ALPHA_COUNT = 16  # more distinct alpha values are antialiasing
_JPEG_TOLERANCE = 48
_MAX_JPEG_OUTLIER_FRACTION = 0.02


class StoredMask(NamedTuple):
    values: np.ndarray  # (height, width): gray levels, colors, or indices into `palette`
    palette: np.ndarray | None = None  # the color of each index


def decode_array(values: np.ndarray) -> StoredMask:
    if values.dtype.kind == "f" and not chunks.map_rows(lambda rows: rows == rows.round(), values).all():
        raise UserError("it holds fractions or NaN, but each class needs an integer")
    if values.dtype.kind in "bf":
        values = values.astype(np.int32)
    if values.dtype.itemsize > 2 and ((values > MAX_VALUE) & (values < COLOR_OFFSET)).any():
        raise UserError(f"it holds values above {MAX_VALUE}")
    return StoredMask(values)


def decode_file(file: Path | bytes, legacy: bool = False) -> StoredMask:
    """Decode a mask file. `legacy` gives displayed values, as for checkpoint formats 1 to 4."""
    has_jpeg_suffix = isinstance(file, Path) and file.suffix.casefold() in (".jpg", ".jpeg", ".jfif")
    with images.open_file(file) as (stream, header):
        if has_jpeg_suffix or images.is_jpeg(header):
            return StoredMask(_threshold_jpeg(images.decode(file)))
        pixels, palette = _read_displayed(stream, header) if legacy else _read_stored(stream, header)
    return StoredMask(decode_array(_pack_channels(pixels)).values, palette)


def _read_stored(stream: BinaryIO, header: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the channels without alpha, and the palette if there is one."""
    if png.is_16_bit_multichannel(header):
        pixels = png.read_samples(stream)
        return pixels if pixels.shape[-1] == 3 else _remove_alpha(pixels), None
    if tiff_series.is_tiff(header) and (stored := _read_tiff(stream)) is not None:
        return stored
    with pillow.open_image(stream) as image:
        if (frame_count := pillow.count_frames(image)) > 1:
            raise UserError(f"it has {frame_count} frames, but a mask needs one")
        if image.mode == "P":
            return pillow.read_samples(image), _read_palette(image)
        if image.mode in ("RGBA", "LA"):
            pixels = pillow.read_samples(image)
            image.close()  # frees Pillow's copy
            return _remove_alpha(pixels), None
        image.info.pop("transparency", None)  # a value that is displayed as transparent is still a value
        return pillow.decode_frame(image), None


def _read_tiff(stream: BinaryIO) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Return None for a color space that Pillow must convert."""
    with tiff_series.open_tiff(stream) as file:
        stacks = tiff_series.find_stacks(file)
        page = stacks[0].page
        if page.photometric.name not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB"):
            return None
        if len(stacks) > 1:
            raise UserError(f"it has {len(stacks)} pages or series, but a mask needs one")
        pixels = tiff.read_upright_samples(stacks[0])
        if page.photometric.name == "MINISBLACK" and 1 < page.bitspersample < 8:  # scaled, as in a PNG file
            pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
        has_alpha = tuple(page.extrasamples) in ((1,), (2,)) and pixels.shape[-1] == page.samplesperpixel
        if has_alpha and not _is_one_hot(pixels):
            return narrow_dtype(_remove_alpha(pixels)), None
        # ImageJ's palette is a lookup table for display, which says nothing about the classes.
        if page.photometric.name == "PALETTE" and not file.is_imagej:
            colors = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return pixels, _pack_channels(colors.astype(np.uint8)[None])[0]
        return narrow_dtype(pixels), None


def _read_displayed(stream: BinaryIO, header: bytes) -> tuple[np.ndarray, None]:
    if png.is_16_bit_multichannel(header):
        return png.decode(stream, DecodeOptions(alpha_as_channel=False)).pixels, None
    if tiff_series.is_tiff(header) and (pixels := legacy_tiff.decode(stream)) is not None:
        return pixels, None
    with pillow.open_image(stream) as image:
        return pillow.read_samples(image) if image.mode == "P" else pillow.decode_frame(image), None


def _read_palette(image: Image.Image) -> np.ndarray:
    """Return the value that each index would have in an RGBA copy of `image`."""
    entries = image.crop((0, 0, 256, 1))  # has the palette and the transparency of `image`
    entries.paste(Image.frombytes("P", (256, 1), bytes(range(256))))
    colors = np.array(entries.convert("RGBA"))[0]
    used_indices = np.flatnonzero(image.histogram())
    palette = np.zeros(256, np.int32)
    palette[used_indices] = _pack_channels(_remove_alpha(colors[None, used_indices]))[0]
    return palette


def _is_one_hot(pixels: np.ndarray) -> bool:
    """Return whether these are channels of classes, which a TIFF writer tagged as color and alpha."""
    has_color = pixels[..., :-1].any(-1)
    return bool(has_color.any() and pixels[..., -1].any() and not pixels[..., -1][has_color].any())


def _remove_alpha(pixels: np.ndarray) -> np.ndarray:
    """Return the color channels, with transparent pixels as 0. A black object on them becomes white."""
    colors = pixels[..., :-1]
    opacity = pixels[..., -1:]
    has_one_color = not any(np.ptp(plane) for plane in np.moveaxis(colors, -1, 0))
    if opacity.min() == opacity.max() and (opacity.max() > 0 or not has_one_color):
        return colors
    opaque_value = alpha.get_opaque_value(pixels.dtype)
    is_antialiased = len(np.unique(chunks.subsample(opacity, 1 << 20))) > _MAX_DISCRETE_ALPHA_COUNT
    visible = opacity > (opacity.max() / 2 if is_antialiased else 0)
    if has_one_color and not is_antialiased and (not colors.any() or colors.min() == opaque_value):
        return opacity  # the values are in the alpha channel
    result = colors * visible
    has_white = result.min(-1).max() == opaque_value
    if not visible.all() and not has_white:
        np.copyto(result, opaque_value, where=visible & ~colors.any(-1, keepdims=True))
    return result


def _pack_channels(pixels: np.ndarray) -> np.ndarray:
    """Return one value for each pixel of (height, width, channels): its gray level, or its color."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    if chunks.map_rows(lambda rows: (rows == rows[..., :1]).all(-1), pixels).all():
        return pixels[..., 0]
    if pixels.shape[-1] != 3 or pixels.dtype != np.uint8:
        raise UserError(f"it has {pixels.shape[-1]} channels, but a mask needs one value or color per pixel")

    def pack_rows(rows: np.ndarray) -> np.ndarray:
        colors = COLOR_OFFSET + rows @ np.array([1 << 16, 1 << 8, 1], np.int32)
        return np.where((rows == rows[..., :1]).all(-1), rows[..., 0], colors)

    return chunks.map_rows(pack_rows, pixels)


def _threshold_jpeg(pixels: np.ndarray) -> np.ndarray:
    """Return 0 and 255 for a black and white image. JPEG compression makes other values unrecoverable."""
    mask = chunks.map_rows(lambda rows: (rows.mean(-1, dtype=np.float32) > 127) * np.uint8(255), pixels)

    def find_outliers(rows: slice) -> np.ndarray:
        return np.abs(pixels[rows] - mask[rows, :, None].astype(np.int16)).max(-1) > _JPEG_TOLERANCE

    outlier_fraction = chunks.concatenate_rows(find_outliers, pixels.shape).mean()
    if outlier_fraction > _MAX_JPEG_OUTLIER_FRACTION or 0 < pixels.max() < 128:
        raise UserError("it is a JPEG, which blurs values other than black and white: save it as PNG")
    return mask
