"""Normalisation: of each channel over the whole batch, however many devices share it, or of each pixel."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from cnn_jax.layers import backend
from cnn_jax.layers.batch import mean_over_shares, share_count
from cnn_jax.layers.cpu import rows, sums


class BatchNorm(nn.Module):
    """Normalises each channel: by the batch's statistics in training, by running ones otherwise.

    The running statistics start as a plain average of the batches seen, and become an exponential one once
    that forgets faster. So their initial values never linger, and a short run evaluates correctly.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    use_scale: bool = True
    first_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Float[Array, "*batch c"], train: bool) -> Float[Array, "*batch c"]:
        channels = x.shape[-1:]
        scale = jnp.ones(channels)
        if self.use_scale:
            scale = self.param("scale", nn.initializers.constant(self.first_scale), channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        batches = self.variable("batch_stats", "batches", jnp.zeros, (), jnp.int32)

        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        scale, bias = scale.astype(wide.dtype), bias.astype(wide.dtype)
        if not train or self.is_initializing():
            gain = scale * lax.rsqrt(running_var.value + self.epsilon)
            # Folded to one multiply-add, which joins the pass that the activation makes anyway.
            shift = bias - running_mean.value * gain
            if backend.suits_cpu_path(x):  # the same, but its gradient takes both sums in one pass
                return sums.spread_p.bind(jnp.stack([shift, gain]), wide, jnp.zeros_like(gain)).astype(
                    x.dtype
                )
            return (wide * gain + shift).astype(x.dtype)

        y, mean, var = _normalize(wide, scale, bias, self.epsilon)
        count = share_count() * x.size // x.shape[-1]
        batches.value += 1
        rate = jnp.maximum(1 - self.momentum, 1 / batches.value)
        running_mean.value += rate * (mean - running_mean.value)
        running_var.value += rate * (var * (count / max(count - 1, 1)) - running_var.value)
        return y.astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _normalize(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    # Moments about one example's mean. About zero, E[x^2] - E[x]^2 cancels to nothing when the mean is large.
    guess = jnp.mean(x[:1], range(x.ndim - 1))
    moments = sums.moments_p.bind if backend.suits_cpu_path(x) else sums.moments
    offset, square = moments(x, guess) / (x.size // x.shape[-1])
    mean = mean_over_shares(guess + offset)
    var = mean_over_shares(jnp.maximum(square - offset**2, 0) + (guess + offset - mean) ** 2)
    return (x - mean) * (scale * lax.rsqrt(var + epsilon)) + bias, mean, var


@_normalize.defjvp
def _normalize_jvp(epsilon: float, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Grouped so that the backward pass sums over the batch once, where JAX's own would sum thrice."""
    (x, scale, _), (dx, dscale, dbias) = primals, tangents
    tuned = backend.suits_cpu_path(x)
    total, spread = (sums.sums_p.bind, sums.spread_p.bind) if tuned else (sums.sums, sums.spread)
    y, mean, var = _normalize(*primals, epsilon)
    inverse_std = lax.rsqrt(var + epsilon)
    gain = scale * inverse_std
    dmean, half_dvar = mean_over_shares(total(dx, x, mean) / (x.size // x.shape[-1]))
    dgain = dscale * inverse_std - gain * half_dvar * inverse_std**2
    dy = gain * dx + spread(jnp.stack([dbias - gain * dmean, dgain]), x, mean)
    return (y, mean, var), (dy, dmean, 2 * half_dvar)


class LayerNorm(nn.Module):
    """Normalises each pixel over its channels."""

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Float[Array, "*batch c"]) -> Float[Array, "*batch c"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        pair = jnp.stack([bias, scale]).astype(wide.dtype)
        if backend.suits_cpu_path(x):
            return _normalize_pixels(wide, pair, self.epsilon).astype(x.dtype)
        return rows.normalize(wide, pair, epsilon=self.epsilon).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _normalize_pixels(x: Array, pair: Array, epsilon: float) -> Array:
    return rows.normalize_p.bind(x, pair, epsilon=epsilon)


@_normalize_pixels.defjvp
def _normalize_pixels_jvp(epsilon: float, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, pair), (dx, dpair) = primals, tangents
    unit = _normalize_pixels(x, jnp.zeros_like(pair).at[1].set(1), epsilon)
    dy = pair[1] * rows.project_p.bind(dx, x, epsilon=epsilon)
    return unit * pair[1] + pair[0], dy + sums.spread_p.bind(dpair, unit, jnp.zeros_like(pair[0]))
