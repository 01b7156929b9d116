"""A step of cnn-jax's model, on its own layers or on Flax's."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn

from benchmarks.cases import Case
from cnn_jax import layers


class StockBatchNorm(nn.Module):
    first_scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)


def prepare(
    case: Case, x: np.ndarray, labels: np.ndarray, train: bool, stock: bool
) -> tuple[Callable[[], Any], int]:
    """A function that does the work once, and the parameter count."""
    if stock:
        vars(layers).update(Conv=nn.Conv, max_pool=nn.max_pool, BatchNorm=StockBatchNorm)
    else:
        layers.configure_process()
    from cnn_jax.models import MODELS  # only now, so that the models pick those layers up

    cls, preset = MODELS[case.model]
    module = cls(case.classes, **preset | case.options)
    variables = layers.jit_for_one_call(
        lambda: module.init(jax.random.key(0), x[:1], mutable=["params", "batch_stats"])
    )()
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    x, labels = jax.device_put((x, labels))
    if not train:
        forward = jax.jit(module.apply)
        return lambda: forward(variables, x).block_until_ready(), parameters

    optimizer = optax.adamw(1e-4) if case.fine_tuning else optax.sgd(1e-3, momentum=0.9)

    @jax.jit(donate_argnums=0)
    def step(state: tuple, x: jax.Array, labels: jax.Array) -> tuple:
        variables, momentum, key = state
        key, dropout_key = jax.random.split(key)

        def loss(params: Any) -> tuple[jax.Array, Any]:
            logits, updated = module.apply(
                variables | {"params": params},
                x,
                True,
                rngs={"dropout": dropout_key},
                mutable=["batch_stats"],
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), updated

        gradients, updated = jax.grad(loss, has_aux=True)(variables["params"])
        updates, momentum = optimizer.update(gradients, momentum, variables["params"])
        return updated | {"params": optax.apply_updates(variables["params"], updates)}, momentum, key

    state = (variables, jax.jit(optimizer.init)(variables["params"]), jax.random.key(1))

    def run() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, x, labels))

    return run, parameters
