"""3x3 convolution by Winograd's method, which takes 36 multiplications for a 4x4 tile in place of 144.

Lavin and Gray 2016, "Fast algorithms for convolutional neural networks". A few tiles at a time are
transformed, multiplied and transformed back, so their spectra never leave the cache.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array

from cnn_jax.layers.cpu.emit import Index, Value, View, blocks, loop, unravel
from cnn_jax.layers.cpu.geometry import Geometry, Pair
from cnn_jax.layers.cpu.launch import ZEROS, Shape, launch
from cnn_jax.layers.cpu.machine import CACHE_LINE
from cnn_jax.layers.cpu.product import Axis, copy, product, vectors
from cnn_jax.layers.cpu.split import Split, add_up

# For each side of a tile, where the polynomials are evaluated. Points near 1 keep the rounding error small.
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 0.5), 4: (0, 0.625, -0.625, 1.5, -1.5)}

Grid = list[list[View]]


def suits(g: Geometry) -> bool:
    return g.size == (3, 3) and g.strides == (1, 1) and g.dense and _Tiling.best(g).cost < g.flops


def forward(g: Geometry, x: Array, kernel: Array, mirrored: bool = False) -> Array:
    tiling, channels = _Tiling.best(g), g.x[3]
    for_x, for_kernel, for_y = tiling.matrices()
    split, chunks, tiles, spectra = tiling.plan(chunk_tiles=24)

    def body(task: Index, x: View, kernel: View, y: View, ks: View, xs: View, ys: View, spare: View) -> None:
        kernel = split.band(task, kernel[::-1, ::-1].transposed() if mirrored else kernel)
        y = split.band(task, y)
        if mirrored:
            copy(kernel, kernel := spare)
        for c in loop(channels):
            _transform(for_kernel, _grid(kernel[:, :, c]), _spectrum(ks, c))
        for chunk in split.share(task, chunks):
            for t in loop(tiles):
                _transform(for_x, tiling.in_x(x, chunk * tiles + t), _spectrum(xs, t))
            for p in loop(tiling.points):
                product(xs[p].at, ks[p], ys[p].at, tiles, [Axis(channels, 1, split.width)])
            for t in loop(tiles):
                _transform(for_y.T, _spectrum(ys, t), tiling.in_y(y, chunk * tiles + t, outside=spare))

    return launch(body, split.tasks, [x, kernel], g.y, [*spectra, (3, 3, channels, split.width)])


def input_gradient(g: Geometry, kernel: Array, dy: Array) -> Array:
    """A convolution of `dy` with the mirrored kernel."""
    padding = [(2 - before, 2 - after) for before, after in g.padding]
    return forward(Geometry.of(g.y, (3, 3, g.y[3], g.x[3]), (1, 1), padding), dy, kernel, mirrored=True)


def kernel_gradient(g: Geometry, x: Array, dy: Array) -> Array:
    """The transpose of `forward`, step for step."""
    tiling, channels = _Tiling.best(g), g.x[3]
    for_x, for_kernel, for_y = tiling.matrices()
    split, chunks, tiles, spectra = tiling.plan(chunk_tiles=48)

    def body(task: Index, x: View, dy: View, shares: View, ks: View, xs: View, ys: View) -> None:
        dy, share = split.band(task, dy), split.band(task, shares[split.part(task)])
        copy(None, ks)
        for chunk in split.share(task, chunks):
            for t in loop(tiles):
                _transform(for_x, tiling.in_x(x, chunk * tiles + t), _spectrum(xs, t))
                _transform(for_y, tiling.in_y(dy, chunk * tiles + t, outside=ZEROS), _spectrum(ys, t))
            for p in loop(tiling.points):
                product(xs[p, 0].at, ys[p], ks[p].at, channels, [Axis(tiles, channels, split.width)], True)
        for c in loop(channels):
            _transform(for_kernel.T, _spectrum(ks, c), _grid(share[:, :, c]))

    return add_up(launch(body, split.tasks, [x, dy], (split.parts, *g.kernel), spectra))


@dataclass(frozen=True)
class _Tiling:
    """The square tiles that cover y."""

    g: Geometry
    side: int

    @classmethod
    def best(cls, g: Geometry) -> "_Tiling":
        return min((cls(g, side) for side in _POINTS), key=lambda tiling: tiling.cost)

    @property
    def grid(self) -> tuple[int, ...]:
        return self.g.x[0], *(math.ceil(side / self.side) for side in self.g.sides)

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def cost(self) -> int:
        """The FLOPs of a direct convolution that takes as long. The constants are measured."""
        tiles, (inputs, outputs) = math.prod(self.grid), self.g.kernel[2:]
        transforms = 8 * tiles * (max(inputs, 16) + max(outputs, 16)) + 4 * inputs * outputs
        return 2 * self.points * (tiles * inputs * outputs + transforms)

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For x, the kernel and y. Toom and Cook multiply polynomials: evaluate, multiply, interpolate.

        That is a convolution, and a layer's correlation is its transpose.
        """

        def evaluation(terms: int) -> np.ndarray:  # at the points and at infinity
            return np.vstack([np.vander(_POINTS[self.side], terms, increasing=True), np.eye(terms)[-1]])

        for_x = np.linalg.inv(evaluation(self.side + 2)).T.round(12)
        # A weight of 1 saves a multiplication, and the kernel's matrix makes up for it.
        scale = np.array([[row[row != 0][-1]] for row in for_x])
        return (for_x / scale).round(9), evaluation(3) * scale, evaluation(self.side)

    def plan(self, chunk_tiles: int) -> tuple[Split, int, int, list[Shape]]:
        """The tasks, the chunks, the tiles in a chunk, and the shapes of the three spectra."""
        chunks = math.ceil(math.prod(self.grid) / chunk_tiles)
        tiles, channels = math.ceil(math.prod(self.grid) / chunks), self.g.x[3]
        split = Split.of(self.g.y[3], chunks, self.cost, per_thread=2)
        sides = (channels, split.width), (tiles, channels), (tiles, split.width)
        return split, chunks, tiles, [(self.points, *pair) for pair in sides]

    def in_x(self, x: View, tile: Index) -> Grid:
        return self._pixels(x, tile, self.side + 2, (self.g.padding[0][0], self.g.padding[1][0]), ZEROS)

    def in_y(self, y: View, tile: Index, outside: View) -> Grid:
        return self._pixels(y, tile, self.side, (0, 0), outside)

    def _pixels(self, images: View, tile: Index, side: int, margins: Pair, outside: View) -> Grid:
        image, row, column = unravel(tile, self.grid)
        top, left = row * self.side - margins[0], column * self.side - margins[1]
        corner = images[image].at(top, left)
        # The tile below is needed soon, and the CPU does not foresee reads that skip about like these.
        for c, _ in blocks(images.shape[3], CACHE_LINE):
            for i, j in np.ndindex(self.side, self.side):
                corner[side + i, j, c].prefetch()
        return images[image].window(top, left, (side, side), outside, wanted=image < images.shape[0])


def _grid(view: View) -> Grid:
    return [[view[i, j] for j in range(view.shape[1])] for i in range(view.shape[0])]


def _spectrum(spectra: View, index: Index) -> Grid:
    side, first = math.isqrt(spectra.shape[0]), spectra[:, index]
    return [[first[i * side + j] for j in range(side)] for i in range(side)]


def _transform(matrix: np.ndarray, sources: Grid, targets: Grid) -> None:
    """targets = matrix @ sources @ matrix.T, for each channel."""
    for c, width in vectors(sources[0][0].shape[0]):
        half = [_mix(matrix, [source[c].load(width) for source in row]) for row in sources]
        for j, column in enumerate(zip(*half, strict=True)):
            for i, value in enumerate(_mix(matrix, column)):
                targets[i][j][c].store(value)


def _mix(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """matrix @ values. The rows for the points p and -p share their sums of even and of odd terms."""

    @functools.cache
    def total(*terms: tuple[int, float]) -> Value:
        if terms[-1][1] < 0:
            return total(*((i, -weight) for i, weight in terms)) * -1
        ones_first = sorted(terms, key=lambda term: term[1] != 1)
        first, *rest = (values[i] * weight for i, weight in ones_first)
        return sum(rest, first)

    results = []
    for row in matrix.tolist():
        halves = [[(i, row[i]) for i in range(parity, len(row), 2) if row[i]] for parity in (0, 1)]
        first, *rest = (total(*terms) for terms in halves if terms)
        results.append(sum(rest, first))
    return results
