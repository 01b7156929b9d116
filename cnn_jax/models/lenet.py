"""LeCun et al. 1998, "Gradient-based learning applied to document recognition"."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, flatten, max_pool, relu, tap
from cnn_jax.specs import Presets


class LeNet5(nn.Module):
    """LeNet-5 as it is built today, with ReLU and max pooling."""

    spatial_axes: ClassVar = 2

    num_classes: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        # The paper pads its 28x28 digits to 32x32.
        x = tap(self, "stage1", relu(Conv(6, (5, 5), padding=2, name="conv1")(x)))
        x = max_pool(x, (2, 2), strides=(2, 2))
        x = tap(self, "stage2", relu(Conv(16, (5, 5), padding="VALID", name="conv2")(x)))
        x = max_pool(x, (2, 2), strides=(2, 2))
        x = relu(Dense(120, name="dense1")(flatten(x)))
        x = relu(Dense(84, name="dense2")(x))
        return Dense(self.num_classes, name="head")(tap(self, "features", x))


MODELS: Presets = {"lenet5": (LeNet5, {})}
