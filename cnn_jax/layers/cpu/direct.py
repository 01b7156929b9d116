"""A convolution of any size and stride, dense or depthwise, and its two gradients, as they are defined."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax.layers.cpu import machine
from cnn_jax.layers.cpu.emit import Index, View, at_most, loop, unravel
from cnn_jax.layers.cpu.geometry import Geometry, pad
from cnn_jax.layers.cpu.launch import launch
from cnn_jax.layers.cpu.product import Axis, block_height, copy, depthwise_product, product, vectors
from cnn_jax.layers.cpu.split import Split, add_up, divisor

_CHUNK_PIXELS = 256  # whose values stay in cache while a kernel gradient passes over them


def forward(g: Geometry, x: Array, kernel: Array) -> Array:
    split = Split.of(g.y[3], math.prod(g.y[:3]), g.flops, per_thread=4, banded=not g.depthwise)

    def body(task: Index, x: View, kernel: View, y: View, packed: View) -> None:
        _correlate(g, split, task, x, kernel, y, packed, g.strides)

    return launch(body, split.tasks, [pad(x, g.padding), kernel], g.y, [(1, *g.kernel[:3], split.width)])


def input_gradient(g: Geometry, kernel: Array, dy: Array) -> Array:
    """A stride-1 convolution of `dy` with the mirrored kernel.

    With strides, each phase of x (say, even rows and odd columns) meets its own part of the kernel. The
    phases are computed apart, where XLA would convolve over inserted zeros.
    """
    if g.x[3] <= 4 and not g.depthwise:
        return _scattered_input_gradient(g, kernel, dy)
    split = Split.of(g.x[3], math.prod(g.x[:3]), g.flops, per_thread=4, banded=not g.depthwise)
    strides, margins = np.array(g.strides), np.array(g.padding)[:, 0]
    before = np.maximum((np.array(g.size) - 1) // strides - margins // strides, 0)
    after = np.maximum((np.array(g.x[1:3]) - 1 + margins) // strides + 1 - g.sides, 0)
    down, across = g.strides

    def body(task: Index, dy: View, kernel: View, dx: View, packed: View) -> None:
        kernel = kernel if g.depthwise else kernel.transposed()
        for row, column in np.ndindex(min(down, g.x[1]), min(across, g.x[2])):
            skipped, first = divmod(margins + np.array([row, column]), strides)
            taps = kernel[first[0] :: down, first[1] :: across][::-1, ::-1]
            met = dy.at(0, *(before + skipped + 1 - taps.shape[:2]).tolist())
            _correlate(g, split, task, met, taps, dx[:, row::down, column::across], packed, (1, 1))

    padded = pad(dy, np.stack([before, after], 1).tolist())
    return launch(body, split.tasks, [padded, kernel], g.x, [(1, *g.size, g.y[3] // g.groups, split.width)])


def kernel_gradient(g: Geometry, x: Array, dy: Array) -> Array:
    images = divisor(g.x[0], _CHUNK_PIXELS // math.prod(g.sides))
    rows = divisor(g.sides[0], _CHUNK_PIXELS // g.sides[1])
    chunks, taps = (g.x[0] // images, g.sides[0] // rows), math.prod(g.kernel[:3])
    split = Split.of(g.y[3], math.prod(chunks), g.flops, per_thread=2, banded=not g.depthwise)
    multiply = depthwise_product if g.depthwise else product

    def add_chunk(x: View, dy: View, total: View) -> None:
        steps = x[:, :: g.strides[0], :: g.strides[1]].strides
        pixels = list(map(Axis, dy.shape[:3], steps, dy.strides))
        multiply(lambda tap: x[0, *unravel(tap, g.kernel[:3])], dy, total.at, taps, pixels, add=True)

    def body(task: Index, x: View, dy: View, shares: View, total: View, packed: View) -> None:
        dy = split.band(task, dy)
        copy(None, total)
        for chunk in split.share(task, math.prod(chunks)):
            i, j = unravel(chunk, chunks)
            here = dy.at(i * images, j * rows).sized(*packed.shape[1:])
            if split.bands > 1:
                copy(here, here := packed[0])
            add_chunk(x.at(i * images, j * rows * g.strides[0]), here, total[0])
        copy(total[0], split.band(task, shares[split.part(task)]))

    scratch = [(1, taps, split.width), (1, images, rows, g.sides[1], split.width)]
    shares = launch(body, split.tasks, [pad(x, g.padding), dy], (split.parts, taps, g.y[3]), scratch)
    return add_up(shares).reshape(g.kernel)


def _scattered_input_gradient(g: Geometry, kernel: Array, dy: Array) -> Array:
    """A few channels leave a vector almost empty, so each pixel of dy gives its whole window at once."""
    split, span = Split.of(g.x[3], g.x[0], g.flops, per_thread=4), g.size[1] * g.x[3]
    sides = [g.x[1 + i] + sum(g.padding[i]) for i in (0, 1)]

    def body(task: Index, dy: View, kernel: View, dx: View, windows: View) -> None:
        for image in split.share(task, g.x[0]):
            copy(None, dx[image])
            for row in loop(g.sides[0]):
                over = [Axis(g.y[3], 1, kernel.shape[1])]
                product(dy[image, row].at, kernel, windows[0].at, g.sides[1], over)
                for column in loop(g.sides[1]):
                    corner = dx[image].at(row * g.strides[0], column * g.strides[1] * g.x[3])
                    for i in range(g.size[0]):
                        for j, n in vectors(span):
                            corner[i, j].store(
                                corner[i, j].load(n) + windows[0, column, i * span + j].load(n)
                            )

    columns = kernel.reshape(-1, g.y[3]).T
    columns = jnp.pad(columns, ((0, 0), (0, -columns.shape[1] % machine.LANES)))
    shape = g.x[0], sides[0], sides[1] * g.x[3]
    dx = launch(body, split.tasks, [dy, columns], shape, [(1, g.sides[1], columns.shape[1])])
    return pad(dx.reshape(g.x[0], *sides, -1), np.negative(g.padding).tolist())


def _correlate(
    g: Geometry, split: Split, task: Index, x: View, kernel: View, y: View, packed: View, strides: tuple
) -> None:
    """One task's share of y, from an x that is already padded."""
    kernel, y = split.band(task, kernel), split.band(task, y)
    copy(kernel, kernel := View.dense(packed.address, kernel.shape))  # side by side, the weights stream well

    rows, columns, channels, _ = kernel.shape
    if g.depthwise:
        multiply, along = depthwise_product, Axis(columns, x.strides[2], split.width)
    else:
        multiply, along = product, Axis(columns * channels, 1, split.width)
    window = [Axis(rows, x.strides[1], kernel.strides[0]), along]
    corners = x[:, :: strides[0], :: strides[1]]
    pixels, height = math.prod(y.shape[:3]), block_height(split.width)
    for block in split.share(task, math.ceil(pixels / height)):
        # The last block repeats the last pixel.
        places = [unravel(at_most(block * height + i, pixels - 1), y.shape[:3]) for i in range(height)]
        sources: dict[Index, View] = {i: corners[*place] for i, place in enumerate(places)}
        targets: dict[Index, View] = {i: y[*place] for i, place in enumerate(places)}
        multiply(sources.__getitem__, kernel, targets.__getitem__, height, window)
