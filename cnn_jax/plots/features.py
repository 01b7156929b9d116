"""Figures of what a network's channels respond to."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.patches import Rectangle

from cnn_jax.interpret import Embedding, Field, GaborFits, Matches, TopPatches, Tuning
from cnn_jax.interpret.kernels import Kernels, main_colour
from cnn_jax.plots import canvas
from cnn_jax.plots.canvas import COLOURS, Figure, figure_of, mosaic, panels, plain, styled
from cnn_jax.specs import format_shape

MOST_KERNELS = 128
_COLUMNS = 16


@styled
def kernels(found: Kernels, captions: Sequence[str] = (), title: str = "") -> Figure:
    """Each on its own scale. In colour, grey is zero. Otherwise red is positive and blue negative."""
    found = found[:MOST_KERNELS]
    drawn = mosaic(_tiles(found), _COLUMNS, 0.52, 0.3, title)
    drawn.caption(captions[:MOST_KERNELS] or list(map(str, range(len(found)))))
    return figure_of(drawn)


@styled
def paired(above: Kernels, below: Kernels, captions: Sequence[str], title: str = "") -> Figure:
    """Each kernel over its partner."""
    top, bottom = (map(canvas.framed, _tiles(found[:MOST_KERNELS], 84)) for found in (above, below))
    tiles = [
        np.concatenate([one, np.ones_like(one[:5]), other]) for one, other in zip(top, bottom, strict=True)
    ]
    drawn = mosaic(tiles, _COLUMNS, 0.52, 0.2, title)
    drawn.caption(captions[:MOST_KERNELS])
    return figure_of(drawn)


def gabor_fits(found: Kernels, fits: GaborFits) -> Figure:
    """Each kernel over its fit, with the share that this explains."""
    title = f"Kernels over their Gabor fits. The median fit explains {np.median(fits.explained):.0%}"
    return paired(found, fits.kernels, [f"{share:.0%}" for share in fits.explained], title)


@styled
def patches(found: TopPatches, channels: Sequence[int] = ()) -> Figure:
    """A row for each channel, by default the eight whose patches excite them most."""
    channels = channels or np.sort(np.argsort(-found.activations.mean(1), kind="stable")[:8]).tolist()
    tiles = [tile for channel in channels for tile in canvas.thumbnails(found.cut(channel))]
    whole = found.size == found.spec.input.shape[:-1]
    title = f"{plain(found.layer, 48)}: " + (
        "whole inputs" if whole else f"patches of {format_shape(found.size)}"
    )
    drawn = mosaic(tiles, found.places.shape[1], 0.75, title=title)
    drawn.name_rows([str(channel) for channel in channels])
    drawn.axes.set_ylabel("channel")
    if whole:  # a ring marks the unit
        centres = (found.centres[list(channels)].reshape(len(tiles), -1) + 0.5) / found.size
        centres = centres if len(found.size) == 2 else np.insert(centres, 0, 0.5, 1)
        y, x = (np.array([drawn.corner(i) for i in range(len(tiles))]) + centres * drawn.size).T
        drawn.axes.scatter(x, y, 70, facecolors="none", edgecolors="#ff2020", linewidths=1.3)
    return figure_of(drawn)


@styled
def receptive_fields(found: Mapping[str, Field]) -> Figure:
    """The gradient of each layer's middle unit, inside the outline of its computed field."""
    columns = min(len(found), 5)
    figure, axes = panels(math.ceil(len(found) / columns), columns, (max(2.0, 3.5 / columns), 2.7))
    for one in axes[len(found) :]:
        one.remove()
    for one, (name, field) in zip(axes, found.items(), strict=False):
        computed = format_shape(field.computed) if field.computed else "all"
        one.set_title(f"{plain(name, 22)}\ncomputed {computed}\neffective {format_shape(field.effective)}")
        corner, size = np.array(field.corner) - 0.5, np.array(field.computed or field.gradient.shape)
        low, high = (
            np.maximum(corner - size // 4, -0.5),
            np.minimum(corner + size * 5 // 4, np.array(field.gradient.shape) - 0.5),
        )
        if field.gradient.ndim == 1:
            one.plot(field.gradient)
            one.axvspan(corner[0], corner[0] + size[0], color=COLOURS[4], alpha=0.2)
            one.set(xlim=(low[0], high[0]), yticks=[])
            continue
        one.imshow(np.sqrt(field.gradient), canvas.SIZES, vmin=0)
        one.add_patch(
            Rectangle(tuple(corner[::-1]), *size[::-1], fill=False, edgecolor=COLOURS[5], linewidth=1.5)
        )
        one.set(xlim=(low[1], high[1]), ylim=(high[0], low[0]))
        one.set_axis_off()
    return figure


@styled
def tuning(found: Tuning, channels: Sequence[int] = ()) -> Figure:
    """By default, for each kind of stimulus the two channels that favour it and one angle most clearly."""
    peaks = {kind: np.maximum(responses.max(0), 0) for kind, responses in found.responses.items()}
    best, chosen = np.max(list(peaks.values()), 0), list(channels)
    for kind in () if channels else peaks:
        merit = found.selectivity(kind) * (peaks[kind] / np.maximum(best, 1e-30)) ** 4 * np.sqrt(best)
        chosen += [
            channel for channel in np.argsort(-merit, kind="stable").tolist() if channel not in chosen
        ][:2]
    columns = min(len(chosen), 6)
    figure, axes = panels(
        math.ceil(len(chosen) / columns), columns, (max(1.75, 4 / columns), 2.75), subplot_kw={"polar": True}
    )
    for one in axes[len(chosen) :]:
        one.remove()
    turn = np.deg2rad([*found.angles, 360])
    for one, channel in zip(axes, chosen, strict=False):
        for kind, responses in found.responses.items():
            one.plot(
                turn, np.maximum(np.resize(responses[:, channel], len(turn)), 0), label=kind, linewidth=1.4
            )
        one.set(yticks=[], ylim=(0, 1.05 * best[channel] or 1), title=f"channel {channel}")
        one.set_thetagrids(range(0, 360, 45), ["0°", "", "90°", "", "", "", "", ""], fontsize=7)
        one.tick_params(pad=-2)
        kind = max(peaks, key=lambda kind, channel=channel: peaks[kind][channel])  # type: ignore[misc]
        inset = one.inset_axes((-0.1, -0.17, 0.32, 0.32))
        inset.imshow(found.stimuli[kind][found.responses[kind][:, channel].argmax()], "gray", vmin=0, vmax=1)
        inset.set(xticks=[], yticks=[])
    figure.suptitle(
        f"{plain(found.layer, 48)}: the response at each angle, and the best stimulus", fontsize=10
    )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled
def embedding(found: Embedding) -> Figure:
    """Each example as a point, in the colour of its label."""
    figure, (axes,) = panels(1, 1, (6.6, 5))
    dots = {"s": float(np.clip(12_000 / len(found.points), 6, 45)), "linewidths": 0, "alpha": 0.85}
    if found.labels is None:
        axes.scatter(*found.points.T, **dots)
    elif found.labels.dtype.kind == "f":
        figure.colorbar(
            axes.scatter(*found.points.T, c=found.labels, **dots), label=plain(found.spec.classes[0])
        )
    else:
        names, counts = np.unique(found.labels, return_counts=True)
        shown = names[np.sort(np.argsort(-counts, kind="stable")[: len(COLOURS)])]
        axes.scatter(*found.points[~np.isin(found.labels, shown)].T, color="#dddddd", **dots)
        marks = [
            axes.scatter(*found.points[found.labels == name].T, color=colour, **dots)
            for name, colour in zip(shown, COLOURS, strict=False)
        ]
        figure.legend(marks, [plain(name, 20) for name in shown], loc="outside right center", markerscale=1.6)
    method = {"tsne": "t-SNE", "pca": "PCA"}[found.method]
    axes.set(
        xticks=[],
        yticks=[],
        frame_on=False,
        title=f"{method} of {plain(found.layer)}, {len(found.points):,} examples",
    )
    return figure


@styled
def neighbours(found: Embedding, places: Sequence[int] = ()) -> Figure:
    """Some examples, by default six from all over the embedding, each followed by its nearest."""
    spread = np.argsort(found.points[:, 0])[
        np.unique(np.linspace(0, len(found.points) - 1, 8)[1:-1].astype(int))
    ]
    queries = np.array(places or spread)
    rows = np.column_stack([queries, found.neighbours[queries]])
    tiles = canvas.thumbnails(found.examples.read(rows.ravel(), found.spec).pixels)
    drawn = mosaic(tiles, rows.shape[1], 1.0, 0.3, "Examples, and their nearest by cosine")
    cosines = np.column_stack([np.ones(len(rows)), found.similarities[queries]]).ravel()
    captions = [f"{cosine:.2f}" * bool(i % rows.shape[1]) for i, cosine in enumerate(cosines)]
    if found.labels is not None:
        names = [
            f"{x:.4g}" if isinstance(x, float) else plain(x, 14) for x in found.labels[rows.ravel()].tolist()
        ]
        captions = [f"{name}\n{text}" for name, text in zip(names, captions, strict=True)]
    drawn.caption(captions, 7.5)
    drawn.axes.axvline((drawn.size[1] + drawn.pitch[1]) / 2, color="black", linewidth=1)
    return figure_of(drawn)


def matched_kernels(found: Matches, first: Kernels, second: Kernels, title: str = "") -> Figure:
    """Two models' first kernels, paired by `match_filters`, with their activations' correlations."""
    captions = [f"{value:.2f}" for value in found.correlations]
    return paired(first[found.pairs[:, 0]], second[found.pairs[:, 1]], captions, title)


def _tiles(found: Kernels, side: int = 0) -> list[np.ndarray]:
    """With `side`, all come out square and of that size."""
    if found.ndim == 3:
        found = found[:, None].repeat(found.shape[1], 1)  # a signal's kernel as stripes
    tiles = []
    for kernel in found:
        values = kernel if kernel.shape[-1] == 3 else main_colour(kernel)[0]
        values = 0.5 + values / (2 * np.abs(values).max() or 1)
        tile = values if values.ndim == 3 else canvas.coloured(values, canvas.SIGNED)
        rows, columns = (np.arange(side or n) * n // (side or n) for n in tile.shape[:2])
        tiles.append(tile[rows[:, None], columns])
    return tiles
