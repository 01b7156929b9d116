"""The baseline with no convolutions."""

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import Dense, flatten, relu, tap
from cnn_jax.specs import Presets


class MLP(nn.Module):
    """Dense layers on the flattened input."""

    num_classes: int
    widths: tuple[int, ...] = (256,)

    @nn.compact
    def __call__(self, x: Float[Array, "n *shape"], train: bool = False) -> Float[Array, "n classes"]:
        x = flatten(x)
        for i, width in enumerate(self.widths, 1):
            x = tap(self, f"stage{i}", relu(Dense(width, name=f"dense{i}")(x)))
        return Dense(self.num_classes, name="head")(tap(self, "features", x))


MODELS: Presets = {"mlp": (MLP, {})}
