"""A trained network as one argument of a compiled function, with every activation by name."""

import collections
import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jaxtyping import Array

from cnn_jax import layers
from cnn_jax.data import preprocess, views
from cnn_jax.errors import UnsuitedError, UserError, unknown
from cnn_jax.interpret import ties
from cnn_jax.models import graph, lora, network, reach
from cnn_jax.specs import DataSpec

Shape = tuple[int, ...]
BRANCH, SKIP = "/branch", "/skip"  # how the two sides of a residual sum are named
_LAYER = "/"  # ends the name under which a layer's output is tapped


class Trained(Protocol):
    """What `cnn_jax.load` gives."""

    module: nn.Module
    variables: network.Variables
    spec: DataSpec

    def examples(self, data: Any = None) -> Any: ...


Twin = TypeVar("Twin", bound=Trained)
Given = TypeVar("Given")


class Net(struct.PyTreeNode):
    variables: network.Variables
    module: nn.Module = struct.field(pytree_node=False)
    spec: DataSpec = struct.field(pytree_node=False)
    keeps_ties: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(cls, model: "Trained | Net") -> "Net":
        """In float64 if JAX's 64-bit mode is on."""
        variables = lora.merge(loaded(model).variables)
        if (kind := jnp.result_type(float)) != np.float32:
            variables = jax.tree.map(lambda x: x.astype(kind) if x.dtype.kind == "f" else x, variables)
        return cls(variables, model.module, model.spec)

    @jax.jit
    def normalize(self, pixels: Any) -> Array:
        return preprocess.normalize(pixels, self.spec.input).astype(float)

    def single(self, x: Array) -> Array:
        """The outputs for normalised inputs as they are."""
        apply = functools.partial(network.apply, self.module, self.variables)
        return ties.kept(apply, x) if self.keeps_ties else apply(x)

    def outputs(self, x: Array) -> Array:
        """As `predict` has them, which are calibrated and may be a mean over several views."""
        return self.spec.calibration.apply(views.average(self.single, x, self.spec.input))

    def run(self, x: Array, edit: layers.Edit = lambda name, y: y) -> tuple[Array, dict[str, Array]]:
        """The outputs, and every activation by its `key`, after `edit` has had its turn with each."""
        order: dict[str, None] = {}

        def visit(name: str, y: Array) -> Array:
            order[name] = None
            return edit(name, y)

        with layers.editing(visit), nn.intercept_methods(_tap_layer):
            outputs, collected = network.apply(self.module, self.variables, x, mutable=layers.ACTIVATIONS)
        found = layers.by_name(collected.get(layers.ACTIVATIONS, {}))
        return outputs, collections.OrderedDict((name, found[name]) for name in order if name in found)

    @functools.partial(jax.jit, static_argnums=2)
    def read(self, x: Array, keys: tuple[str, ...]) -> list[Array]:
        found = self.run(x)[1]
        return [found[key] for key in keys]

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of every activation for one example, by key, in the order in which they are computed."""
        found = _activations.eval_shape(self, self.example)
        return {key: y.shape[1:] for key, y in found.items() if y.ndim > 1}

    def key(self, name: str) -> str:
        """For the name of a tap, or else of a layer, as `summary` lists them."""
        for key in (name, name + _LAYER):
            if key in self.shapes:
                return key
        raise unknown("layer", name, dict.fromkeys([*self.stages, *map(name_of, self.shapes)]))

    def named(
        self, given: str | Sequence[str] | None, default: list[str]
    ) -> tuple[list[str], tuple[str, ...]]:
        """Some names, and their keys."""
        names = [given] if isinstance(given, str) else list(dict.fromkeys(given or default))
        return names, tuple(map(self.key, names))

    @property
    def stages(self) -> list[str]:
        """The taps outside residual blocks. Of a module that has none, its outermost layers."""
        taps = [key for key in self.shapes if not key.endswith((_LAYER, BRANCH, SKIP))]
        outermost = [name_of(key) for key in self.shapes if key.count(_LAYER) == 1 and key.endswith(_LAYER)]
        return (
            taps if set(taps) - {"features"} else list(dict.fromkeys([*outermost[:-1], *taps])) or outermost
        )

    @property
    def maps(self) -> list[str]:
        """The stages that have places. `features` is left out where it only repeats one."""
        found = [name for name in self.stages if self.is_map(self.key(name))]
        return [name for name in found if name != "features"] or found

    def is_map(self, key: str) -> bool:
        return len(self.shapes[key]) == len(self.spec.input.shape)

    def map_key(self, name: str | None, purpose: str, default: Callable[[list[str]], str]) -> str:
        """For a named map, or for the one that `default` picks from `maps`."""
        if name is None and not self.maps:
            raise UnsuitedError(f"{purpose} needs a feature map, and {self.kind} has none.")
        if not self.is_map(key := self.key(default(self.maps) if name is None else name)):
            raise UnsuitedError(f"{purpose} needs a feature map, and {name} is not one.")
        return key

    def reaches(self, keys: tuple[str, ...]) -> list[reach.Reach]:
        traced = graph.trace(lambda x: self.read(x, keys), self.example)
        found = reach.of_nodes(traced)
        return [found.get(node) for node in traced.outputs]

    @property
    def kind(self) -> str:
        return "this " + type(getattr(self.module, "backbone", None) or self.module).__name__

    def need_head(self) -> None:
        if not self.spec.classes:
            raise UnsuitedError("These weights have no classes, so they make no prediction.")

    def batch_size(self, asked: int | None, count: int, shape: Shape = ()) -> int:
        """For so many inputs. Powers of two let calls with any count share a few compiled sizes."""
        if asked is not None and asked < 1:
            raise UserError(f"The batch size must be at least 1, not {asked}.")
        usual = min(64, 4 * layers.inference_batch_size(shape or self.spec.input.shape))
        return asked or min(usual, 1 << (count - 1).bit_length())

    @property
    def example(self) -> Any:
        return jax.ShapeDtypeStruct((1, *self.spec.input.shape), jnp.result_type(float))


def loaded(model: Given) -> Given:
    """Refuses what is easily taken for a model: its path, or the run that trained it."""
    if isinstance(model, str | Path):
        raise UserError(f"This takes a loaded model, not its name. Give cnn_jax.load({str(model)!r}).")
    if not hasattr(model, "variables"):
        raise UserError(
            f"This takes a model, not {type(model).__name__}. Give cnn_jax.load(...), or a run's .model."
        )
    return model


def name_of(key: str) -> str:
    return key.removesuffix(_LAYER)


def padded(batch: np.ndarray, size: int) -> np.ndarray:
    """Filled up by repeating itself."""
    return batch if len(batch) == size else batch[np.arange(size) % len(batch)]


def evenly(count: int, most: int) -> int:
    """The batch size, from over half of `most` up to it, with which `count` needs the least padding."""
    return min(count, min(range(most, most // 2, -1), key=lambda size: -count % size))


def randomized(model: Twin, seed: int = 0) -> Twin:
    """A copy with the values of each kernel shuffled. A map that looks the same on it explains nothing."""
    rng, twin = np.random.default_rng(seed), copy.copy(loaded(model))
    variables = lora.merge(model.variables)
    shuffled = jax.tree.map(
        lambda x: rng.permutation(np.ravel(x)).reshape(x.shape) if x.ndim > 1 else x, variables["params"]
    )
    twin.variables = variables | {"params": jax.device_put(shuffled)}
    return twin


@jax.jit
def _activations(net: Net, x: Array) -> dict[str, Array]:
    return net.run(x)[1]


def _tap_layer(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    y = call(*args, **kwargs)
    named = context.method_name == "__call__" and context.module.path and isinstance(y, jax.Array)
    return layers.tap(context.module, "", y) if named else y
