"""Krizhevsky 2014, "One weird trick for parallelizing convolutional neural networks"."""

from functools import partial
from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, Dropout, adaptive_avg_pool, flatten, max_pool, relu, tap
from cnn_jax.specs import Presets


class AlexNet(nn.Module):
    """The one-tower AlexNet, as torchvision has it."""

    spatial_axes: ClassVar = 2

    num_classes: int
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        pool = partial(max_pool, window_shape=(3, 3), strides=(2, 2))
        x = tap(self, "stage1", relu(Conv(64, (11, 11), strides=4, padding=2, name="conv1")(x)))
        x = tap(self, "stage2", relu(Conv(192, (5, 5), padding=2, name="conv2")(pool(x))))
        x = tap(self, "stage3", relu(Conv(384, (3, 3), padding=1, name="conv3")(pool(x))))
        x = tap(self, "stage4", relu(Conv(256, (3, 3), padding=1, name="conv4")(x)))
        x = tap(self, "stage5", relu(Conv(256, (3, 3), padding=1, name="conv5")(x)))
        x = flatten(adaptive_avg_pool(pool(x), 6))
        for i in (1, 2):
            x = relu(Dense(4096, name=f"dense{i}")(Dropout(self.dropout)(x, train)))
        return Dense(self.num_classes, name="head")(tap(self, "features", x))


MODELS: Presets = {"alexnet": (AlexNet, {})}
