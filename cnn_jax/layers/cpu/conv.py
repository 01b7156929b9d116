"""Convolution as a JAX primitive, which picks its method only when it is compiled for a platform.

The sum of y * conv(x, kernel) is linear in each of x, kernel and y, and its gradient in any one of them is a
function of the other two. Those three functions are the convolution and its two gradients, and each is the
others' transpose. So one primitive gives derivatives of any order, in forward and in reverse mode.
"""

from typing import Any

import jax
from jax.interpreters import ad
from jaxtyping import Array

from cnn_jax.layers.cpu import direct, winograd
from cnn_jax.layers.cpu.geometry import Geometry
from cnn_jax.layers.cpu.primitive import primitive

_ROLES = ("x", "kernel", "y")


def _stock(a: Array, b: Array, *, geometry: Geometry, result: str) -> Array:
    if result == "y":
        return geometry.stock(a, b)
    linear = (lambda x: geometry.stock(x, a)) if result == "x" else (lambda kernel: geometry.stock(a, kernel))
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(getattr(geometry, result), a.dtype))(b)[0]


def _tuned(a: Array, b: Array, *, geometry: Geometry, result: str) -> Array:
    uniform = geometry.uniform and result == "y"
    method: Any = winograd if winograd.suits(geometry) and not uniform else direct
    functions = {"y": method.forward, "x": method.input_gradient, "kernel": method.kernel_gradient}
    return functions[result](geometry, a, b).astype(a.dtype)


def _transpose(cotangent: Array, a: Any, b: Any, *, geometry: Geometry, result: str) -> list[Any]:
    given = [role for role in _ROLES if role != result]
    arrays = {result: ad.instantiate_zeros(cotangent), given[0]: a, given[1]: b}

    def solve(wanted: str) -> Array:
        return conv_p.bind(
            *(arrays[role] for role in _ROLES if role != wanted), geometry=geometry, result=wanted
        )

    return [solve(role) if ad.is_undefined_primal(arrays[role]) else None for role in given]


# Takes the two arrays other than `result`, in the order of _ROLES.
conv_p = primitive("conv", _stock, _tuned, lambda a, b, *, geometry, result: getattr(geometry, result))
ad.defjvp(
    conv_p, lambda da, a, b, **p: conv_p.bind(da, b, **p), lambda db, a, b, **p: conv_p.bind(a, db, **p)
)
ad.primitive_transposes[conv_p] = _transpose
