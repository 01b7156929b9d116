"""Gabor functions: stripes under a Gaussian window."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cnn_jax.errors import UnsuitedError
from cnn_jax.interpret.kernels import Kernels, main_colour

LEAST_FREE_SIDE = 5  # a smaller kernel has too few values to place the window too, which then stays fixed


@dataclass(frozen=True)
class GaborFits:
    """A row for each kernel."""

    orientation: np.ndarray  # of the stripes, from 0 to 180 degrees anticlockwise from the horizontal
    wavelength: np.ndarray  # in pixels
    phase: np.ndarray  # in degrees: 0 and 180 are a bright and a dark line, and 90 and 270 are edges
    explained: np.ndarray  # the share of the kernel's sum of squares
    kernels: Kernels = field(repr=False)  # the fits themselves, in colour


def gabor_bank(
    size: int = 7, orientations: int = 8, wavelengths: Sequence[float] = (), phases: Sequence[float] = (0, 90)
) -> Kernels:
    """Grey, with orientation changing fastest and wavelength slowest. Default wavelengths suit the size."""
    bank = []
    for wavelength, phase, turn in itertools.product(
        wavelengths or dict.fromkeys([max(size / 2, 3), max(size, 3)]), phases, range(orientations)
    ):
        shape = np.array([np.pi * turn / orientations, 1 / wavelength, 0, 0, size / 4, size / 4])
        bank.append(_waves(shape, (size, size)) @ [np.cos(np.deg2rad(phase)), np.sin(np.deg2rad(phase))])
    return np.reshape(bank, (-1, size, size, 1))


def fit_gabors(kernels: Kernels) -> GaborFits:
    """By least squares, each in one mix of the channels."""
    if kernels.ndim != 4 or min(kernels.shape[1:3]) < 2:
        raise UnsuitedError("A Gabor fit needs an image's kernels, of at least 2x2 pixels.")
    rows = []
    for kernel in kernels:
        pattern, mix = main_colour(kernel)
        shape = _fit(pattern / (np.abs(pattern).max() or 1))
        shape[0] %= np.pi
        waves = _waves(shape, pattern.shape)
        even, odd = np.linalg.lstsq(waves, pattern.ravel(), 1e-6)[0]
        fitted = (waves @ [even, odd]).reshape(*pattern.shape, 1) * mix
        explained = np.square(fitted).sum() / (np.square(kernel, dtype=float).sum() or 1)
        rows.append(
            (np.rad2deg(shape[0]), 1 / shape[1], np.rad2deg(np.arctan2(odd, even)) % 360, explained, fitted)
        )
    return GaborFits(*map(np.array, zip(*rows, strict=True)))


def _waves(shape: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The even and the odd function, as (..., pixels, 2).

    `shape` has the angle, the frequency, the centre's x and y, and the window's deviations along and across.
    """
    angle, frequency, right, up, length, width = np.moveaxis(shape, -1, 0)[..., None]
    rows, columns = np.indices(size).reshape(2, -1)
    x, y = columns - (size[1] - 1) / 2 - right, (size[0] - 1) / 2 - rows - up
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    wave = np.exp(2j * np.pi * frequency * across - ((along / length) ** 2 + (across / width) ** 2) / 2)
    return np.stack([wave.real, wave.imag], -1)


def _fit(pattern: np.ndarray) -> np.ndarray:
    """The best of a grid of angles and frequencies, refined. The amplitude and phase are a linear problem."""
    from scipy.optimize import least_squares

    side, values = max(pattern.shape), pattern.ravel()
    window = [0, 0, side / 2, side / 2]
    free = 6 if min(pattern.shape) >= LEAST_FREE_SIDE else 2
    if free == 6 and (energy := values**2).any():
        places = np.indices(pattern.shape).reshape(2, -1).T - (np.array(pattern.shape) - 1) / 2
        centre = np.average(places, 0, energy)
        spread = np.sqrt(np.average(np.square(places - centre).sum(1), 0, energy))
        window = [centre[1], -centre[0], max(spread, 0.6), max(spread, 0.6)]

    def misses(shapes: np.ndarray) -> np.ndarray:
        waves = _waves(shapes, pattern.shape)
        gram = waves.swapaxes(-1, -2) @ waves + 1e-9 * np.eye(2)
        return (waves @ np.linalg.solve(gram, (values @ waves)[..., None]))[..., 0] - values

    def slopes(part: np.ndarray) -> np.ndarray:
        steps = misses(np.append(part, start[free:]) + 1e-6 * np.eye(free + 1, 6, -1))
        return (steps[1:] - steps[0]).T / 1e-6

    lowest = 1 / (4 * side)
    tried = itertools.product(np.arange(16) * np.pi / 16, np.geomspace(2 * lowest, 0.48, 10))
    grid = np.array([[*pair, *window] for pair in tried])
    start = grid[np.square(misses(grid)).sum(1).argmin()]
    bounds = np.array(
        [[-np.inf, lowest, -side, -side, 0.3, 0.3], [np.inf, 0.71, side, side, 2 * side, 2 * side]]
    )
    found = least_squares(
        lambda part: misses(np.append(part, start[free:])), start[:free], slopes, bounds[:, :free], ftol=1e-4
    )
    return np.append(found.x, start[free:])
