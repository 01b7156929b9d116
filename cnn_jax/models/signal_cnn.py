"""A VGG for signals of any length."""

import math
from typing import Any, ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import BatchNorm, Conv, Dense, flatten, he_init, max_pool, relu, tap
from cnn_jax.specs import Presets


class SignalCNN(nn.Module):
    """Stages that halve the signal until a few values are left, which keep a rough idea of position."""

    spatial_axes: ClassVar = 1

    num_classes: int
    width: int = 32  # of the first stage; the next two double it
    stages: int = 3

    @staticmethod
    def options_for(input_shape: tuple[int, ...]) -> dict[str, Any]:
        return {"stages": max(1, int(math.log2(input_shape[0] / 2)))}

    @nn.compact
    def __call__(self, x: Float[Array, "n length c"], train: bool = False) -> Float[Array, "n classes"]:
        for stage in range(1, self.stages + 1):
            for i in (1, 2):
                width = self.width << min(stage - 1, 2)
                x = Conv(width, (3,), use_bias=False, kernel_init=he_init, name=f"conv{stage}_{i}")(x)
                x = relu(BatchNorm(name=f"norm{stage}_{i}")(x, train))
            x = max_pool(tap(self, f"stage{stage}", x), (2,), strides=(2,))
        head = Dense(self.num_classes, kernel_init=nn.initializers.zeros, name="head")
        return head(tap(self, "features", flatten(x)))


MODELS: Presets = {"signal_cnn": (SignalCNN, {})}
