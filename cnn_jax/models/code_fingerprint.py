"""Hashes of the operations that a module traces to, by which an edit to its code is detected.

A checkpoint holds no code, and an edit such as tanh for ReLU leaves the model's name, options and parameter
shapes unchanged. It does change the jaxpr, while comments, formatting and renamed variables do not. A jaxpr
also depends on the backend and on library versions, so hashes are comparable only within one environment.
"""

import hashlib
import importlib.metadata
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from jax.extend import core

from cnn_jax import layers
from cnn_jax.models import network

TRACED_BATCH_SIZE = 2
MEMORY_ADDRESS = re.compile(r"0x[0-9a-f]+")


def compute_code_fingerprint(
    module: nn.Module, input_shape: tuple[int, ...], variable_shapes: network.Variables
) -> dict[str, str]:
    """Return the environment, and the hashes of initialisation with inference, and of the training pass."""

    def apply_in_training(x: jax.Array, key: jax.Array, variables: network.Variables) -> Any:
        rngs = dict.fromkeys(("dropout", layers.SHARED_RNG), key)
        return network.apply(module, variables, x, True, rngs=rngs, mutable=True)

    return {
        "environment": describe_environment(),
        "inference": hash_inference(module, input_shape),
        "training": _hash_trace(apply_in_training, input_shape, variable_shapes),
    }


def hash_inference(module: nn.Module, input_shape: tuple[int, ...]) -> str:
    """Initialisation runs the inference pass, so one trace covers both."""
    return _hash_trace(lambda x, key: network.initialize(module, x, key), input_shape)


def describe_environment() -> str:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("cnn-jax", "jax", "flax")]
    options = [jax.default_backend(), np.dtype(jax.numpy.result_type(float)).name]
    options += ["stock layers"] * (os.environ.get("CNN_JAX_STOCK_LAYERS") == "1")
    return ", ".join(versions + options)


def is_comparable(fingerprint: Mapping[str, str] | None) -> bool:
    """Whether a stored fingerprint, which formats 1 to 4 lack, was computed in the current environment."""
    return fingerprint is not None and fingerprint["environment"] == describe_environment()


def _hash_trace(function: Callable, input_shape: tuple[int, ...], *arguments: Any) -> str:
    x = jax.ShapeDtypeStruct((TRACED_BATCH_SIZE, *input_shape), np.float32)
    key = jax.eval_shape(jax.random.key, 0)
    with jax.default_matmul_precision("highest"):
        traced = jax.make_jaxpr(function, axis_env=[(layers.BATCH_AXIS, 1)])(x, key, *arguments)
    return _hash_jaxpr(traced, {})


def _hash_jaxpr(jaxpr: Any, cache: dict[int, str]) -> str:
    """JAX's printer is not used: its text depends on which nested jaxprs its caches happen to share."""
    if id(jaxpr) not in cache:
        text = "\n".join(_describe_jaxpr(jaxpr, cache))
        cache[id(jaxpr)] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return cache[id(jaxpr)]


def _describe_jaxpr(traced: Any, cache: dict[int, str]) -> Iterator[str]:
    jaxpr = getattr(traced, "jaxpr", traced)
    yield from map(_describe_constant, getattr(traced, "consts", ()))
    indices = {variable: index for index, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def describe_operand(operand: Any) -> str:
        return (
            _describe_constant(operand.val) if isinstance(operand, core.Literal) else f"%{indices[operand]}"
        )

    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from map(describe_operand, equation.invars)
        for name, value in sorted(equation.params.items()):
            yield f"{name}={_describe_parameter(value, cache)}"
        for variable in equation.outvars:
            indices[variable] = len(indices)
    yield from map(describe_operand, jaxpr.outvars)


def _describe_parameter(value: Any, cache: dict[int, str]) -> str:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return _hash_jaxpr(value, cache)
    if isinstance(value, tuple | list):
        return str([_describe_parameter(item, cache) for item in value])
    # The description of a function names its file, and those of shardings and meshes name the devices.
    is_jax_internal = type(value).__module__.startswith(("jax._src.linear_util", "jaxlib", "jax.sharding"))
    is_mesh = "Mesh" in type(value).__name__ or "Sharding" in type(value).__name__
    return "" if callable(value) or is_jax_internal or is_mesh else MEMORY_ADDRESS.sub("", repr(value))


def _describe_constant(value: Any) -> str:
    """Floats are rounded, since another machine may compute a constant with other last bits."""
    if jax.dtypes.issubdtype(getattr(value, "dtype", np.float32), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = array.astype(np.float32).view(np.uint32) >> 8
    return f"{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"
