"""Dropout that does not depend on the number of devices."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers.batch import example_keys

# The train step gives this stream the same key on every device, and "dropout" another key on each.
SHARED_RNG = "shared"


class Dropout(nn.Module):
    """Zeroes a share `rate` of the values in training, and scales the rest to keep the mean."""

    rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "n *shape"], train: bool) -> Float[Array, "n *shape"]:
        if not 0 <= self.rate < 1:
            raise ValueError(f"a dropout rate must be at least 0 and under 1, not {self.rate}")
        if not train or self.rate == 0:
            return x
        keys = example_keys(self.make_rng(SHARED_RNG if self.has_rng(SHARED_RNG) else "dropout"), len(x))
        keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, x.shape[1:]))(keys)
        return jnp.where(keep, x / (1 - self.rate), 0)
