"""Figures of one image."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.image import AxesImage

from cnn_jax import pictures
from cnn_jax.errors import UserError
from cnn_jax.interpret import Attributions, Views
from cnn_jax.plots import canvas
from cnn_jax.plots.canvas import Figure, Mosaic, panels, plain, styled

TITLES = {
    "saliency": "saliency",
    "guided_backprop": "guided backpropagation",
    "integrated_gradients": "integrated gradients",
    "occlusion": "occlusion",
    "grad_cam": "Grad-CAM",
}
_SIZES_ONLY = ("saliency", "guided_backprop")
_TOP = 5


@styled
def attributions(found: Attributions, rows: int = 8) -> Figure:
    """Every method over each of the first images. Red raises the score and blue lowers it."""
    _check(found)
    count, columns = min(rows, len(found.paths)), 1 + len(found.maps)
    stacked = found.images.ndim == 3 and count == 1  # one signal reads best on one axis of time
    figure, axes = (
        panels(columns, 1, (8, 1.3), sharex=True)
        if stacked
        else panels(count, columns, _panel(found.images[0], 2.1))
    )
    for i, (first, *rest) in enumerate(axes.reshape(count, columns)):
        canvas.show(first, found.images[i])
        first.set_title(_target(found.targets[i], 24), fontweight="bold")
        for one, (method, maps) in zip(rest, found.maps.items(), strict=True):
            _overlay(one, found.images[i], _flattened(maps[i], found.images[i], method), method)
            one.set_title("" if i else TITLES[method])
    figure.supxlabel(
        "Bright places matter most. Red ones raise the score, and blue ones lower it.", fontsize=8
    )
    figure.set_figheight(figure.get_figheight() + 0.2)
    return figure


@styled
def attribution(found: Attributions, method: str, index: int = 0) -> Figure:
    """One method for one image: the image, the map over it, and the map alone."""
    _check(found)
    image, values = found.images[index], found.maps[method][index]
    signal, flat = image.ndim == 2, _flattened(values, image, method)
    figure, axes = panels(3, 1, (8, 1.5), sharex=True) if signal else panels(1, 3, _panel(image, 3.3))
    figure.suptitle(
        f"{TITLES[method][0].upper()}{TITLES[method][1:]} for {_target(found.targets[index], 48)}"
    )
    canvas.show(axes[0], image)
    drawn = _overlay(axes[1], image, flat, method)
    if signal:
        axes[2].plot(np.linspace(0, len(image) - 1, len(flat)), flat, color="black", linewidth=1)
    elif method == "guided_backprop" and image.shape[-1] in (1, 3):  # as it is usually shown, with grey for 0
        axes[2].imshow(np.broadcast_to(np.clip(0.5 + values / (2 * _most(values)), 0, 1), (*flat.shape, 3)))
        axes[2].set_axis_off()
    else:
        axes[2].imshow(flat, drawn.cmap, drawn.norm)
        axes[2].set_axis_off()
    if method != "guided_backprop":
        figure.colorbar(_opaque(drawn), ax=axes, shrink=0.75, pad=0.015)
    return figure


@styled
def predictions(found: Views) -> Figure:
    """The leading classes of the image as it is, or its numbers."""
    figure, (left, right) = panels(1, 2, (3.8, 3), width_ratios=(1, 1.1))
    canvas.show(left, found.images[0])
    top = _leading(found, found.values[0])
    values = found.values[0, top]
    if found.task == "regression":  # the numbers have units of their own, so there are no bars
        lines = (f"{plain(found.classes[i])}: {value:.5g}" for i, value in zip(top, values, strict=True))
        right.text(0.05, 0.5, "\n".join(lines), va="center", fontsize=13, linespacing=1.6)
        right.set_axis_off()
        return figure
    bars = right.barh(range(len(top)), values, 0.65, tick_label=[plain(found.classes[i], 24) for i in top])
    if found.mask is not None:
        left.imshow(pictures.COLOURS[found.mask], alpha=0.5)
        for bar, colour in zip(bars, pictures.COLOURS[top] / 255, strict=True):
            bar.set_color(tuple(colour))
    right.bar_label(bars, [f"{value:.1%}" for value in values], padding=3)
    right.set(
        xlim=(0, 1.2), ylim=(max(len(top), 4) - 0.5, -0.5), xticks=[], frame_on=False, title=found.quantity
    )
    right.tick_params(length=0)
    return figure


@styled
def views(found: Views) -> Figure:
    """Each changed image over the values of the leading classes, and of any class that wins a view."""
    top = _leading(found, found.values[0])
    if found.task != "regression":
        top = list(dict.fromkeys([*top, *found.values.argmax(1)]))[: 2 * _TOP]
    count, values = len(found.names), found.values[:, top].T
    figure = Figure((0.8 * count + 1.8, 1.6 + 0.33 * len(top)), layout="constrained")
    above, below = figure.subplots(2, height_ratios=(0.8, 0.33 * len(top)))
    for i, (tile, name) in enumerate(zip(canvas.thumbnails(found.images, 128), found.names, strict=True)):
        half = 0.47 * np.array(tile.shape[:2]) / max(tile.shape[:2])
        above.imshow(tile, extent=(i - half[1], i + half[1], -half[0], half[0]))
        above.text(i, 0.52, name.replace("crop ", "crop\n"), ha="center", va="bottom", fontsize=8)
    above.set(xlim=(-0.5, count - 0.5), ylim=(-0.5, 0.5), aspect="auto")
    above.set_axis_off()

    shades, text = values, "{:.0%}"
    if found.task == "regression":
        moves = np.abs(values - values[:, :1])
        shades, text = 0.6 * moves / np.maximum(moves.max(1, keepdims=True), 1e-30), "{:.4g}"
    below.imshow(shades, "Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if shades[row, column] > 0.6 else "black"
        below.text(column, row, text.format(value), ha="center", va="center", fontsize=9, color=colour)
    below.set_yticks(range(len(top)), [plain(found.classes[i], 22) for i in top])
    below.set(xticks=[], xlabel=found.quantity, frame_on=False)
    below.tick_params(length=0)
    return figure


@styled
def feature_maps(maps: Mapping[str, np.ndarray], channels: int = 0) -> Figure:
    """The channels that vary most, each on its own scale: 60 of one layer, or 10 of each of several."""
    channels, rows = channels or (60 if len(maps) == 1 else 10), []
    for values in maps.values():
        lines = math.ceil(min(channels, values.shape[-1]) / 10)
        rows.append(
            lines * 1.2 * float(np.clip(len(values) / values.shape[1], 0.4, 2)) if values.ndim == 3 else 1.6
        )
    figure = Figure((10, 0.95 * sum(rows) + 0.3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(maps), height_ratios=rows, squeeze=False)
    for axes, (name, values) in zip(grid.ravel(), maps.items(), strict=True):
        axes.set_title(f"{plain(name, 60)}: {' x '.join(map(str, values.shape))}", loc="left")
        if values.ndim == 1:
            axes.stairs(values, fill=True)
            continue
        flat = values.reshape(-1, values.shape[-1])
        chosen = np.sort(np.argsort(-flat.std(0), kind="stable")[:channels])
        scaled = np.moveaxis((values - flat.min(0)) / np.maximum(np.ptp(flat, axis=0), 1e-30), -1, 0)[chosen]
        if values.ndim == 2:
            axes.imshow(scaled, "viridis", aspect="auto")
            axes.set_yticks(
                range(len(chosen))[:: -(-len(chosen) // 10)], chosen[:: -(-len(chosen) // 10)], fontsize=7
            )
        else:
            Mosaic(axes, list(canvas.coloured(scaled, "viridis")), 10, 0.2).caption(list(map(str, chosen)))
    return figure


def _check(found: object) -> None:
    """`interpret.saliency` and its kin give the maps alone, without the images to draw them over."""
    if not isinstance(found, Attributions):
        raise UserError(
            f"This draws Attributions, not {type(found).__name__}. "
            "Give it interpret.attribute(model, images, methods)."
        )


def _target(name: str, most: int) -> str:
    return plain(f"class {name}" if name.isdecimal() else name, most)


def _leading(found: Views, values: np.ndarray) -> list[int]:
    return list(range(len(values))[: 2 * _TOP] if found.task == "regression" else np.argsort(-values)[:_TOP])


def _panel(image: np.ndarray, width: float) -> tuple[float, float]:
    return width, (
        width * float(np.clip(image.shape[0] / image.shape[1], 0.3, 2)) if image.ndim == 3 else 1.2
    ) + 0.2


def _flattened(values: np.ndarray, image: np.ndarray, method: str) -> np.ndarray:
    """One value for each pixel."""
    if values.ndim < image.ndim:
        return values
    return np.abs(values).sum(-1) if method in _SIZES_ONLY else values.sum(-1)


def _most(values: np.ndarray, percentile: float = 99.5) -> float:
    """A few extreme pixels would leave the rest unseen."""
    return float(np.percentile(np.abs(values), percentile) or np.abs(values).max() or 1)


def _overlay(axes: Axes, image: np.ndarray, values: np.ndarray, method: str) -> AxesImage:
    signed = method not in _SIZES_ONLY and (method != "grad_cam" or values.min() < 0)
    most = _most(values, 100 if method in ("occlusion", "grad_cam") else 99.5)
    colours: dict[str, Any] = (
        {"cmap": canvas.SIGNED, "vmin": -most} if signed else {"cmap": canvas.SIZES, "vmin": 0}
    )
    if image.ndim == 2:
        axes.plot(image[:, :7], color="black", linewidth=1)
        colours |= {} if signed else {"cmap": "Oranges"}
        extent = -0.5, len(image) - 0.5, *axes.get_ylim()
        return axes.imshow(values[None], extent=extent, aspect="auto", alpha=0.7, vmax=most, **colours)
    extent = -0.5, image.shape[1] - 0.5, image.shape[0] - 0.5, -0.5
    axes.imshow(canvas.picture(image).mean(-1), "gray", vmin=0, vmax=1, extent=extent)
    axes.set_axis_off()
    return axes.imshow(
        values, extent=extent, alpha=0.55 if method == "grad_cam" else 0.72, vmax=most, **colours
    )


def _opaque(drawn: AxesImage) -> ScalarMappable:
    return ScalarMappable(drawn.norm, drawn.cmap)
