"""Ronneberger et al. 2015, "U-Net: convolutional networks for biomedical image segmentation"."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax import layers
from cnn_jax.layers import Dense, max_pool, relu, tap
from cnn_jax.models import train_flags
from cnn_jax.models.resnet import ConvNorm
from cnn_jax.specs import Presets

Map = Float[Array, "n h w c"]


def resized(x: Map, sides: tuple[int, ...]) -> Map:
    """Bilinear, to a map of these sides."""
    factor = sides[0] // x.shape[1]
    if (factor * x.shape[1], factor * x.shape[2]) == sides:
        return layers.upsample(x, factor, "bilinear") if factor > 1 else x
    return jax.image.resize(x, (x.shape[0], *sides, x.shape[3]), "bilinear")


def shrunk(x: Map, factor: int) -> Map:
    return layers.avg_pool(x, (factor, factor), (factor, factor)) if factor > 1 else x


class Block(nn.Module):
    """Twice: a 3x3 convolution, BatchNorm and ReLU."""

    width: int

    @nn.compact
    def __call__(self, x: Map, train: bool) -> Map:
        x = relu(ConvNorm(self.width, 3, name="layer1")(x, train))
        return relu(ConvNorm(self.width, 3, name="layer2")(x, train))


class Decoder(nn.Module):
    """From the encoder's smallest map back up through its larger ones, which restore the detail."""

    width: int
    skips: bool

    @nn.compact
    def __call__(self, maps: list[Map], train: bool) -> Map:
        x = maps[-1]
        for level, skip in reversed(list(enumerate(maps[:-1]))):
            width = self.width << level
            x = resized(Dense(width, use_bias=False, name=f"narrow{level + 1}")(x), skip.shape[1:3])
            x = jnp.concatenate([x, skip], -1) if self.skips else x
            x = tap(self, f"up{level + 1}", Block(width, name=f"block{level + 1}")(x, train))
        return x


class UNet(nn.Module):
    """An encoder that halves the image in stages, a decoder that doubles it, and a class for each pixel."""

    spatial_axes: ClassVar = 2
    segments: ClassVar = True

    num_classes: int
    width: int = 16  # at full size; each smaller map doubles it
    stages: int = 4
    skips: bool = True
    shrink: int = 1  # the network sees the image so many times smaller, and its answer is enlarged again

    def encode(self, x: Map, train: bool) -> list[Map]:
        """A map at the image's size, then at half of it, and so on."""
        maps: list[Map] = []
        for level in range(self.stages):
            x = max_pool(x, (2, 2), strides=(2, 2)) if level else x
            x = tap(self, f"stage{level + 1}", Block(self.width << level, name=f"block{level + 1}")(x, train))
            maps.append(x)
        return maps

    @nn.compact
    def __call__(self, x: Map, train: bool = False) -> Float[Array, "n h w classes"]:
        maps = self.encode(shrunk(x, self.shrink), train)
        y = tap(self, "features", Decoder(self.width, self.skips, name="decoder")(maps, train))
        return resized(Dense(self.num_classes, name="head")(y), x.shape[1:3])


class UNetOn(UNet):
    """A U-Net whose encoder is any network, up to the last of some named activations."""

    cuts_backbone: ClassVar = True

    backbone: nn.Module | None = None
    taps: tuple[str, ...] = ()

    def setup(self) -> None:
        nn.share_scope(self, self.backbone)  # type: ignore[arg-type]

    def encode(self, x: Map, train: bool) -> list[Map]:
        backbone: Any = self.backbone
        flags = train_flags.get_flag_arguments(backbone, train)
        found = layers.run_until(self.taps, lambda: backbone(x, **flags))
        found[-1] = tap(self, self.taps[-1], found[-1])
        by_level = {round(math.log2(x.shape[1] / y.shape[1])): y for y in found}
        # Most backbones shrink the image at once. At the sizes that they skip, it gives the detail itself.
        return [
            by_level[level] if level in by_level else shrunk(x, 1 << level)
            for level in range(max(by_level) + 1)
        ]


MODELS: Presets = {"unet": (UNet, {})}
