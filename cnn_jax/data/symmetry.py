"""Which ways data can be turned or mirrored and still look like itself."""

import numpy as np
from jaxtyping import Float

_LEAST_EXAMPLES = 80  # of each class. With fewer, chance alone would often pass the next limit
_MOST_BIAS = 0.4  # of a measure's mean change under a turn, in deviations. Photographs of pets have 0.55
_MOST_LEAN = 0.3


def has_no_up(pictures: Float[np.ndarray, "n side side"], labels: np.ndarray) -> bool:
    """Whether each class looks the same after a quarter or a half turn, as cells and galaxies do.

    Photographs and writing do not, nor do classes that stand for a direction or a place.
    """
    upright = _layout(pictures)
    for turns in (1, 2):
        changes = upright - _layout(np.rot90(pictures, turns, (1, 2)))
        for label in np.unique(labels):
            own = changes[labels == label]
            if len(own) < _LEAST_EXAMPLES or (np.abs(own.mean(0)) > _MOST_BIAS * own.std(0) + 1e-6).any():
                return False
    return True


def has_no_side(masks: list[np.ndarray], classes: int) -> bool:
    """Whether no class of these masks keeps to one side, as the left lung does."""
    left, right = (
        np.sum(
            [np.bincount(np.array_split(mask, 2, 1)[half].ravel() + 1, None, classes + 1) for mask in masks],
            0,
        )
        for half in (0, 1)
    )
    return bool((np.abs(left - right) <= _MOST_LEAN * (left + right))[1:].all())


def _layout(pictures: np.ndarray) -> Float[np.ndarray, "n measures"]:
    """Where each picture has its brightness and its edges, and which ways the edges run and face."""
    down, across = np.gradient(pictures, axis=(1, 2))
    strength = np.sqrt((down**2 + across**2).mean((1, 2), keepdims=True)) + 1e-9
    slope = (across + 1j * down) / strength
    waves = [(slope / (np.abs(slope) + 1e-9)) ** order * np.abs(slope) ** 2 for order in (1, 2, 3)]
    maps = [pictures, np.abs(slope), *(wave.real for wave in waves), *(wave.imag for wave in waves)]
    y, x = np.meshgrid(*[np.linspace(-1, 1, pictures.shape[1])] * 2, indexing="ij")
    places = np.stack([x**0, x, y, x * y, x**2 - y**2], -1)
    return np.concatenate([np.tensordot(values, places, 2) / x.size for values in maps], 1)
