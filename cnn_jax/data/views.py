"""Test-time augmentation: a network's outputs, averaged over mirrored and shifted views of each input."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cnn_jax.data import augment
from cnn_jax.specs import InputSpec


def average(
    network: Callable[[Array], Array], x: Array, spec: InputSpec, unrolled: bool = False
) -> Float[Array, "n *space outputs"]:
    """`unrolled` repeats the network for each view, where a loop would compile it once."""
    shifts = (0, -spec.test_shift, spec.test_shift) if spec.test_shift else (0,)
    views = [(shift, flip) for shift in shifts for flip in (False, True)[: 1 + spec.test_flip]]
    if len(views) == 1:
        return network(x)

    def seen_as(view: tuple[Array, Array]) -> Array:
        (shift, flip), moved = view, x
        for axis in range(1, x.ndim - 1):
            moved = augment.move(moved, axis, shift, flip & (axis == x.ndim - 2))
        outputs = network(moved)
        return (
            augment.move(outputs, 2, 0 * shift, flip) if outputs.ndim == 4 else outputs
        )  # a mask turns back

    if unrolled:
        return sum(map(seen_as, views)) / len(views)  # type: ignore[arg-type, return-value]
    return jnp.mean(lax.map(seen_as, tuple(map(np.array, zip(*views, strict=True)))), 0)
