"""An operation with two forms: a tuned one for this CPU, and a stock one for everywhere else."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array


def primitive(
    name: str, stock: Callable[..., Array], tuned: Callable[..., Array], shape: Callable[..., tuple[int, ...]]
) -> Primitive:
    """All of a primitive but its derivatives. Its result has the type of its first argument."""
    new = Primitive(f"cnn_jax_{name}")

    @functools.cache
    def compiled(**params: Any) -> Callable[..., Array]:
        return jax.jit(functools.partial(new.bind, **params))

    def eagerly(*arrays: Array, **params: Any) -> Array:
        with jax.disable_jit(False):
            return compiled(**params)(*arrays)

    def on_cpu(context: Any, *arrays: Any, **params: Any) -> Any:
        # Kernels compute in float32, and exist only in this process.
        plain = (
            context.avals_in[0].dtype == np.float64 or context.module_context.lowering_parameters.for_export
        )
        return mlir.lower_fun(stock if plain else tuned, multiple_results=False)(context, *arrays, **params)

    new.def_impl(eagerly)
    new.def_abstract_eval(
        lambda *kinds, **params: kinds[0].update(shape=shape(*kinds, **params), weak_type=False)
    )
    batching.primitive_batchers[new] = lambda arrays, axes, **params: (
        jax.vmap(functools.partial(stock, **params), axes)(*arrays),
        0,
    )
    mlir.register_lowering(new, mlir.lower_fun(stock, multiple_results=False))
    mlir.register_lowering(new, on_cpu, platform="cpu")
    return new
