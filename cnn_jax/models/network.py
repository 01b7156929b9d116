"""Calling any Linen module the same way, whether it is built in or a user's own."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util
from flax.core import DenyList
from jaxtyping import Array, Key

from cnn_jax.errors import TooSmallError, UserError
from cnn_jax.layers import ACTIVATIONS, PERTURBATIONS
from cnn_jax.models import lora, sown_losses, train_flags
from cnn_jax.specs import format_shape

Variables = dict[str, Any]
Path = tuple[str, ...]  # of an array in a tree, or of a layer in a network
TRANSIENT_COLLECTIONS = (ACTIVATIONS, PERTURBATIONS, "intermediates")  # never stored or trained


def apply(
    module: nn.Module, variables: Mapping[str, Any], x: Array, train: bool = False, **options: Any
) -> Any:
    """`module.apply`, with any low-rank updates, and with the module's train flags set from `train`.

    By default a GPU rounds the factors of a float32 product to 11 bits, and a TPU to 8. Only training may.
    """
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    with (
        jax.default_matmul_precision(chosen or (None if train else "highest")),
        nn.intercept_methods(lora.interceptor) if lora.present(variables) else contextlib.nullcontext(),
    ):
        flags = train_flags.get_flag_arguments(module, train)
        return train_flags.set_flag_fields(module, train).apply(variables, x, **flags, **options)


def initialize(module: nn.Module, x: Array, key: Key[Array, ""]) -> Variables:
    """Fresh variables, which may depend on the examples. Under `jax.jit` the forward pass is dropped."""
    return _initialize(module, x, key)[1]


def variable_shapes(
    module: nn.Module, name: str, input_shape: tuple[int, ...], outputs: int, masks: bool = False
) -> Variables:
    """The variables' shapes, found without computing. Refuses a network that does not fit the data."""
    kinds = {1: "1-D signals", 2: "images"}
    axes, shape = len(input_shape) - 1, format_shape(input_shape)
    if (wanted := getattr(getattr(module, "backbone", module), "spatial_axes", axes)) != axes:
        other = "signal_cnn, conv1d or mlp" if axes == 1 else "vgg, for one"
        raise UserError(
            f"{name} takes {kinds[wanted]}, but the data holds {kinds[axes]} of shape {shape}. "
            f"Set model.name to {other}."
        )

    def refuse_empty(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        if any(getattr(arg, "size", 1) == 0 for arg in args):
            raise TooSmallError
        return call(*args, **kwargs)

    try:
        with nn.intercept_methods(refuse_empty):
            result, variables = jax.eval_shape(
                lambda: _initialize(module, jnp.zeros((1, *input_shape), jnp.float32), jax.random.key(0))
            )
    except TooSmallError as error:
        raise UserError(
            f"Inputs of {shape} are too small for {name}, whose layers shrink them to nothing. "
            "Raise the image size (data.image_size in a config), or choose a shallower model."
        ) from error
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} cannot take inputs of {shape}: {' '.join(str(error).split())}") from error
    needed = (1, *input_shape[:-1], outputs) if masks else (1, outputs)
    if outputs and (found := getattr(result, "shape", type(result).__name__)) != needed:
        raise UserError(
            f"{name} returns {found} for one input, but this data needs {needed}. "
            "Give the module a num_classes field, which is then set from the data."
        )
    return variables


def count(tree: Any) -> int:
    """How many numbers a tree of arrays holds."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def flat(tree: Mapping[str, Any]) -> dict[Path, Any]:
    return traverse_util.flatten_dict(dict(tree))


def nested(arrays: Mapping[Path, Any]) -> Variables:
    return traverse_util.unflatten_dict(dict(arrays))


def _initialize(module: nn.Module, x: Array, key: Key[Array, ""]) -> tuple[Any, Variables]:
    module = train_flags.set_flag_fields(module, False)
    flags = train_flags.get_flag_arguments(module, False)
    with sown_losses.record_sow_calls() as sow_calls:
        outputs, variables = module.init_with_output(key, x, mutable=DenyList(TRANSIENT_COLLECTIONS), **flags)
    return outputs, sown_losses.remove_sown_values(variables, sow_calls)
