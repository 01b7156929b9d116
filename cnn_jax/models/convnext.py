"""Liu et al. 2022, "A ConvNet for the 2020s"."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, Dropout, LayerNorm, gelu, global_avg_pool, tap
from cnn_jax.specs import Presets

_INIT = nn.initializers.normal(0.02)


class ResponseNorm(nn.Module):
    """Version 2's contest between channels (Woo et al. 2023). It starts as the identity."""

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
        scale, bias = (self.param(name, nn.initializers.zeros, x.shape[-1:]) for name in ("scale", "bias"))
        strength = jnp.sqrt(jnp.sum(x * x, (1, 2), keepdims=True) + 1e-20)  # a root has no slope at 0
        return x * (1 + scale * strength / (strength.mean(-1, keepdims=True) + 1e-6)) + bias


class Block(nn.Module):
    """Mixes pixels, each channel apart, and then channels, each pixel apart."""

    drop_rate: float
    response_norm: bool

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool) -> Float[Array, "n h w c"]:
        width = x.shape[-1]
        y = Conv(width, (7, 7), padding=3, feature_group_count=width, kernel_init=_INIT, name="depthwise")(x)
        y = gelu(Dense(4 * width, kernel_init=_INIT, name="expand")(LayerNorm(name="norm")(y)))
        if self.response_norm:
            y = ResponseNorm(name="response_norm")(y)
        y = Dense(width, kernel_init=_INIT, name="reduce")(y)
        if not self.response_norm:
            y *= self.param("gamma", nn.initializers.constant(1e-6), (width,))
        y *= Dropout(self.drop_rate)(jnp.ones_like(y[:, :1, :1, :1]), train)
        return tap(self, "branch", y) + tap(self, "skip", x)


class ConvNeXt(nn.Module):
    """Patches, then stages of residual blocks. Each later stage starts by halving the image."""

    spatial_axes: ClassVar = 2

    num_classes: int
    depths: tuple[int, ...] = (3, 3, 9, 3)  # blocks in each stage
    width: int = 96  # of the first stage; each later one doubles it
    patch: int = 4
    drop_path: float = 0.0  # the chance that training skips the last block; it rises from 0 at the first
    response_norm: bool = False

    @staticmethod
    def options_for(input_shape: tuple[int, ...]) -> dict[str, Any]:
        return {"patch": 2 if max(input_shape[:2]) <= 64 else 4}

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        x = Conv(self.width, (self.patch,) * 2, self.patch, "VALID", kernel_init=_INIT, name="stem")(x)
        x = tap(self, "stem", LayerNorm(name="stem_norm")(x))
        for stage, depth in enumerate(self.depths, 1):
            if stage > 1:
                x = LayerNorm(name=f"norm{stage}")(x)
                x = Conv(2 * x.shape[-1], (2, 2), 2, "VALID", kernel_init=_INIT, name=f"halve{stage}")(x)
            for i in range(depth):
                rate = self.drop_path * (sum(self.depths[: stage - 1]) + i) / max(sum(self.depths) - 1, 1)
                x = Block(rate, self.response_norm, name=f"block{stage}_{i + 1}")(x, train)
            x = tap(self, f"stage{stage}", x)
        x = tap(self, "features", LayerNorm(name="last_norm")(global_avg_pool(x)))
        return Dense(self.num_classes, kernel_init=_INIT, name="head")(x)


MODELS: Presets = {
    f"convnext_{size}": (ConvNeXt, {"depths": depths, "width": width})
    for size, depths, width in (
        ("atto", (2, 2, 6, 2), 40),
        ("femto", (2, 2, 6, 2), 48),
        ("pico", (2, 2, 6, 2), 64),
        ("nano", (2, 2, 8, 2), 80),
        ("tiny", (3, 3, 9, 3), 96),
        ("small", (3, 3, 27, 3), 96),
        ("base", (3, 3, 27, 3), 128),
    )
}
