"""The batch as a whole, when each device holds only a share of it.

Inside the train step the devices form the named axis `BATCH_AXIS`. Outside it there is one share.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Key

BATCH_AXIS = "batch"


def share_count() -> int:
    try:
        return lax.axis_size(BATCH_AXIS)
    except NameError:
        return 1


def mean_over_shares(x: Array) -> Array:
    return lax.pmean(x, BATCH_AXIS) if share_count() > 1 else x


def example_keys(key: Key[Array, ""], count: int) -> Key[Array, " count"]:
    """A key for each of this device's examples that depends only on its place in the whole batch."""
    first = lax.axis_index(BATCH_AXIS) * count if share_count() > 1 else 0
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(count))


def previous_examples(x: Array) -> Array:
    """The whole batch rolled by one, so that each example meets the one before it."""
    last, shares = x[-1:], share_count()
    if shares > 1:
        last = lax.ppermute(last, BATCH_AXIS, [(i, (i + 1) % shares) for i in range(shares)])
    return jnp.concatenate([last, x[:-1]])
