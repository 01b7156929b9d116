"""A network that learns in few steps, after Keller Jordan's airbench (arXiv 2404.00498)."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import BatchNorm, Conv, Dense, convolve, global_max_pool, max_pool, tap
from cnn_jax.specs import Presets


class Whiten(nn.Module):
    """A frozen 2x2 convolution that decorrelates the patches of the images that it is initialised on."""

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w 8*c"]:
        def principal_filters() -> Float[Array, "2 2 c 8*c"]:
            corners = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
            patches = jnp.concatenate(corners, -1).reshape(-1, 4 * x.shape[-1])
            variances, axes = jnp.linalg.eigh(
                jnp.matmul(patches.T, patches, precision="highest") / len(patches)
            )
            filters = (axes / jnp.sqrt(jnp.abs(variances) + 5e-4)).reshape(2, 2, x.shape[-1], -1)
            return jnp.concatenate([filters, -filters], -1)  # both signs, so the activation loses nothing

        x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)), "edge")
        return convolve(x, self.variable("constants", "filters", principal_filters).value.astype(x.dtype))


def identity_first(key: Array, shape: Any, dtype: Any = jnp.float32) -> Float[Array, "3 3 inputs outputs"]:
    """Random filters, but the first ones pass their input channel on unchanged."""
    kernel = jax.random.uniform(key, shape, dtype, -1, 1) / math.sqrt(9 * shape[2])
    kept = min(shape[2:])
    kernel = kernel.at[..., :kept].set(0).at[1, 1, :kept, :kept].set(jnp.eye(kept, dtype=dtype))
    return kernel * math.sqrt(shape[3]) / jnp.linalg.norm(kernel)


def gelu(x: Array) -> Array:
    """In its cheapest approximation (Hendrycks and Gimpel 2016)."""
    return x * nn.sigmoid(1.702 * x)


class Airbench(nn.Module):
    """Whitening, then stages of two convolutions. Each pools early, so that less is left to normalise."""

    spatial_axes: ClassVar = 2

    num_classes: int
    widths: tuple[int, ...] = (64, 256, 256)

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        x = tap(self, "stem", gelu(Whiten(name="whiten")(x)))
        for stage, width in enumerate(self.widths, 1):
            for i in (1, 2):
                x = Conv(width, (3, 3), use_bias=False, kernel_init=identity_first, name=f"conv{stage}_{i}")(
                    x
                )
                if i == 1 and min(x.shape[1:3]) > 1:
                    x = max_pool(x, (2, 2), strides=(2, 2))
                x = gelu(BatchNorm(momentum=0.6, use_scale=False, name=f"norm{stage}_{i}")(x, train))
            x = tap(self, f"stage{stage}", x)
        x = tap(self, "features", global_max_pool(x))
        # Scaled down, the head can take the high learning rate that suits BatchNorm's biases.
        return Dense(self.num_classes, use_bias=False, name="head")(x / math.sqrt(x.shape[-1]))


MODELS: Presets = {"airbench": (Airbench, {})}
