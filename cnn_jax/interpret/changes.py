"""What becomes of a network's answers when its input is moved, turned, scaled or dimmed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array

from cnn_jax import tasks
from cnn_jax.data import masks
from cnn_jax.data.inputs import ImagesLike
from cnn_jax.errors import UserError, unknown
from cnn_jax.interpret import measure
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.images import Centre, Images
from cnn_jax.interpret.measure import Sweep
from cnn_jax.interpret.net import Net, Shape, Trained, padded
from cnn_jax.specs import InputSpec

_QUANTITIES = {"classification": "probability", "regression": "value", "segmentation": "share of the pixels"}
_CROP = 0.75  # of each side


class Change(NamedTuple):
    shift: float = 0.0  # pixels to the right
    down: float = 0.0
    rotation: float = 0.0  # degrees anticlockwise
    scale: float = 1.0  # about the middle
    brightness: float = 1.0
    mirror: float = 1.0  # -1 swaps left and right
    upright: float = 1.0  # -1 swaps top and bottom


@dataclass(frozen=True)
class Views:
    """One image, first as it is and then changed."""

    names: list[str]
    images: np.ndarray = field(repr=False)
    values: np.ndarray = field(repr=False)  # of `quantity`, as (views, classes)
    classes: tuple[str, ...] = field(repr=False)
    task: str
    mask: np.ndarray | None = field(repr=False)  # in segmentation, the first view's indices into `classes`

    @property
    def quantity(self) -> str:
        return _QUANTITIES[self.task]


def views(model: Trained, image: ImagesLike, *, centre: Centre = None) -> Views:
    """The prediction for one image, and for its crops, mirror images and shifts."""
    (net := Net.of(model)).need_head()
    pixels = Images.of(image, net.spec, centre).only()
    changes = _views(pixels.shape[:-1])
    changed = np.concatenate([_pixels(pixels[None], change, net.spec.input) for change in changes.values()])
    size = net.batch_size(None, len(changed), pixels.shape)
    batches = [padded(changed[start : start + size], size) for start in range(0, len(changed), size)]
    outputs = np.concatenate([measure.outputs(net, batch) for batch in batches])[: len(changed)]

    if isinstance(task := tasks.for_data(net.spec), tasks.Regression):
        values = task.in_units(outputs)
    elif isinstance(task, tasks.Segmentation):
        values = np.array(
            [np.bincount(y.argmax(-1).ravel(), minlength=y.shape[-1]) / y[..., 0].size for y in outputs]
        )
    else:
        values = np.exp(tasks.outcomes.log_softmax(outputs.T)).T
    shown = changed.round() if pixels.dtype.kind == "u" else changed
    mask = outputs[0].argmax(-1) if outputs.ndim > 2 else None
    return Views(list(changes), shown.astype(pixels.dtype), values, net.spec.classes, net.spec.task, mask)


def robustness(
    model: Trained, data: Any = None, amounts: Mapping[str, Sequence[float]] | None = None
) -> dict[str, Sweep]:
    """The score against shift in pixels to the right, rotation in degrees, scale and brightness as factors.

    What comes in from outside the image repeats its border. A mask moves along, and labels and numbers stay.
    """
    net, examples = Net.of(model), Examples.of(model, data)
    usual = _amounts(net.spec.input.shape[:-1])
    amounts = usual if amounts is None else amounts
    if strangers := [kind for kind in amounts if kind not in usual]:
        raise unknown("change", strangers[0], usual)
    for kind, given in amounts.items():
        if np.ndim(given) != 1:
            raise UserError(
                f"Each change takes a list of amounts, as in {{{kind!r}: [1, 2]}}, not {given!r}."
            )
    if min(amounts.get("scale", ()), default=1) <= 0:
        raise UserError("A scale must be above 0.")

    def trial(net: Net, pixels: Any, targets: Any, change: Change) -> tuple[Array, Any]:
        outputs = measure.outputs(net, _pixels(pixels, change, net.spec.input))
        return outputs, _mask(targets, change) if net.spec.task == "segmentation" else targets

    each = {kind: [Change(**{kind: float(amount)}) for amount in amounts[kind]] for kind in amounts}
    distinct = list(dict.fromkeys(change for changes in each.values() for change in changes))
    found = measure.sweep(net, examples, trial, distinct, "Changing images")
    rows = {kind: [distinct.index(change) for change in changes] for kind, changes in each.items()}
    return {
        kind: replace(found, settings=list(amounts[kind]), loss=found.loss[at], score=found.score[at])
        for kind, at in rows.items()
    }


def _amounts(sides: Shape) -> dict[str, list[float]]:
    step = max(round(sides[-1] / 14), 1)
    amounts: dict[str, list[float]] = {
        "shift": [step * i for i in range(-4, 5)],
        "rotation": [-180, -90, -45, -30, -15, 0, 15, 30, 45, 90, 180],
        "scale": [0.5, 0.7, 0.85, 1, 1.2, 1.4, 2],
        "brightness": [0.1, 0.25, 0.5, 1, 1.5, 2, 4],
    }
    return {kind: amounts[kind] for kind in amounts if kind != "rotation" or len(sides) == 2}


def _views(sides: Shape) -> dict[str, Change]:
    down, across = (side * (1 - _CROP) / 2 / _CROP for side in (sides[0], sides[-1]))
    far, zoom, picture = float(max(round(sides[-1] / 7), 2)), 1 / _CROP, len(sides) == 2
    changes = {"as it is": Change(), "crop middle": Change(scale=zoom)}
    for row, sign in {"top ": 1, "bottom ": -1}.items() if picture else [("", 0)]:
        for column, way in {"left": 1, "right": -1}.items():
            changes[f"crop {row}{column}"] = Change(way * across, sign * down, scale=zoom)
    changes |= {"mirrored": Change(mirror=-1.0)} | ({"upside down": Change(upright=-1.0)} if picture else {})
    changes |= {"1 right": Change(1.0), f"{far:g} right": Change(far), f"{far:g} left": Change(-far)}
    return changes | ({f"{far:g} down": Change(down=far)} if picture else {})


@jax.jit(static_argnums=2)
def _pixels(batch: Array, change: Change, spec: InputSpec) -> Array:
    """As floats, on the scale that they had."""
    x = _moved(batch.astype(jnp.float32), change, order=1, mode="nearest")
    if spec.white is None:
        return x * change.brightness
    return jnp.minimum(x * change.brightness, jnp.maximum(x, spec.full_scale or spec.white))


@jax.jit
def _mask(batch: Array, change: Change) -> Array:
    return _moved(batch[..., None], change, order=0, mode="constant", cval=masks.IGNORED)[..., 0]


def _moved(batch: Array, change: Change, **sampling: Any) -> Array:
    images = batch if batch.ndim == 4 else batch[:, None]  # a signal is one row
    middle = (np.array(images.shape[1:3]) - 1) / 2
    rows, columns = np.indices(images.shape[1:3], np.float32, sparse=True)
    y, x = (
        (rows - middle[0] - change.down) / change.scale,
        (columns - middle[1] - change.shift) / change.scale,
    )
    cos, sin = jnp.cos(jnp.deg2rad(change.rotation)), jnp.sin(jnp.deg2rad(change.rotation))
    places = [
        middle[0] + change.upright * (cos * y + sin * x),
        middle[1] + change.mirror * (cos * x - sin * y),
    ]
    planes = jax.vmap(lambda plane: map_coordinates(plane, places, **sampling), -1, -1)
    return jax.vmap(planes)(images).reshape(batch.shape)
