"""Simonyan and Zisserman 2015, "Very deep convolutional networks for large-scale image recognition"."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax import layers
from cnn_jax.layers import BatchNorm, Conv, Dense, Dropout, max_pool, relu, tap
from cnn_jax.specs import Presets


class VGG(nn.Module):
    """Stages of 3x3 conv, BatchNorm and ReLU, each ending in a pool."""

    spatial_axes: ClassVar = 2

    num_classes: int
    widths: tuple[int, ...] = (32, 64, 128)
    depths: tuple[int, ...] = (2,)  # convolutions in each stage; one number serves all
    batch_norm: bool = True
    dense_head: bool = False  # the paper's two layers of 4,096, in place of global average pooling
    dropout: float = 0.5  # in the dense head
    sliding_head: bool = False  # the dense head slides over a map larger than 7x7, where it would be pooled

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        depths = self.depths * len(self.widths) if len(self.depths) == 1 else self.depths
        if len(depths) != len(self.widths):
            raise ValueError("depths needs one number, or one for each of the widths")

        for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True), 1):
            for i in range(1, depth + 1):
                x = Conv(width, (3, 3), padding=1, kernel_init=layers.he_init, name=f"conv{stage}_{i}")(x)
                if self.batch_norm:
                    x = BatchNorm(name=f"norm{stage}_{i}")(x, train)
                x = relu(x)
            x = tap(self, f"stage{stage}", x)
            if min(x.shape[1:3]) > 1:  # a small image runs out of pixels before the stages end
                x = max_pool(x, (2, 2), strides=(2, 2))

        if self.dense_head:
            rows, columns = (max(side - 6, 1) if self.sliding_head else 1 for side in x.shape[1:3])
            x = layers.adaptive_avg_pool(x, (rows + 6, columns + 6))
            x = jnp.stack(
                [layers.flatten(x[:, i : i + 7, j : j + 7]) for i, j in np.ndindex(rows, columns)], 1
            )
            for i in (1, 2):
                x = Dropout(self.dropout)(relu(Dense(4096, name=f"dense{i}")(x)), train)
        return Dense(self.num_classes, name="head")(tap(self, "features", layers.global_avg_pool(x)))


_WIDTHS = (64, 128, 256, 512, 512)

MODELS: Presets = {
    "vgg": (VGG, {}),
    "vgg11": (VGG, {"widths": _WIDTHS, "depths": (1, 1, 2, 2, 2)}),
    "vgg13": (VGG, {"widths": _WIDTHS, "depths": (2, 2, 2, 2, 2)}),
    "vgg16": (VGG, {"widths": _WIDTHS, "depths": (2, 2, 3, 3, 3)}),
    "vgg19": (VGG, {"widths": _WIDTHS, "depths": (2, 2, 4, 4, 4)}),
}
