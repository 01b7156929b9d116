"""TIFF files of any bit depth. Every page and every band is a channel."""

from typing import Any, BinaryIO

import numpy as np

from cnn_jax.data.decoding import alpha, limits, pillow, tiff_series
from cnn_jax.data.decoding.common import DecodedImage, DecodeOptions, apply_orientation, narrow_dtype
from cnn_jax.data.decoding.tiff_series import Stack

_ASSOCIATED_ALPHA = (1,)  # values of the ExtraSamples tag
_UNASSOCIATED_ALPHA = (2,)


def decode(stream: BinaryIO, options: DecodeOptions) -> DecodedImage:
    with tiff_series.open_tiff(stream) as file:
        stacks = tiff_series.find_stacks(file)
        parts = [
            DecodedImage(_render_pages(stream, stack))
            if _needs_rendering(stack, len(stacks) == 1)
            else _decode_samples(stack, options)
            for stack in stacks
        ]
    if len(parts) == 1:
        return parts[0]._replace(pixels=narrow_dtype(parts[0].pixels))
    pixels = np.concatenate([part.pixels for part in parts], -1)
    alpha_is_channel = parts[0].alpha_is_channel
    del parts
    return DecodedImage(narrow_dtype(pixels), alpha_is_channel)


def read_upright_samples(stack: Stack) -> np.ndarray:
    return apply_orientation(stack.read_samples(), stack.page.tags.valueof("Orientation", 1))


def _needs_rendering(stack: Stack, is_only_stack: bool) -> bool:
    """Return whether the stored samples are not intensities, so that Pillow must convert them."""
    page = stack.page
    photometric = page.photometric.name
    if photometric not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB"):  # such as CMYK or YCbCr
        return True
    if page.bitspersample > 8 or (photometric in ("MINISBLACK", "RGB") and page.bitspersample == 8):
        return False
    if is_only_stack and stack.channel_count == page.samplesperpixel:
        return True
    # In a stack, MinIsWhite and a lookup table are display settings. An indexed color palette is not.
    return photometric == "PALETTE" and not page.parent.is_imagej and not _is_lookup_table(page.colormap)


def _is_lookup_table(colormap: np.ndarray) -> bool:
    """Return whether a TIFF colormap is a smooth function of the index, with a color for most indices."""
    steps = np.abs(np.diff(colormap.astype(np.int32))).max(0)
    return bool((steps > 0).mean() > 0.5 and steps.mean() < 0.03 * colormap.max())


def _render_pages(stream: BinaryIO, stack: Stack) -> np.ndarray:
    pages: list[Any] = list(stack.series.pages)
    limits.check_size(stack.size[0] * stack.size[1], 3 * len(pages), 1)
    with pillow.open_image(stream) as image:
        frames = []
        for page in pages:
            image.seek(page.index)
            frames.append(pillow.decode_frame(image))
    return np.concatenate(frames, -1) if len(frames) > 1 else frames[0]


def _decode_samples(stack: Stack, options: DecodeOptions) -> DecodedImage:
    pixels = read_upright_samples(stack)
    extra_samples = tuple(stack.page.extrasamples)
    sample_count = stack.page.samplesperpixel
    if extra_samples not in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA):
        return DecodedImage(pixels)

    # GDAL and tifffile tag any fourth band as alpha, so the values decide. A band of data is never blended.
    pages = np.split(pixels, pixels.shape[-1] // sample_count, -1)
    is_transparency = alpha.is_opaque if stack.series.kind == "shaped" else alpha.is_transparency
    if options.alpha_as_channel or not all(map(is_transparency, pages)):
        return DecodedImage(pixels, True)
    pages = [alpha.composite_on_white(page, extra_samples == _ASSOCIATED_ALPHA) for page in pages]
    return DecodedImage(np.concatenate(pages, -1) if len(pages) > 1 else pages[0], False)
