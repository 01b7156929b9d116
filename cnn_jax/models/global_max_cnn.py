"""A CNN with no dense layer, whose answer does not depend on where the object is."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import BatchNorm, Conv, global_max_pool, max_pool, relu, tap
from cnn_jax.specs import Presets


class GlobalMaxCNN(nn.Module):
    """One map for each class, scored by its maximum."""

    spatial_axes: ClassVar = 2

    num_classes: int
    widths: tuple[int, ...] = (16, 32, 64)

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        for i, width in enumerate(self.widths, 1):
            if i > 1:
                x = max_pool(x, (2, 2), strides=(2, 2))
            x = Conv(width, (3, 3), padding=1, name=f"conv{i}")(x)
            x = tap(self, f"stage{i}", relu(BatchNorm(name=f"norm{i}")(x, train)))
        maps = Conv(self.num_classes, (1, 1), name="head")(tap(self, "features", x))
        return global_max_pool(tap(self, "class_maps", maps))


MODELS: Presets = {"global_max_cnn": (GlobalMaxCNN, {})}
