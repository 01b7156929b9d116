"""Activation functions."""

from jax import lax
from jaxtyping import Array


def gelu(x: Array) -> Array:
    """The exact GELU, as in PyTorch. Flax's default is an approximation, under which ported weights drift."""
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))
