"""Low-rank updates to the convolutions and dense layers of any network (Hu et al. 2022).

A layer's parameters gain two factors, and it acts as if its kernel were `kernel + down @ up`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util
from jax import lax
from jaxtyping import Array

from cnn_jax.layers import Dense

FACTORS = DOWN, UP = "lora_down", "lora_up"


def present(variables: Mapping[str, Any]) -> bool:
    return any(path[-1] == UP for path in traverse_util.flatten_dict(dict(variables)))


def merge(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Variables, or a part of them, with each update added into its kernel."""
    if UP in tree:
        update = jnp.matmul(tree[DOWN], tree[UP], precision="highest")
        return {name: tree[name] for name in tree if name not in FACTORS} | {
            "kernel": tree["kernel"] + update
        }
    return {name: merge(part) if isinstance(part, Mapping) else part for name, part in tree.items()}


def interceptor(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    """For `nn.intercept_methods`. A layer runs on its merged kernel, which is the least work.

    The factors get their gradients through a narrow path beside it, so the kernel needs none.
    """
    layer = context.module
    if context.method_name != "__call__" or not layer.has_variable("params", UP):
        return call(*args, **kwargs)
    params, (x,) = layer.variables["params"], (*args, *kwargs.values())
    if isinstance(layer, nn.Conv) and (layer.feature_group_count > 1 or layer.mask is not None):
        return layer.clone(parent=None).apply({"params": merge(params)}, x)
    held = {name: lax.stop_gradient(params[name]) for name in FACTORS}
    y = layer.clone(parent=None).apply({"params": merge(params | held)}, x)
    # A copy of the layer has its stride, padding and dilation.
    narrow = layer.clone(parent=None, features=len(params[UP]), use_bias=False)
    hidden = narrow.apply({"params": {"kernel": params[DOWN]}}, lax.stop_gradient(x))
    widen = Dense(y.shape[-1], use_bias=False, parent=None)
    return _with_slope_of(y, jnp.asarray(widen.apply({"params": {"kernel": params[UP]}}, hidden), y.dtype))


@jax.custom_jvp
def _with_slope_of(y: Array, other: Array) -> Array:
    return y


_with_slope_of.defjvp(lambda primals, tangents: (primals[0], tangents[0] + tangents[1]))
