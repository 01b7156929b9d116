"""Dosovitskiy et al. 2021, "An image is worth 16x16 words": the baseline with no convolutional prior."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, LayerNorm, gelu, global_avg_pool, tap
from cnn_jax.specs import Presets


def positions(rows: int, columns: int, width: int) -> Float[np.ndarray, "rows columns width"]:
    """Sines and cosines of each patch's row and column. Nothing is learned, so any image size works."""
    rates = 10_000 ** -np.linspace(0, 1, width // 4)
    angles = np.indices((rows, columns))[..., None] * rates
    return np.concatenate([wave(angle) for angle in angles for wave in (np.sin, np.cos)], -1)


class Attention(nn.Module):
    """Each patch takes a weighted mean of all patches, once for each head."""

    heads: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
        n, rows, columns, width = x.shape
        query, key, value = (
            Dense(width, name=name)(x).reshape(n, rows * columns, self.heads, width // self.heads)
            for name in ("query", "key", "value")
        )
        weights = nn.softmax(jnp.einsum("nqhd,nkhd->nhqk", query, key) / (width // self.heads) ** 0.5)
        return Dense(width, name="out")(jnp.einsum("nhqk,nkhd->nqhd", weights, value).reshape(x.shape))


class Block(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
        y = Attention(self.heads, name="attention")(LayerNorm(name="norm1")(x))
        x = tap(self, "mix/branch", y) + tap(self, "mix/skip", x)
        y = gelu(Dense(4 * x.shape[-1], name="expand")(LayerNorm(name="norm2")(x)))
        return tap(self, "mlp/branch", Dense(x.shape[-1], name="reduce")(y)) + tap(self, "mlp/skip", x)


class ViT(nn.Module):
    """With fixed positions and a mean in place of the class token (Beyer et al. 2022)."""

    spatial_axes: ClassVar = 2

    num_classes: int
    patch: int = 16
    width: int = 192
    depth: int = 6
    heads: int = 3

    @staticmethod
    def options_for(input_shape: tuple[int, ...]) -> dict[str, Any]:
        side = max(input_shape[:2])
        return {"patch": 4 if side <= 48 else 8 if side <= 112 else 16}

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        if self.width % 4 or self.width % self.heads:
            raise ValueError("width must divide by 4 and by heads")
        x = Conv(self.width, (self.patch,) * 2, self.patch, "SAME", name="stem")(x)
        x = tap(self, "stem", x + positions(*x.shape[1:]).astype(x.dtype))
        for i in range(1, self.depth + 1):
            x = tap(self, f"stage{i}", Block(self.heads, name=f"block{i}")(x))
        x = tap(self, "features", global_avg_pool(LayerNorm(name="last_norm")(x)))
        return Dense(self.num_classes, name="head")(x)


MODELS: Presets = {"vit": (ViT, {})}
