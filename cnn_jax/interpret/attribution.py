"""Which parts of an image a prediction rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from PIL import Image

from cnn_jax import layers
from cnn_jax.console import bar
from cnn_jax.data.inputs import ImagesLike
from cnn_jax.errors import UserError, unknown
from cnn_jax.interpret import covering, gradients, targets, ties
from cnn_jax.interpret.guided import guided
from cnn_jax.interpret.images import Centre, Images
from cnn_jax.interpret.net import Net, Trained, padded
from cnn_jax.interpret.targets import Target

_DERIVATIVES = ("saliency", "guided_backprop", "integrated_gradients")  # in the input itself
METHODS = (*_DERIVATIVES, "occlusion", "grad_cam")
BASELINES = ("mean", "black", "white")
MOST_STEPS = 10_000


@dataclass(frozen=True)
class Attributions:
    """Each array has a row for each image."""

    paths: list[str]
    targets: list[str]  # the class or the number that is explained
    scores: np.ndarray  # its logit or value
    images: np.ndarray = field(repr=False)  # resized, and otherwise plain pixels
    inputs: np.ndarray = field(repr=False)  # normalised, as the network takes them
    maps: dict[str, np.ndarray] = field(repr=False)  # by method


def attribute(
    model: Trained, images: ImagesLike, methods: str | Sequence[str] = METHODS, **options: Any
) -> Attributions:
    """Several methods at once, which share their work. `options` are those of `attribute_batches`."""
    parts = list(attribute_batches(model, images, methods, **options))
    return Attributions(
        [path for part in parts for path in part.paths],
        [name for part in parts for name in part.targets],
        **{name: _joined([getattr(part, name) for part in parts]) for name in ("scores", "images", "inputs")},
        maps={method: _joined([part.maps[method] for part in parts]) for method in parts[0].maps},
    )


def attribute_batches(
    model: Trained | Net,
    images: ImagesLike,
    methods: str | Sequence[str] = METHODS,
    *,
    target: Target = None,
    layer: str | None = None,
    upsample: bool = True,
    patch: covering.Sides = None,
    stride: covering.Sides = None,
    steps: int = 50,
    baseline: str | float | np.ndarray = "mean",
    centre: Centre = None,
    batch_size: int | None = None,
) -> Iterator[Attributions]:
    """A batch at a time, so that memory does not grow with the number of images.

    Args:
        target: a class or a number, by name or index, or one for each image. None is as predicted.
        layer, upsample: Grad-CAM's map, and whether that is enlarged to the input's size.
        patch, stride: occlusion's, in pixels of the network's input.
        steps: of integrated gradients.
        baseline: what stands for nothing in those two: mean, black, white, or normalised values.
        centre: the row and column around which a large image is cut for a segmentation.
    """
    methods, net = known(methods), Net.of(model)
    net.need_head()
    if not 1 <= steps <= MOST_STEPS:
        raise UserError(f"The steps must be from 1 to {MOST_STEPS:,}, not {steps}.")
    given, key = (
        Images.of(images, net.spec, centre),
        gradients.cam_layer(net, layer) if "grad_cam" in methods else "",
    )
    wanted, size = targets.indices(target, net.spec.classes, len(given)), given.batch_size(net, batch_size)
    quick = tuple(method for method in methods if method not in ("occlusion", "integrated_gradients"))

    with bar("Attributing", len(given)) as progress:
        for paths, pixels in given.batches(size):
            index, wanted = wanted[: len(paths)], wanted[len(paths) :]
            grid = covering.Grid.of(pixels.shape[1:-1], patch, stride) if "occlusion" in methods else None
            x = np.asarray(net.normalize(padded(pixels, size)))
            nothing = _baseline(net, baseline, x)
            exact = net.replace(
                keeps_ties=any(method in _DERIVATIVES for method in methods) and ties.likely(pixels)
            )
            aim, scores, maps = _first(
                len(paths), gradients.at_input(exact, x, padded(index, size), quick, key)
            )
            layers.release_abandoned_memory()

            each = [
                (x[i : i + 1], nothing, targets.Aim(*(a[i : i + 1] for a in aim))) for i in range(len(paths))
            ]
            if "integrated_gradients" in methods:
                lines = [gradients.integrated(exact, *one, steps, batch_size) for one in each]
                maps["integrated_gradients"] = np.array(lines, x.dtype)
            if grid:
                covered = [covering.scores(net, *one, grid, batch_size) for one in each]
                maps["occlusion"] = np.array(
                    [grid.spread(s - c) for s, c in zip(scores, covered, strict=True)], x.dtype
                )
            if key:
                # What lowers a number matters as much as what raises it.
                cams = maps["grad_cam"] if net.spec.task == "regression" else np.maximum(maps["grad_cam"], 0)
                maps["grad_cam"] = (
                    np.array([_enlarged(cam, x.shape[1:-1]) for cam in cams]) if upsample else cams
                )
            if net.spec.task == "regression":
                scores = scores + np.array(net.spec.target_mean)[aim.output]
            names = [net.spec.classes[i] for i in aim.output]
            progress.update(len(paths))
            yield Attributions(paths, names, scores, pixels, x[: len(paths)], {m: maps[m] for m in methods})


def saliency(model: Trained, images: ImagesLike, target: Target = None, **options: Any) -> np.ndarray:
    """The size of the score's gradient (Simonyan et al. 2014), as (images, height, width, channels)."""
    return _only("saliency", model, images, target, options)


def guided_backprop(model: Trained, images: ImagesLike, target: Target = None, **options: Any) -> np.ndarray:
    """The gradient, kept positive at each rectifier, as (images, height, width, channels)."""
    return _only("guided_backprop", model, images, target, options)


def integrated_gradients(
    model: Trained, images: ImagesLike, target: Target = None, **options: Any
) -> np.ndarray:
    """Each value's share of the score less the baseline's, as (images, height, width, channels)."""
    return _only("integrated_gradients", model, images, target, options)


def occlusion(model: Trained, images: ImagesLike, target: Target = None, **options: Any) -> np.ndarray:
    """The score's mean fall under the patches that cover each pixel, as (images, height, width)."""
    return _only("occlusion", model, images, target, options)


def grad_cam(model: Trained, images: ImagesLike, target: Target = None, **options: Any) -> np.ndarray:
    """Where a late layer finds what raises the score, as (images, height, width)."""
    return _only("grad_cam", model, images, target, options)


def known(methods: str | Sequence[str]) -> tuple[str, ...]:
    names = [methods] if isinstance(methods, str) else list(methods)
    if strangers := [name for name in names if name not in METHODS]:
        raise unknown("method", strangers[0], METHODS)
    return tuple(method for method in METHODS if method in names)


def check_suits(net: Net, method: str, layer: str | None) -> None:
    """Raises the `UnsuitedError` that the method would."""
    if method == "grad_cam":
        gradients.cam_layer(net, layer)
    if method == "guided_backprop":
        jax.eval_shape(lambda x: guided(net.single, x, net.kind), net.example)


def _only(
    method: str, model: Trained, images: ImagesLike, target: Target, options: dict[str, Any]
) -> np.ndarray:
    return _joined(
        [part.maps[method] for part in attribute_batches(model, images, method, target=target, **options)]
    )


def _first(count: int, arrays: Any) -> Any:
    """As copies. XLA's own results, if kept, would cut up the memory that the next batch is to reuse."""
    return jax.tree.map(lambda array: np.array(np.asarray(array)[:count]), arrays)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    if len({array.shape[1:] for array in arrays}) > 1:
        raise UserError("These images differ in size. Explain one at a time, or use attribute_batches.")
    return np.concatenate(arrays)


def _baseline(net: Net, baseline: str | float | np.ndarray, x: np.ndarray) -> np.ndarray:
    """Normalised, for one input."""
    spec, values = net.spec.input, baseline
    if isinstance(baseline, str):
        if baseline not in (choices := BASELINES if spec.white else BASELINES[:2]):
            raise unknown("baseline", baseline, choices)
        white = (spec.full_scale or spec.white or 0) / (spec.white or 1)
        values = 0 if baseline == "mean" else ((baseline == "white") * white - np.array(spec.mean)) / spec.std
    try:
        nothing = np.broadcast_to(np.asarray(values, x.dtype), x[:1].shape).copy()
    except ValueError:
        raise UserError(
            f"A baseline of shape {np.shape(values)} does not fit inputs of {x.shape[1:]}."
        ) from None
    if not np.isfinite(nothing).all():
        raise UserError("The baseline holds NaN or infinity. Give finite values, or mean, black or white.")
    return nothing


def _enlarged(cells: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Bilinear."""
    image = Image.fromarray(np.atleast_2d(cells).astype(np.float32))
    return np.asarray(image.resize([*sides[::-1], 1][:2], Image.Resampling.BILINEAR)).reshape(sides)
