"""One training step, as one device sees it."""

import functools
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.core import DenyList
from jax import lax
from jaxtyping import Array, Float, Int

from cnn_jax import layers
from cnn_jax.data import augment
from cnn_jax.data.loader import Batch
from cnn_jax.layers import BATCH_AXIS
from cnn_jax.models import module_checks, network, remat, sown_losses
from cnn_jax.settings import Settings
from cnn_jax.specs import InputSpec
from cnn_jax.tasks import Task

Targets = list[tuple[Any, Array]]  # each with its weight in the loss


class State(NamedTuple):
    """All that training holds. Randomness and data order follow from the seed and `step`."""

    step: Int[Array, ""]
    params: Any  # those that train
    statistics: dict[str, Any]  # every other collection, such as BatchNorm's
    frozen: network.Variables  # the rest of the parameters and of the statistics, which nothing writes to
    optimizer: Any

    @classmethod
    def of(cls, variables: network.Variables, moving: Collection[network.Path] | None) -> "State":
        """At step 0, with no optimiser yet. Only the variables at the `moving` paths change, or all."""
        free, frozen = dict(variables), {}
        if moving is not None:
            arrays = network.flat(variables)
            free = network.nested({path: array for path, array in arrays.items() if path in moving})
            frozen = network.nested({path: array for path, array in arrays.items() if path not in moving})
        return cls(jnp.int32(0), free.pop("params"), free, frozen, None)

    @property
    def variables(self) -> network.Variables:
        return network.nested(
            network.flat(self.frozen) | network.flat({"params": self.params, **self.statistics})
        )


def make_step(
    module: nn.Module,
    task: Task,
    spec: InputSpec,
    optimizer: optax.GradientTransformation,
    settings: Settings,
    scale: float = 1,
) -> Callable[[State, Batch], tuple[State, Float[Array, ""]]]:
    """The function from a state and this device's share of a batch to the next state and the loss.

    With a `scale` under 1, the network sees its inputs shrunk.
    """
    module_checks.check_trainable(module, spec.shape)
    precision, smoothing = jnp.dtype(settings.train.precision), settings.train.label_smoothing
    pieces = settings.train.accumulate

    def gradient(state: State, rngs: dict[str, Array], inputs: Array, targets: Targets) -> Any:
        """The loss and the new statistics, and the loss's gradient."""

        def forward(variables: network.Variables, x: Array) -> tuple[Array, dict[str, Any], list[Array]]:
            """Return the outputs, the updated statistics and the sown losses."""
            # Checkpoints up to format 4 hold the sown losses of earlier steps.
            variables = sown_losses.remove_sown_values(variables)
            constant = [name for name in variables if name not in state.statistics]
            mutable = DenyList([*constant, *network.TRANSIENT_COLLECTIONS])
            with _holding_statistics(state.frozen):
                outputs, collections = network.apply(module, variables, x, True, rngs=rngs, mutable=mutable)
            previous = network.flat(state.statistics)
            updated = network.flat(sown_losses.remove_sown_values(collections))
            statistics = network.nested({path: updated.get(path, value) for path, value in previous.items()})
            return outputs, statistics, sown_losses.get_losses(collections)

        def loss_of(params: Any) -> tuple[Array, dict[str, Any]]:
            # The parameters stay float32. Layers compute in the type that they are handed.
            variables = state._replace(params=params).variables
            variables["params"], x = jax.tree.map(
                lambda a: a.astype(precision), (variables["params"], inputs)
            )
            run = functools.partial(forward, variables)
            outputs, statistics, auxiliary_losses = (
                remat.in_segments(run, x) if settings.train.remat else run(x)
            )
            losses = sum(
                weight * task.loss(outputs.astype(jnp.float32), y, smoothing) for weight, y in targets
            )
            return sum(auxiliary_losses, jnp.asarray(losses)), statistics

        return jax.value_and_grad(loss_of, has_aux=True)(state.params)

    def accumulated(state: State, rngs: dict[str, Array], inputs: Array, targets: Targets) -> Any:
        """The same, a piece at a time. A piece has every so many examples, whatever the number of devices."""

        def add(sums: tuple, piece: Array) -> tuple[tuple, None]:
            def part(x: Array) -> Array:
                return x.reshape(-1, pieces, *x.shape[1:])[:, piece]

            (loss, statistics), gradients = sums
            keys = {name: jax.random.fold_in(key, piece) for name, key in rngs.items()}
            (more, statistics), steeper = gradient(
                state._replace(statistics=statistics), keys, part(inputs), [(w, part(y)) for w, y in targets]
            )
            loss, gradients = jax.tree.map(lambda a, b: a + b / pieces, (loss, gradients), (more, steeper))
            return ((loss, statistics), gradients), None

        zeros = (jnp.float32(0), state.statistics), jax.tree.map(jnp.zeros_like, state.params)
        return lax.scan(add, zeros, jnp.arange(pieces))[0]

    def step(state: State, batch: Batch) -> tuple[State, Float[Array, ""]]:
        key = jax.random.fold_in(jax.random.key(settings.seed), state.step)
        augment_key, mixup_key, shared_key, device_key = jax.random.split(key, 4)
        rngs = {
            layers.SHARED_RNG: shared_key,
            "dropout": jax.random.fold_in(device_key, lax.axis_index(BATCH_AXIS)),
        }

        inputs = augment.augment(augment_key, batch.inputs, batch.turns, settings.augment, spec)
        truth = augment.follow(augment_key, batch.targets, batch.turns, settings.augment)
        if scale < 1:
            shape = len(inputs), *augment.shrunk(spec.shape, scale)
            inputs = jax.image.resize(inputs, shape, "bilinear", antialias=False)
            truth = jax.image.resize(truth, shape[:-1], "nearest") if truth.ndim == 3 else truth
        targets: Targets = [(1, truth)]
        if settings.augment.mixup:
            inputs, weight = augment.mixup(mixup_key, inputs, settings.augment.mixup)
            targets = [(weight, truth), (1 - weight, layers.previous_examples(truth))]

        (loss, statistics), gradients = (accumulated if pieces > 1 else gradient)(
            state, rngs, inputs, targets
        )
        loss, gradients = lax.pmean((loss, gradients), BATCH_AXIS)
        # Flax's own BatchNorm, in a user's module, has seen only this device's share.
        statistics = jax.tree.map(
            lambda x: lax.pmean(x, BATCH_AXIS) if x.dtype.kind == "f" else x, statistics
        )

        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        return State(state.step + 1, params, statistics, state.frozen, optimizer_state), loss

    return step


def _holding_statistics(frozen: network.Variables) -> AbstractContextManager:
    """A frozen BatchNorm normalises by its running statistics, in training too."""
    held = {path[1:-1] for path in network.flat(frozen) if path[0] == "batch_stats"}

    def hold(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        layer = context.module
        if context.method_name == "__call__" and layer.path in held:
            if isinstance(layer, layers.BatchNorm):
                return call(args[0], train=False)
            if isinstance(layer, nn.BatchNorm):
                return layer.clone(parent=None, use_running_average=True).apply(layer.variables, args[0])
        return call(*args, **kwargs)

    return nn.intercept_methods(hold) if held else nullcontext()
