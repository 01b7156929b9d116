"""What depth does to a network: its gradients, and the part that each block plays (Veit et al. 2016)."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array

from cnn_jax import layers
from cnn_jax.errors import UnsuitedError
from cnn_jax.interpret import measure
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.measure import Sweep
from cnn_jax.interpret.net import BRANCH, SKIP, Net, Trained, name_of
from cnn_jax.models import network


@dataclass(frozen=True)
class PathGradients:
    """For each number of branches that a path takes, from none to all."""

    lengths: np.ndarray
    each: np.ndarray  # the mean size of the gradient that one such path brings to the input
    total: np.ndarray  # that times the number of such paths


def gradient_norms(model: Trained, data: Any = None, *, train: bool = False) -> dict[str, float]:
    """The size of the mean loss's gradient in each layer's kernel, from the first layer to the last.

    With `train`, BatchNorm uses each batch's statistics and dropout is on, as in a training step.
    """
    net, examples, total = Net.of(model), Examples.of(model, data), None
    for pixels, targets, places in measure.with_targets(net, examples, "Taking gradients"):
        shares = (np.arange(len(pixels)) < len(places)) / len(examples)
        part = jax.device_get(
            _kernel_gradients(net, pixels, targets, shares, jax.random.key(places[0]), train)
        )
        total = part if total is None else jax.tree.map(np.add, total, part)
    found = {
        "/".join(path[:-1]): float(np.linalg.norm(array.ravel())) for path, array in (total or {}).items()
    }
    return {name: found[name] for name in [*map(name_of, net.shapes), *found] if name in found}


def residual_sizes(model: Trained, data: Any = None) -> dict[str, float]:
    """For each residual block, the mean over the examples of its branch's length over its skip's."""
    net, examples = Net.of(model), Examples.of(model, data)
    blocks, size = _residual_blocks(net), net.batch_size(None, len(examples))
    batches = examples.batches(net.spec, size, "Measuring residuals")
    total = sum(
        np.asarray(_ratios(net, pixels, blocks))[:, : len(places)].sum(1) for pixels, _, places in batches
    )
    return dict(zip(blocks, (np.asarray(total) / len(examples)).tolist(), strict=True))


def block_deletion(model: Trained, data: Any = None) -> Sweep:
    """The score of the whole network, whose setting is "none", and then without each block in turn.

    A residual block loses its branch. A block of a plain twin passes its input on, so one that changes the
    shape is in `left_out`.
    """
    net, examples = Net.of(model), Examples.of(model, data)
    if not (blocks := _removable(net)):
        raise UnsuitedError(
            "Deleting a block needs residual blocks, or plain twins that keep their input's shape, and "
            f"{net.kind} has none."
        )

    def trial(net: Net, pixels: Any, targets: Any, kept: np.ndarray) -> tuple[Array, Any]:
        return _without(net, pixels, kept, blocks), targets

    found = measure.sweep(
        net, examples, trial, list(~np.eye(len(blocks) + 1, len(blocks), -1, bool)), "Deleting"
    )
    left_out = tuple(block for block in _blocks(net) if block not in blocks)
    return replace(found, settings=["none", *blocks], left_out=left_out)


def path_gradients(model: Trained, data: Any = None, *, seed: int = 0) -> PathGradients:
    """After a whole pass forward, each example's gradient goes back along a random path of each length."""
    net, examples, rng = Net.of(model), Examples.of(model, data), np.random.default_rng(seed)
    blocks = _residual_blocks(net)
    lengths, total = np.arange(len(blocks) + 1), np.zeros(len(blocks) + 1)
    for pixels, targets, places in measure.with_targets(net, examples, "Following paths"):
        for length in lengths:
            taken = rng.permuted(np.tile(lengths[:-1] < length, (len(pixels), 1)), axis=1)
            gradients = np.asarray(_along_paths(net, pixels, targets, taken, blocks), float)[: len(places)]
            total[length] += np.linalg.norm(gradients, axis=1).sum()  # in float32, squares this small are 0
    each = total / len(examples)
    return PathGradients(lengths, each, each * [float(math.comb(len(blocks), length)) for length in lengths])


def _blocks(net: Net) -> list[str]:
    return [key.removesuffix(BRANCH) for key in net.shapes if key.endswith(BRANCH)]


def _residual_blocks(net: Net) -> tuple[str, ...]:
    if not (blocks := tuple(block for block in _blocks(net) if block + SKIP in net.shapes)):
        raise UnsuitedError(
            "Residual sizes and path gradients need blocks with the taps branch and skip, and "
            f"{net.kind} has none."
        )
    return blocks


def _around(names: Container[str], change: Callable[[str, Array, Array], Array]) -> Any:
    """A context in which `change(name, input, output)` gives the output of these modules."""

    def intercept(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        y, name = call(*args, **kwargs), "/".join(context.module.path)
        return change(name, args[0], y) if context.method_name == "__call__" and name in names else y

    return nn.intercept_methods(intercept)


def _removable(net: Net) -> tuple[str, ...]:
    blocks, same_shape = _blocks(net), set()

    def note(name: str, x: Array, y: Array) -> Array:
        same_shape.update([name] if x.shape == y.shape else [])
        return y

    with _around(blocks, note):
        jax.eval_shape(lambda x: net.single(x), net.example)
    return tuple(block for block in blocks if block + SKIP in net.shapes or block in same_shape)


@jax.jit(static_argnums=5)
def _kernel_gradients(net: Net, pixels: Array, targets: Array, shares: Array, key: Array, train: bool) -> Any:
    params = network.flat(net.variables["params"])

    def loss(kernels: dict[network.Path, Array]) -> Array:
        variables = net.variables | {"params": network.nested(params | kernels)}
        rngs = dict.fromkeys(("dropout", layers.SHARED_RNG), key)
        outputs, _ = network.apply(
            net.module, variables, net.normalize(pixels), train, rngs=rngs, mutable=list(variables)
        )
        return (measure.losses(net, outputs, targets) * shares).sum()

    return jax.grad(loss)({path: array for path, array in params.items() if array.ndim > 1})


@jax.jit(static_argnums=2)
def _ratios(net: Net, pixels: Array, blocks: tuple[str, ...]) -> Array:
    found = net.run(net.normalize(pixels))[1]
    lengths = {
        key: jnp.linalg.norm(layers.flatten(y), axis=1)
        for key, y in found.items()
        if key.endswith((BRANCH, SKIP))
    }
    return jnp.stack([lengths[block + BRANCH] / lengths[block + SKIP] for block in blocks])


@jax.jit(static_argnums=3)
def _without(net: Net, pixels: Array, kept: Array, blocks: tuple[str, ...]) -> Array:
    branches = {block + BRANCH: kept[i] for i, block in enumerate(blocks) if block + SKIP in net.shapes}
    plain = {block: kept[i] for i, block in enumerate(blocks) if block + BRANCH not in branches}
    with (
        layers.editing(lambda name, y: y * branches[name] if name in branches else y),
        _around(plain, lambda name, x, y: jnp.where(plain[name], y, x)),
    ):
        return net.outputs(net.normalize(pixels))


@jax.jit(static_argnums=4)
def _along_paths(net: Net, pixels: Array, targets: Array, taken: Array, blocks: tuple[str, ...]) -> Array:
    open_to = {block + BRANCH: taken[:, i] for i, block in enumerate(blocks)}
    open_to |= {block + SKIP: ~taken[:, i] for i, block in enumerate(blocks)}

    def gate(name: str, y: Array) -> Array:
        if name not in open_to:
            return y
        return jnp.where(jnp.expand_dims(open_to[name], range(1, y.ndim)), y, lax.stop_gradient(y))

    def loss(x: Array) -> Array:
        with layers.editing(gate):
            return measure.losses(net, net.single(x), targets).sum()

    return layers.flatten(jax.grad(loss)(net.normalize(pixels)))
