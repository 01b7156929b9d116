"""The shapes of a convolution or a pool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]


@dataclass(frozen=True)
class Geometry:
    """The shapes of a 2-D convolution y = conv(x, kernel). A pool has those of a depthwise one."""

    x: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: Pair
    padding: Padding
    uniform: bool = False  # whether equal windows must give equal values, to the last bit

    @classmethod
    def of(cls, x: Sequence[int], kernel: Sequence[int], strides: Sequence[int], padding: Any) -> "Geometry":
        """`padding` holds amounts, or is a word such as SAME."""
        pads = (
            lax.padtype_to_pads(x[1:3], kernel[:2], strides, padding) if isinstance(padding, str) else padding
        )
        (top, bottom), (left, right) = pads
        amounts = (int(top), int(bottom)), (int(left), int(right))
        return cls(tuple(x), tuple(kernel), (int(strides[0]), int(strides[1])), amounts)

    @property
    def size(self) -> Pair:
        return self.kernel[0], self.kernel[1]

    @property
    def sides(self) -> Pair:
        """Of y."""
        rows, columns = (
            (self.x[1 + i] + sum(self.padding[i]) - self.kernel[i]) // self.strides[i] + 1 for i in (0, 1)
        )
        return rows, columns

    @property
    def y(self) -> tuple[int, ...]:
        return self.x[0], *self.sides, self.kernel[3]

    @property
    def groups(self) -> int:
        return self.x[3] // self.kernel[2]

    @property
    def dense(self) -> bool:
        return self.x[3] == self.kernel[2]

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.x[3] == self.kernel[3]

    @property
    def ordinary(self) -> bool:
        """Whether y holds something and the padding does not crop."""
        return min(self.sides) > 0 and min(*self.padding[0], *self.padding[1]) >= 0

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.y) * math.prod(self.kernel[:3])

    def stock(self, x: Array, kernel: Array) -> Array:
        """XLA's own convolution."""
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, self.strides, self.padding, None, None, layout, self.groups
        )


def pad(x: Array, padding: Sequence[Pair], value: float = 0) -> Array:
    """Pad the rows and columns. A negative amount crops."""
    return lax.pad(x, jnp.array(value, x.dtype), [(low, high, 0) for low, high in ((0, 0), *padding, (0, 0))])
