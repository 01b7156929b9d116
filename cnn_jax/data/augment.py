"""Random changes to training batches, made on the device inside the train step.

Each example's draws depend only on its key, so the result is the same on any number of devices.
"""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Int, Key

from cnn_jax import layers
from cnn_jax.data import preprocess
from cnn_jax.errors import UserError
from cnn_jax.settings import AugmentSettings
from cnn_jax.specs import InputSpec, format_shape

Image = Float[Array, "h w c"]
Draw = Float[Array, "..."]  # uniform from 0 to 1


def check(settings: AugmentSettings, spec: InputSpec, task: str = "classification") -> None:
    """Refuse changes that mean nothing for this data."""
    off, unsuited = AugmentSettings(), []
    if len(spec.shape) == 2:
        unsuited = ["flip_vertical", "crop", "rotation", "saturation", "hue"]
    elif spec.shape[-1] not in (1, 3) or spec.white is None:
        unsuited = ["saturation", "hue"]
    for key in unsuited:
        if getattr(settings, key) != getattr(off, key):
            raise UserError(
                f"augment.{key} is for pictures, and this data is {spec.dtype} values of shape "
                f"{format_shape(spec.shape)}. Set it to {getattr(off, key)}."
            )
    if task == "segmentation" and settings.test_shift:
        raise UserError("augment.test_shift is not for masks, whose tiles overlap already. Set it to 0.")
    for key in ("shift", "cutout", "test_shift"):
        if getattr(settings, key) >= max(spec.shape[:-1]):
            raise UserError(
                f"augment.{key} must be smaller than the inputs, which are {format_shape(spec.shape)}."
            )


def augment(
    key: Key[Array, ""], inputs: Array, turns: Int[Array, " n"], settings: AugmentSettings, spec: InputSpec
) -> Array:
    """A held batch, changed and normalised for the network. Mixup is apart, since it changes the loss.

    An example is mirrored when its turn is odd. In two epochs it is so seen both ways, which chance would
    manage only half of the time (Jordan 2024).
    """

    def one(x: Array, draws: Draw) -> Array:
        x = preprocess.to_unit(x if len(spec.shape) == 3 else x[None], spec)  # a signal is one row
        x = _displace(x, settings, draws, order=1)
        x = preprocess.standardize(recolour(x, settings, draws[9:13], clip=spec.white is not None), spec)
        if settings.cutout:
            x = cutout(x, settings.cutout, draws[13:])
        return x.reshape(spec.shape)

    return jax.vmap(one)(inputs, _draws(key, turns))


def follow(key: Key[Array, ""], targets: Array, turns: Int[Array, " n"], settings: AugmentSettings) -> Array:
    """Masks, moved as `augment` moves their images. No label is blended. Other targets stay as they are."""
    if targets.ndim < 3:
        return targets

    def one(mask: Array, draws: Draw) -> Array:
        return _displace(mask[..., None], settings, draws, order=0)[..., 0]

    return jax.vmap(one)(targets, _draws(key, turns))


def mixup(key: Key[Array, ""], inputs: Array, alpha: float) -> tuple[Array, Float[Array, ""]]:
    """Each input blended with the one before it, and its own weight in the blend (Zhang et al. 2018)."""
    weight = jax.random.beta(key, alpha, alpha)
    return weight * inputs + (1 - weight) * layers.previous_examples(inputs), weight


def shift_and_flip(x: Image, settings: AugmentSettings, draws: Draw) -> Image:
    for axis, flip in enumerate((settings.flip_vertical, settings.flip)):
        reach = min(_pixels(settings.shift, x.shape[axis]), x.shape[axis] - 1)
        if flip or reach:
            shift = jnp.floor(draws[axis] * (2 * reach + 1)).astype(jnp.int32) - reach
            x = move(x, axis, shift, flip & (draws[2 + axis] >= 0.5))
    return x


def move(x: Array, axis: int, shift: Array, flip: Array) -> Array:
    """By whole pixels, so nothing blurs. The border is mirrored."""
    last = x.shape[axis] - 1
    index = last - jnp.abs(last - jnp.abs(jnp.arange(last + 1) + shift))
    return jnp.take(x, jnp.where(flip, index[::-1], index), axis, mode="clip")


def shrunk(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    return *(max(1, round(side * scale)) for side in shape[:-1]), shape[-1]


def warp(x: Image, least_area: float, degrees: float, draws: Draw, order: int = 1) -> Image:
    """A resized crop and a rotation, in one resampling: bilinear, or with `order` 0 the nearest pixel."""
    area = least_area + (1 - least_area) * draws[0]
    # The aspect changes by up to 4/3, as far as the crop stays inside the image.
    stretch = jnp.minimum(4 / 3, 1 / area) ** (draws[1] - 0.5)
    scale = jnp.sqrt(area) * jnp.stack([stretch, 1 / stretch])
    sides = jnp.array(x.shape[:2], jnp.float32)
    centre = (sides - 1) / 2 + (draws[2:4] - 0.5) * (1 - scale) * sides

    angle = jnp.deg2rad(degrees) * (2 * draws[4] - 1)
    rows, columns = (jnp.arange(side) - (side - 1) / 2 for side in x.shape[:2])
    rows, columns = rows[:, None] * scale[0], columns[None, :] * scale[1]
    places = [
        centre[0] + jnp.cos(angle) * rows + jnp.sin(angle) * columns,
        centre[1] - jnp.sin(angle) * rows + jnp.cos(angle) * columns,
    ]
    return jax.vmap(lambda plane: map_coordinates(plane, places, order=order, mode="mirror"), -1, -1)(x)


def recolour(x: Image, settings: AugmentSettings, draws: Draw, clip: bool) -> Image:
    """Brightness, contrast, saturation and hue, each defined as in torchvision."""

    def scaled_about(x: Image, anchor: Array | float, strength: float, draw: Draw) -> Image:
        x = anchor + (x - anchor) * (1 + strength * (2 * draw - 1))
        return jnp.clip(x, 0, 1) if clip else x

    colour = x.shape[-1] == 3
    if settings.brightness:
        x = scaled_about(x, 0.0, settings.brightness, draws[0])
    if settings.contrast:
        x = scaled_about(
            x, (x @ preprocess.LUMA).mean() if colour else x.mean((0, 1)), settings.contrast, draws[1]
        )
    if settings.saturation and colour:
        x = scaled_about(x, (x @ preprocess.LUMA)[..., None], settings.saturation, draws[2])
    if settings.hue and colour:
        x = turn_hue(x, settings.hue * (2 * draws[3] - 1))
    return x


def turn_hue(x: Image, turns: Array | float) -> Image:
    """Turn the hue of HSV, which leaves each pixel's largest and smallest channel values as they are."""
    red, green, blue = jnp.moveaxis(x, -1, 0)
    high, chroma = x.max(-1), x.max(-1) - x.min(-1)
    span = jnp.where(chroma > 0, chroma, 1)
    sixths = jnp.where(
        high == red,
        (green - blue) / span,
        jnp.where(high == green, 2 + (blue - red) / span, 4 + (red - green) / span),
    )
    phase = ((sixths + 6 * turns)[..., None] + jnp.array([5, 3, 1])) % 6
    return high[..., None] - chroma[..., None] * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)


def cutout(x: Image, size: float, draws: Draw) -> Image:
    """Set a patch to the data's mean, which is 0 here. It may overhang the edge (DeVries and Taylor 2017)."""
    inside = []
    for side, draw in zip(x.shape[:2], draws, strict=True):
        length = max(1, _pixels(size, side))
        offset = jnp.arange(side) - jnp.floor(draw * side) + length // 2
        inside.append((offset >= 0) & (offset < length))
    return jnp.where((inside[0][:, None] & inside[1])[..., None], 0, x)


def _draws(key: Key[Array, ""], turns: Int[Array, " n"]) -> Draw:
    draws = jax.vmap(lambda key: jax.random.uniform(key, (15,)))(layers.example_keys(key, len(turns)))
    return draws.at[:, 8].set(turns % 2)


def _displace(x: Image, settings: AugmentSettings, draws: Draw, order: int) -> Image:
    if settings.crop < 1 or settings.rotation:
        x = warp(x, settings.crop, settings.rotation, draws[:5], order)
    if settings.flip or settings.flip_vertical or settings.shift:
        x = shift_and_flip(x, settings, draws[5:9])
    return x


def _pixels(amount: float, side: int) -> int:
    """An amount under 1 is a share of the side."""
    return round(amount * side if amount < 1 else amount)
