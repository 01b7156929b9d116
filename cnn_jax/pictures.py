"""Any example as a picture, and a picture as part of a page."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

SIDE = 256
_SIGNAL = 512, 256

# Okabe and Ito's colours, which most colour-blind people can tell apart, and then others.
_FIRST = "e69f00 56b4e9 009e73 f0e442 0072b2 d55e00 cc79a7"
COLOURS = np.concatenate(
    [
        np.frombuffer(bytes.fromhex(_FIRST), np.uint8).reshape(-1, 3),
        np.random.default_rng(0).integers(40, 256, (256, 3), np.uint8),
    ]
)
_HEAT = (30, 30, 200, 240, 255), (120, 120, 0, 50, 220), (255, 255, 40, 0, 0)  # red, green and blue


def visible(x: np.ndarray) -> Image.Image:
    """8-bit pictures as they are. Other values are stretched to the range, and signals are drawn."""
    if x.ndim == 2:
        return _drawn(x)
    step = max(max(x.shape[:2]) // (4 * SIDE), 1)
    x = x[::step, ::step, :3]
    if x.dtype != np.uint8:
        low, high = np.percentile(x, (0.5, 99.5))
        x = (np.clip((x - low) / (high - low or 1), 0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(
        x.repeat(3, -1) if x.shape[-1] == 1 else np.pad(x, ((0, 0), (0, 0), (0, 3 - x.shape[-1])))
    )


def overlaid(image: Image.Image, indices: np.ndarray, colours: np.ndarray = COLOURS) -> Image.Image:
    """Each pixel tinted by its class. Those with a negative index are left as they are."""
    tint = Image.fromarray(colours[indices]).resize(image.size, Image.Resampling.NEAREST)
    strength = Image.fromarray((indices >= 0).astype(np.uint8) * 125).resize(
        image.size, Image.Resampling.NEAREST
    )
    return Image.composite(tint, image, strength)


def heated(x: np.ndarray, values: np.ndarray) -> Image.Image:
    """An example in grey under a coarse map, which is red to yellow if positive, and blue if negative."""
    image = visible(x).convert("L").convert("RGB")
    cells = Image.fromarray(np.atleast_2d(values / (np.abs(values).max() or 1)).astype(np.float32))
    heat = np.asarray(cells.resize(image.size, Image.Resampling.BILINEAR))
    colours = np.stack([np.interp(heat, (-1, 0, 0.01, 0.5, 1), ramp) for ramp in _HEAT], -1)
    share = 0.7 * np.abs(heat[..., None]) ** 0.7
    return Image.fromarray((share * colours + (1 - share) * np.asarray(image)).round().astype(np.uint8))


def address(image: Image.Image, side: int = SIDE) -> str:
    """A data: address. A small picture keeps its exact pixels."""
    image = image.copy()
    image.thumbnail((side, side))
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(file := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _drawn(signal: np.ndarray) -> Image.Image:
    image, values = Image.new("RGB", _SIGNAL, "white"), signal[:, :7].astype(float)
    heights = (_SIGNAL[1] - 8) * (values.max() - values) / (np.ptp(values) or 1) + 4
    across = np.linspace(4, _SIGNAL[0] - 4, len(values))
    for channel, colour in zip(heights.T, np.roll(COLOURS[:7], 3, 0), strict=False):
        ImageDraw.Draw(image).line(np.stack([across, channel], 1).ravel().tolist(), tuple(colour.tolist()), 4)
    return image
