"""A CNN for signals."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, flatten, relu, tap
from cnn_jax.specs import Presets


class Conv1D(nn.Module):
    """Strided 1-D convolutions, then a linear layer."""

    spatial_axes: ClassVar = 1

    num_classes: int
    widths: tuple[int, ...] = (15, 15, 15)
    kernel_size: int = 3
    stride: int = 2

    @nn.compact
    def __call__(self, x: Float[Array, "n length c"], train: bool = False) -> Float[Array, "n classes"]:
        for i, width in enumerate(self.widths, 1):
            x = Conv(width, (self.kernel_size,), self.stride, padding="VALID", name=f"conv{i}")(x)
            x = tap(self, f"stage{i}", relu(x))
        return Dense(self.num_classes, name="head")(tap(self, "features", flatten(x)))


MODELS: Presets = {"conv1d": (Conv1D, {})}
