"""Any network, cut at a named activation and given a new last layer."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax import layers
from cnn_jax.models import train_flags


class NewHead(nn.Module):
    """The backbone's layers keep their names, and those after the cut do not exist."""

    cuts_backbone: ClassVar = True

    backbone: nn.Module
    num_classes: int  # with 0, the features are returned
    layer: str = "features"
    grid: int = 1  # a map is averaged down to this many cells a side

    def setup(self) -> None:
        nn.share_scope(self, self.backbone)

    @nn.compact
    def __call__(self, x: Float[Array, "n *shape"], train: bool = False) -> Float[Array, "n classes"]:
        flags = train_flags.get_flag_arguments(self.backbone, train)
        (x,) = layers.run_until([self.layer], lambda: self.backbone(x, **flags))
        if self.layer != "features":
            x = layers.tap(self, self.layer, x)
        x = layers.tap(self, "features", layers.pool_to_vector(x, self.grid))
        # `Dense(name="head")(tap(...))` takes the name before the tap ends the backbone.
        self.scope.reservations.pop("head", None)  # type: ignore[union-attr]
        return layers.Dense(self.num_classes, name="head")(x) if self.num_classes else x
