"""Figures of your own numbers and images. A score may be one number, or one for each seed."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike

from cnn_jax.plots import canvas
from cnn_jax.plots.canvas import COLOURS, Figure, figure_of, mosaic, panels, plain, styled

Lines = Mapping[str, tuple[ArrayLike, ArrayLike]]
_FEW = 20  # points, which are then marked


@styled
def lines(found: Lines | Mapping[str, Lines], *, percent: bool = False, **labels: Any) -> Figure:
    """A line for each name's `(x, y)`. If `y` is (points, seeds), its mean in a band of one deviation.

    Several such mappings, by title, become panels. `labels` go to Matplotlib, as in `xscale="log"`.
    """
    titled = _by_title(found)
    figure, axes = panels(1, len(titled), (4.4 if len(titled) > 1 else 6, 3.8), sharey=True)
    for one, (title, named) in zip(axes, titled.items(), strict=True):
        for name, (x, y) in named.items():
            mean, spread = _over_seeds(np.reshape(y, (len(x), -1)))
            (line,) = one.plot(x, mean, marker="o" * (len(x) < _FEW), markersize=4, label=plain(name, 48))
            one.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.2, lw=0)
        one.set(title=plain(title, 60), **labels)
        if (
            one.get_xscale() == "log"
            and len(ticks := np.unique(np.hstack([x for x, _ in named.values()]))) < 8
        ):
            one.set_xticks(ticks)
            one.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,g}"))
            one.xaxis.set_minor_formatter(NullFormatter())
        if percent:
            one.yaxis.set_major_formatter(PercentFormatter(1))
        one.grid(alpha=0.3)
        one.label_outer()
        one.legend(fontsize=9)
    return figure


@styled
def bars(
    found: Mapping[str, ArrayLike] | Mapping[str, Mapping[str, ArrayLike]],
    label: str = "",
    *,
    percent: bool = True,
) -> Figure:
    """A bar for each name's mean, with a dot for each seed. Such mappings by title become panels."""
    titled = _by_title(found)
    sizes = [len(named) for named in titled.values()]
    figure = Figure((6.5, 0.32 * sum(sizes) + 0.4 * len(sizes) + 0.4), layout="constrained")
    grid = figure.subplots(len(sizes), height_ratios=sizes, sharex=True, squeeze=False).ravel()
    for one, (title, named) in zip(grid, titled.items(), strict=True):
        for row, scores in enumerate(map(np.ravel, named.values())):
            one.barh(row, scores.mean(), 0.7, color=COLOURS[5])
            one.plot(scores, [row] * len(scores), "k." if len(scores) > 1 else " ", markersize=4)
            text = f"{scores.mean():.1%}" if percent else f"{scores.mean():.3g}"
            one.annotate(text, (scores.max(), row), (5, 0), textcoords="offset points", va="center")
        one.set_yticks(range(len(named)), [plain(name, 40) for name in named])
        one.set_title(plain(title, 60), loc="left")
        one.margins(x=0.12)
        one.invert_yaxis()
    grid[-1].set_xlabel(label)
    if percent:
        grid[-1].xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


@styled
def gallery(images: Any, captions: Collection[object] = (), columns: int = 8, title: str = "") -> Figure:
    """Images of one size as plain pixels, or signals, in rows."""
    drawn = mosaic(canvas.thumbnails(np.asarray(images), 160), columns, 1.0, 0.2 * bool(len(captions)), title)
    drawn.caption([plain(caption, 18) for caption in captions])
    return figure_of(drawn)


def _by_title(found: Mapping[str, Any]) -> Mapping[str, Any]:
    return found if isinstance(next(iter(found.values())), Mapping) else {"": found}


def _over_seeds(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return y.mean(1), y.std(1, ddof=min(y.shape[1] - 1, 1))
