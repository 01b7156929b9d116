"""The optimiser and its learning-rate schedule."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from optax.contrib import MuonDimensionNumbers

from cnn_jax.settings import TrainSettings


def schedule(settings: TrainSettings, steps: int) -> optax.Schedule:
    """A linear rise to the learning rate, then the decay to zero. No step is taken at a rate of zero."""
    peak, warmup = settings.learning_rate, round(settings.warmup * steps)
    rest = max(steps - warmup, 1)
    decay = {
        "cosine": optax.cosine_decay_schedule(peak, rest),
        "linear": optax.linear_schedule(peak, 0.0, rest),
        "constant": optax.constant_schedule(peak),
    }[settings.schedule]
    if not warmup:
        return decay
    return optax.join_schedules([optax.linear_schedule(peak / (warmup + 1), peak, warmup), decay], [warmup])


def create(settings: TrainSettings, rate: optax.Schedule) -> optax.GradientTransformation:
    decay = settings.weight_decay
    match settings.optimizer:
        case "sgd":
            sgd = optax.sgd(rate, settings.momentum or None, nesterov=True)
            optimizer = optax.chain(optax.add_decayed_weights(decay, _is_kernel), sgd)
        case "adamw":
            optimizer = optax.adamw(rate, settings.momentum, weight_decay=decay, mask=_is_kernel)
        case "muon":
            adamw = optax.adamw(rate, settings.momentum, weight_decay=decay, mask=_is_kernel)
            optimizer = optax.partition({"muon": _muon(settings, rate), "adamw": adamw}, _muon_or_adamw)
    clip = optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity()
    return optax.chain(clip, optimizer)


def with_shares(optimizer: optax.GradientTransformation, shares: Any) -> optax.GradientTransformation:
    """Each parameter at its own share of the learning rate."""
    return optax.chain(
        optimizer, optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, shares))
    )


def _muon(settings: TrainSettings, rate: optax.Schedule) -> optax.GradientTransformation:
    orthogonal = functools.partial(
        optax.contrib.scale_by_muon, beta=settings.momentum, weight_dimension_numbers=_as_matrices
    )
    if settings.muon_step:
        return optax.chain(
            orthogonal(ns_steps=3),
            optax.scale_by_learning_rate(
                lambda step: settings.muon_step * rate(step) / settings.learning_rate
            ),
            optax.stateless_with_tree_map(_turn),
        )
    # Scaled to the size of AdamW's updates, so that one rate serves Muon and AdamW (Liu et al. 2025).
    return optax.chain(
        orthogonal(),
        optax.stateless_with_tree_map(lambda u, _: u * 0.2 * max(u.size // u.shape[-1], u.shape[-1]) ** 0.5),
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_learning_rate(rate),
    )


def _turn(update: Array, kernel: Array) -> Array:
    """A step in proportion to the kernel's norm, and back to that norm, which BatchNorm ignores anyway."""
    norm, rank = jnp.linalg.norm(kernel), min(kernel.size // kernel.shape[-1], kernel.shape[-1])
    moved = kernel + update * norm / rank**0.5
    return jnp.where(norm > 0, moved * norm / jnp.linalg.norm(moved) - kernel, update)


def _is_kernel(params: Any) -> Any:
    """Weight decay spares biases and normalisation."""
    return jax.tree.map(lambda param: param.ndim > 1, params)


def _muon_or_adamw(params: Any) -> Any:
    """Muon is for the hidden layers' kernels."""
    return jax.tree.map_with_path(
        lambda path, param: "muon" if param.ndim > 1 and path[0].key != "head" else "adamw", params
    )


def _as_matrices(kernels: Any) -> Any:
    return jax.tree.map(lambda kernel: MuonDimensionNumbers(tuple(range(kernel.ndim - 1)), -1), kernels)
