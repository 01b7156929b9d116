"""Charts of what was measured over a data set."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from cnn_jax.interpret import Landscape, Matches, PathGradients, Similarity, Sweep
from cnn_jax.plots.canvas import COLOURS, Figure, panels, plain, styled
from cnn_jax.tasks import METRIC_NAMES
from cnn_jax.training.groups import Groups

_CHANGES = {"shift": "shift to the right, in pixels", "rotation": "rotation, in degrees"}
_SIGNAL_CHANGES = {"shift": "shift to the right, in samples", "brightness": "amplitude, as a factor"}
_MOST_NAMES = 36
_LINES = ("-", "--", ":", "-.")


@styled
def robustness(found: Mapping[str, Sweep]) -> Figure:
    figure, axes = panels(1, len(found), (max(2.6, 4 / len(found)), 2.8), sharey=True)
    for one, (kind, sweep) in zip(axes, found.items(), strict=True):
        one.plot(sweep.settings, sweep.score, "o-", markersize=4)
        one.set_xlabel((_SIGNAL_CHANGES if sweep.signals else _CHANGES).get(kind, f"{kind}, as a factor"))
        one.grid(alpha=0.3)
        if kind == "rotation":
            one.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 1.5, 3, 4.5, 9, 10]))
        if kind not in _CHANGES and min(sweep.settings) > 0:
            one.set_xscale("log", base=2)
            one.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
            one.xaxis.set_minor_locator(NullLocator())
    _score_axis(axes[0], sweep)
    return figure


@styled
def similarity(found: Similarity, names: tuple[str, str] = ("", "")) -> Figure:
    """`names` are those of the two models."""
    rows, columns = found.values.shape
    figure, (axes,) = panels(1, 1, (min(0.5 * columns, 7) + 2.6, min(0.5 * rows, 7) + 1.5))
    figure.colorbar(axes.imshow(found.values, "magma", vmin=0, vmax=1), label="CKA", shrink=0.8)
    for (row, column), value in np.ndenumerate(found.values) if max(rows, columns) <= 14 else ():
        colour = "white" if value < 0.6 else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, color=colour)
    _name_places(axes, found.columns)
    axes.set_yticks(range(rows), [plain(name) for name in found.rows], fontsize=8)
    axes.set(ylabel=plain(names[0], min(7 * rows + 4, 40)), xlabel=plain(names[1], 40), frame_on=False)
    return figure


@styled
def matches(found: Mapping[str, Matches]) -> Figure:
    """The correlation of each pair of channels, from the best, as a line for each name."""
    figure, (axes,) = panels(1, 1, (5.5, 3.2))
    lines = [axes.plot(np.arange(len(one.pairs)) + 1, one.correlations, ".-")[0] for one in found.values()]
    axes.legend(lines, [plain(name, 48) for name in found])
    axes.set(xlabel="matched pair", ylabel="correlation", ylim=(min(axes.get_ylim()[0], 0), 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def gradient_norms(found: Mapping[str, float]) -> Figure:
    return _by_layer(found, "size of the kernel's gradient")


def residual_sizes(found: Mapping[str, float]) -> Figure:
    return _by_layer(found, "size of the branch over the skip's", 1)


@styled
def block_deletion(found: Sweep) -> Figure:
    """The dashed line is the whole network."""
    figure = _by_layer(dict(zip(found.settings[1:], found.score[1:], strict=True)), "", found.score[0])
    figure.axes[0].set_yscale("linear")
    _score_axis(figure.axes[0], found)
    figure.axes[0].set_xlabel("deleted block" + ", of those that keep the shape" * bool(found.left_out))
    return figure


@styled
def path_gradients(found: PathGradients) -> Figure:
    figure, (each, total) = panels(1, 2, (3.9, 3), sharex=True)
    each.plot(found.lengths, found.each, "o-", markersize=4)
    each.set_ylabel("size of one path's gradient")
    _logarithmic(each, found.each)
    total.bar(found.lengths, found.total / (found.total.sum() or 1))
    total.set_ylabel("share of the gradient,\nfrom all paths of that length")
    total.yaxis.set_major_formatter(PercentFormatter(1, 0))
    total.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.supxlabel("branches on the path", fontsize=10)
    return figure


@styled
def loss_landscape(found: Landscape) -> Figure:
    """As contours and as a surface, both of the loss's logarithm."""
    figure = Figure((9, 3.9), layout="constrained")
    flat, solid = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2, projection="3d")
    heights = np.ma.masked_invalid(np.log10(np.maximum(found.loss, 1e-9)))
    bar = figure.colorbar(flat.contourf(found.steps, found.steps, heights, 16), label="loss")
    low, high = bar.ax.get_ylim()
    powers = np.log10(LogLocator(subs=(1, 2, 5) if high - low < 3 else (1,)).tick_values(10**low, 10**high))
    if len(ticks := [power for power in powers if low <= power <= high]) > 1:
        bar.set_ticks(ticks)
    bar.formatter = FuncFormatter(lambda power, _: f"{10**power:.3g}")
    flat.locator_params(nbins=4)
    flat.plot(0, 0, "w+")
    flat.set(aspect="equal", xlabel="second direction", ylabel="first direction")
    solid.plot_surface(*np.meshgrid(found.steps, found.steps), heights, cmap="viridis", linewidth=0)
    solid.set_axis_off()
    solid.set_box_aspect(None, zoom=1.25)
    return figure


@styled
def comparison(found: Groups) -> Figure:
    """Each group's mean over its seeds, in a band of one standard deviation."""
    keys = list(dict.fromkeys(key for group in found.groups for key in group.curves))
    keys.sort(key=lambda key: (key[1] != "loss", key[0]))
    figure, axes = panels(1, max(len(keys), 1), (3.5, 3.1 + 0.2 * len(found.groups)))
    lines = {}
    for one, (split, metric) in zip(axes, keys, strict=False):
        for i, group in enumerate(found.groups):
            if curve := group.curves.get((split, metric)):
                look = {
                    "color": COLOURS[i % len(COLOURS)],
                    "linestyle": _LINES[i // len(COLOURS) % len(_LINES)],
                }
                (lines[i],) = one.plot(
                    curve.epochs, curve.mean, marker="." * (len(curve.epochs) < 20), **look
                )
                one.fill_between(
                    curve.epochs,
                    curve.mean - curve.spread,
                    curve.mean + curve.spread,
                    alpha=0.2,
                    lw=0,
                    **look,
                )
        one.set(
            xlabel="epoch",
            title=f"{'training' if split == 'train' else split} {METRIC_NAMES.get(metric, metric)}",
        )
        one.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        one.grid(alpha=0.3)
        if metric == "accuracy":
            one.yaxis.set_major_formatter(PercentFormatter(1))
    names = [
        plain(found.groups[i].name, 90)
        + f" ({len(found.groups[i].runs)} runs)" * (len(found.groups[i].runs) > 1)
        for i in sorted(lines)
    ]
    figure.legend([lines[i] for i in sorted(lines)], names, loc="outside lower center")
    return figure


@styled
def _by_layer(found: Mapping[str, float], label: str, level: float | None = None) -> Figure:
    figure, (axes,) = panels(1, 1, (float(np.clip(0.3 * len(found) + 1.5, 4.5, 10)), 3.6))
    axes.plot(list(found.values()), "o-", markersize=4)
    if level is not None:
        axes.axhline(level, color="grey", linestyle="--", linewidth=1)
    axes.set_ylabel(label)
    _logarithmic(axes, np.array(list(found.values())))
    axes.grid(alpha=0.3)
    _name_places(axes, list(found))
    return figure


def _logarithmic(axes: Axes, values: np.ndarray) -> None:
    """If the values span more than a factor of 30. Otherwise the axis starts at 0."""
    if values.min() > 0 and values.max() > 30 * values.min():
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))


def _name_places(axes: Axes, names: Sequence[str]) -> None:
    places = range(len(names))[:: -(-len(names) // _MOST_NAMES)]
    labels = [plain(names[i].removesuffix("/conv"), 26) for i in places]
    axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)


def _score_axis(axes: Axes, sweep: Sweep) -> None:
    name = METRIC_NAMES[sweep.metric]
    if not sweep.labelled:
        name = "same answer as before" if sweep.metric == "accuracy" else f"{name} against the first answers"
    axes.set(ylabel=name, ylim=(min(max(axes.get_ylim()[0], -1), 0), 1.03))
    if sweep.metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
