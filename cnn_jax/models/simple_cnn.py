"""The first CNN of most courses."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Conv, Dense, Dropout, flatten, max_pool, relu, tap
from cnn_jax.specs import Presets


class SimpleCNN(nn.Module):
    """Conv, ReLU and pool at each width, then one hidden dense layer."""

    spatial_axes: ClassVar = 2

    num_classes: int
    widths: tuple[int, ...] = (32, 64)
    hidden: int = 128
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        for i, width in enumerate(self.widths, 1):
            x = Conv(width, (3, 3), padding=1, name=f"conv{i}")(x)
            x = tap(self, f"stage{i}", relu(x))
            x = max_pool(x, (2, 2), strides=(2, 2))
        x = relu(Dense(self.hidden, name="dense")(flatten(x)))
        x = Dropout(self.dropout)(tap(self, "features", x), train)
        return Dense(self.num_classes, name="head")(x)


MODELS: Presets = {
    "simple_cnn": (SimpleCNN, {}),
    "small_cnn": (SimpleCNN, {"widths": (8, 64), "hidden": 256, "dropout": 0.25}),
}
