"""The inner loops that the kernels share: a matrix product, its depthwise twin, and a copy."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cnn_jax.layers.cpu import machine
from cnn_jax.layers.cpu.emit import Index, Register, View, blocks, constant, loop
from cnn_jax.layers.cpu.split import even_width

Rows = Callable[[Index], View]


class Axis(NamedTuple):
    """One that a product sums over: its length, and its stride in `a` and in `b`."""

    length: int
    a: int
    b: int


def product(a: Rows, b: View, c: Rows, rows: int, over: Sequence[Axis], add: bool = False) -> None:
    """c(row)[column] = the sum of a(row)[0] * b[column]. With `add`, on top of what c holds.

    A block of c stays in registers, so each value that is loaded serves several multiplications.
    """
    for left, width in blocks(b.shape[-1], _block_width(b.shape[-1])):
        pieces = _pieces(width)
        for top, height in blocks(rows, block_height(width)):
            sources = [a(top + i) for i in range(height)]
            targets = [c(top + i).moved(left) for i in range(height)]
            sums = {(i, j): _start(targets[i].moved(j), n, add) for i in range(height) for j, n in pieces}
            for a_offset, b_offset in _offsets(over):
                factors = {j: b.moved(left + b_offset).moved(j).load(n) for j, n in pieces}
                for i, source in enumerate(sources):
                    repeated = {n: source.moved(a_offset).repeat(n) for n in {n for _, n in pieces}}
                    for j, n in pieces:
                        sums[i, j].value += repeated[n] * factors[j]
            for (i, j), total in sums.items():
                targets[i].moved(j).store(total.value)


def depthwise_product(a: Rows, b: View, c: Rows, rows: int, over: Sequence[Axis], add: bool = False) -> None:
    """As `product`, but of a(row)[column] * b[column]."""
    for column, width in vectors(b.shape[-1]):
        for top, height in blocks(rows, block_height(b.shape[-1])):
            sources, targets = ([row(top + i).moved(column) for i in range(height)] for row in (a, c))
            sums = [_start(target, width, add) for target in targets]
            for a_offset, b_offset in _offsets(over):
                factor = b.moved(column + b_offset).load(width)
                for source, total in zip(sources, sums, strict=True):
                    total.value += source.moved(a_offset).load(width) * factor
            for target, total in zip(targets, sums, strict=True):
                target.store(total.value)


def copy(source: View | None, target: View) -> None:
    """Without a source, zeros."""
    if source and len(target.shape) == 2 and source.strides[1] != 1:  # transposing, a cache line at a time
        for top, height in blocks(target.shape[0], machine.CACHE_LINE):
            for column in loop(target.shape[1]):
                for i in range(height):
                    target.at(top, column)[i].store(source.at(top, column)[i].load(1))
    elif len(target.shape) > 1:
        for row in loop(target.shape[0]):
            copy(source and source[row], target[row])
    else:
        for left, width in blocks(target.shape[0], 4 * machine.LANES):
            for j, n in _pieces(width):
                target[left + j].store(source[left + j].load(n) if source else constant(0, n))


def vectors(channels: int) -> Iterator[tuple[Index, int]]:
    """A loop over the channels, as the start and width of each vector."""
    return blocks(channels, machine.LANES)


def block_height(columns: int) -> int:
    """The rows of c that fit in the registers, beside one row of b and one value of a."""
    across = math.ceil(_block_width(columns) / machine.LANES)
    return min((machine.REGISTERS - across - 1) // across // 2 * 2, 12)


def _block_width(columns: int) -> int:
    return even_width(columns, machine.LANES * machine.REGISTERS // 8)


def _pieces(width: int) -> list[tuple[int, int]]:
    return [(start, min(machine.LANES, width - start)) for start in range(0, width, machine.LANES)]


def _start(target: View, width: int, add: bool) -> Register:
    return Register(target.load(width) if add else constant(0, width))


def _offsets(axes: Sequence[Axis], a: Index = 0, b: Index = 0) -> Iterator[tuple[Index, Index]]:
    """Nested loops, as how far `a` and `b` have moved."""
    if not axes:
        yield a, b
        return
    for i in loop(axes[0].length):
        yield from _offsets(axes[1:], a + i * axes[0].a, b + i * axes[0].b)
