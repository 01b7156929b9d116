"""Tuning curves: a layer's answer to drawn edges, lines and curves at each angle."""

from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Array

from cnn_jax.errors import UnsuitedError, UserError
from cnn_jax.interpret.fields import middle_unit
from cnn_jax.interpret.net import Net, Trained, padded

KINDS = ("edge", "line", "curve")
_OFFSETS = (0, -0.5, 0.5)  # in distances between neighbouring units, of which the strongest counts


@dataclass(frozen=True)
class Tuning:
    """Angles run anticlockwise. At 0 an edge is horizontal and bright above, and a curve opens upwards."""

    layer: str
    angles: np.ndarray = field(repr=False)
    responses: dict[str, np.ndarray] = field(repr=False)  # by kind: (angles, channels), less a blank image's
    stimuli: dict[str, np.ndarray] = field(repr=False)  # by kind: (angles, height, width), from 0 to 1

    def preferred(self, kind: str) -> np.ndarray:
        """Each channel's best angle."""
        return self.angles[self.responses[kind].argmax(0)]

    def selectivity(self, kind: str) -> np.ndarray:
        """From 0 for a channel that answers all angles alike to 1 for one that answers a single one.

        It is one less the circular variance. For edges and lines, opposite angles count as the same.
        """
        strengths = np.maximum(self.responses[kind], 0)
        turns = np.exp((1j if kind == "curve" else 2j) * np.deg2rad(self.angles))
        return np.abs(turns @ strengths) / np.maximum(strengths.sum(0), 1e-12)


def tuning(
    model: Trained, layer: str | None = None, *, angles: int = 24, radius: float | None = None
) -> Tuning:
    """Of the middle units of a layer, or of the first stage. The usual `radius` is a fifth of the field."""
    net = Net.of(model)
    spec, key = net.spec.input, net.map_key(layer, "A tuning curve", lambda maps: maps[0])
    if len(sides := spec.shape[:-1]) != 2:
        raise UnsuitedError("Tuning curves are for images, and this model takes signals.")
    if not 1 <= angles <= 360 or (radius is not None and radius <= 0):
        raise UserError("The number of angles must be from 1 to 360, and the radius above 0.")
    (spans,), cells = net.reaches((key,)), np.array(net.shapes[key][:2])
    jump, centre, size = sides[0] / cells[0], (cells // 2 + 0.5) * sides / cells - 0.5, min(sides)
    if spans:
        jump, size = spans[0].jump, min(size, spans[0].pixels)
        centre = np.array([span.centre(n // 2) for span, n in zip(spans, cells, strict=True)])

    degrees = np.arange(angles) * 360 / angles
    rows, columns = (np.indices(sides) - centre[:, None, None]).astype(np.float32)
    drawn = np.array(
        [
            [
                [_draw(kind, columns, -rows, d, offset * max(jump, 2), size, radius) for d in degrees]
                for offset in _OFFSETS
            ]
            for kind in KINDS
        ],
        np.float32,
    )
    shown = np.concatenate([np.zeros((1, *sides), np.float32), drawn.reshape(-1, *sides)])
    count = net.batch_size(None, len(shown))
    answers = np.concatenate(
        [
            _answers(net, padded(shown[start : start + count], count), key)
            for start in range(0, len(shown), count)
        ]
    )
    responses = (answers[1 : len(shown)] - answers[0]).reshape(*drawn.shape[:3], -1).max(1)

    seen = tuple(slice(max(round(c - (size - 1) / 2), 0), round(c - (size - 1) / 2) + size) for c in centre)
    stimuli = {kind: images[0][(slice(None), *seen)] for kind, images in zip(KINDS, drawn, strict=True)}
    return Tuning(layer or net.maps[0], degrees, dict(zip(KINDS, responses, strict=True)), stimuli)


def _draw(
    kind: str, x: np.ndarray, y: np.ndarray, degrees: float, offset: float, size: int, radius: float | None
) -> np.ndarray:
    """Bright on dark, with borders one pixel wide. `x` and `y` run right and up from the unit's centre."""
    cos, sin = float(np.cos(np.deg2rad(degrees))), float(np.sin(np.deg2rad(degrees)))
    along, across = x * cos + y * sin, y * cos - x * sin - offset
    if kind == "edge":
        return np.clip(across + 0.5, 0, 1)
    if kind == "curve":  # half a circle, whose lowest point is the centre
        radius = radius or max(size / 5, 2)
        across = np.hypot(
            np.hypot(along, np.minimum(across - radius, 0)) - radius, np.maximum(across - radius, 0)
        )
    return np.clip(max(size / 40, 0.75) + 0.5 - np.abs(across), 0, 1)


@jax.jit(static_argnums=2)
def _answers(net: Net, shown: Array, key: str) -> Array:
    """Dark and bright are two deviations from the data's mean, as far as pixels go."""
    spec = net.spec.input
    ends = np.add(spec.mean, np.outer([-2, 2], spec.std)) * (spec.white or 1)
    dark, bright = np.broadcast_to(np.clip(ends, 0, spec.white) if spec.white else ends, (2, spec.shape[-1]))
    return middle_unit(net.read(net.normalize(dark + shown[..., None] * (bright - dark)), (key,))[0])
