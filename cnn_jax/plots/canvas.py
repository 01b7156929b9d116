"""What the figures share: their look, users' words as plain text, and many small pictures as one."""

import functools
import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

from cnn_jax import pictures
from cnn_jax.files import GENERATOR

COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#8c564b",
    "#999999",
    "#bcbd22",
)
SIGNED, SIZES = "RdBu_r", "inferno"
_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "image.interpolation": "none",
    "text.usetex": False,
    "svg.fonttype": "none",  # words stay text, which an editor can change and a browser shows in any script
    "svg.hashsalt": "cnn-jax",
    "pdf.fonttype": 42,  # which journals ask for
}
# Without dates, so that equal figures give identical files.
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": GENERATOR},
    "svg": {"Creator": GENERATOR, "Date": None},
    "pdf": {"Creator": GENERATOR, "CreationDate": None},
}
_LEAST_SIDE, _GAP = 40, 0.12  # of a picture in a mosaic, and the share of its width between two
Arguments = ParamSpec("Arguments")


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that needs no pyplot, and shows itself in a notebook."""

    def rendered(self, format: str = "png", dpi: int = 200) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            if format == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(file := io.BytesIO(), format=format, dpi=dpi, metadata=_METADATA[format])
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered(dpi=100)


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @functools.wraps(draw)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    """A figure and its axes in reading order. `size` is that of one, in inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def plain(text: object, most: int = 32) -> str:
    """Short enough to fit, and never taken for a formula. Both ends stay, as names often share one."""
    words = re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "?", str(text))
    if len(words) > most:
        words = words[: (most - 1) // 2] + "…" + words[-(most // 2) :]
    return words.replace("$", r"\$")


def picture(example: np.ndarray) -> np.ndarray:
    """Any example as colours from 0 to 1."""
    return np.asarray(pictures.visible(example)) / 255


def show(axes: Axes, example: np.ndarray) -> None:
    if example.ndim == 2:
        axes.plot(example[:, : len(COLOURS)], linewidth=1)
        axes.margins(x=0)
    else:
        axes.imshow(picture(example), extent=(-0.5, example.shape[1] - 0.5, example.shape[0] - 0.5, -0.5))
        axes.set_axis_off()


class Mosaic:
    """Pictures of one size, in rows, drawn as one image. Hundreds of axes would take seconds."""

    def __init__(self, axes: Axes, tiles: Sequence[np.ndarray], columns: int, caption: float = 0.0) -> None:
        """`caption` is the room under each row, as a share of a picture's longer side."""
        # A picture of a few pixels gets a frame, without which its white ones would run into its neighbours.
        zoom = math.ceil(_LEAST_SIDE / max(tiles[0].shape[:2]))
        tiles = [framed(tile.repeat(zoom, 0).repeat(zoom, 1)) if zoom > 2 else tile for tile in tiles]
        self.axes, self.columns, self.size = axes, columns, np.array(tiles[0].shape[:2])
        self.pitch = self.size + max(round(_GAP * self.size[1]), 1) + [round(caption * self.size.max()), 0]
        sheet = np.ones((math.ceil(len(tiles) / columns) * self.pitch[0], columns * self.pitch[1], 3))
        for i, tile in enumerate(tiles):
            sheet[tuple(map(slice, self.corner(i), self.corner(i) + self.size))] = tile
        axes.imshow(sheet.clip(0, 1), extent=(0, sheet.shape[1], sheet.shape[0], 0))
        axes.set(xticks=[], yticks=[], frame_on=False, autoscale_on=False)
        axes.tick_params(length=0)

    def corner(self, index: int) -> np.ndarray:
        return self.pitch * divmod(index, self.columns)

    def caption(self, texts: Sequence[str], size: float = 8) -> None:
        for i, text in enumerate(texts):
            y, x = self.corner(i) + self.size * [1.03, 0.5]
            self.axes.text(x, y, text, ha="center", va="top", fontsize=size)

    def name_rows(self, texts: Sequence[str]) -> None:
        self.axes.set_yticks(np.arange(len(texts)) * self.pitch[0] + self.size[0] / 2, texts)


def mosaic(
    tiles: Sequence[np.ndarray], columns: int, side: float, caption: float = 0.0, title: str = ""
) -> Mosaic:
    """In a figure of its own, with each picture about `side` inches wide."""
    columns, aspect = min(columns, len(tiles)), min(tiles[0].shape[0] / tiles[0].shape[1], 3)
    height = math.ceil(len(tiles) / columns) * side * (aspect + (_GAP + caption) * max(aspect, 1))
    height += 0.17 * title.count("\n")
    _, (axes,) = panels(1, 1, (max(columns * side * (1 + _GAP) + 0.6, 4), height + 0.5))
    axes.set_title(title)
    return Mosaic(axes, tiles, columns, caption)


def framed(tile: np.ndarray) -> np.ndarray:
    width = max(len(tile) // _LEAST_SIDE, 1)
    return np.pad(tile, ((width, width), (width, width), (0, 0)), constant_values=0.55)


def figure_of(drawn: Mosaic) -> Figure:
    return drawn.axes.figure  # type: ignore[return-value]


def thumbnails(examples: np.ndarray, side: int = 80) -> list[np.ndarray]:
    shown = [pictures.visible(example) for example in examples]
    for image in shown:
        image.thumbnail((side, side))
    tiles = [np.asarray(image) / 255 for image in shown]
    return list(map(framed, tiles)) if examples.ndim == 3 else tiles  # signals are drawn on white


def coloured(values: np.ndarray, colours: str) -> np.ndarray:
    """From 0 to 1, through a colour map."""
    return matplotlib.colormaps[colours](np.asarray(values, float))[..., :3]
