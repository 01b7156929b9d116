"""The worst examples of the test split, each with Grad-CAM on what the network made of it."""

from collections.abc import Sequence

import numpy as np

from cnn_jax import layers, pictures
from cnn_jax.data import preprocess, tiles
from cnn_jax.data.source import Raw, Source
from cnn_jax.errors import UnsuitedError, UserError
from cnn_jax.interpret import gradients
from cnn_jax.interpret.net import Net, padded
from cnn_jax.report.examples import Figure, numbers
from cnn_jax.specs import DataSpec
from cnn_jax.training.evaluate import Evaluation, Preview
from cnn_jax.training.job import Job

_MOST = 12


def figures(job: Job, test: Evaluation, step: int) -> list[Figure]:
    """The most confident wrong classes, the largest errors, or the masks with most wrong pixels."""
    spec, source, found = job.spec, job.loaders["test"].source, test.outcomes
    if spec.task == "segmentation":
        rows = [preview.row for preview in test.worst]
    else:
        wrong = (
            found["loss"]
            if spec.task == "regression"
            else found["confidence"] * (found["actual"] != found["predicted"])
        )
        rows = np.argsort(-wrong, kind="stable")[: min(_MOST, np.count_nonzero(wrong))].tolist()
    if not rows:
        return []
    net = Net(job.checkpoints.bundle(step).variables, job.module, spec)
    images = [_read(source, row, job.loaders["test"].spec) for row in rows]
    if spec.task == "segmentation":
        return _masks(net, images, test.worst, source)

    actual, predicted = found["actual"][rows], found["predicted"][rows]
    if spec.task == "regression":
        lines = [[f"is {numbers(a)}", f"called {numbers(b)}"] for a, b in zip(actual, predicted, strict=True)]
        targets = [np.abs((predicted - actual) / spec.target_std).argmax(1)]
    else:
        lines = [
            [f"is {spec.classes[a]},", f"called {spec.classes[b]}, {wrong[row]:.0%}"]
            for a, b, row in zip(actual, predicted, rows, strict=True)
        ]
        targets = [predicted, actual]
    made = [
        Figure({"": pictures.address(pictures.visible(image))}, told, source.name(row))
        for image, told, row in zip(images, lines, rows, strict=True)
    ]
    for indices, cams in zip(targets, _cams(net, images, targets), strict=False):
        for figure, image, index, cam in zip(made, images, indices, cams, strict=True):
            figure.pictures[f"for {spec.classes[index]}"] = pictures.address(pictures.heated(image, cam))
    return made


def _masks(net: Net, images: list[np.ndarray], worst: list[Preview], source: Source) -> list[Figure]:
    """Grad-CAM is of one tile, for the class that is most often given wrongly."""
    from scipy.ndimage import uniform_filter

    sides, made, cut, classes = net.spec.input.shape[:2], [], [], []
    for image, preview in zip(images, worst, strict=True):
        wrong, shown = (
            (preview.actual != preview.predicted) & (preview.actual >= 0),
            pictures.visible(preview.image),
        )
        views = {
            "image": shown,
            "mask": pictures.overlaid(shown, preview.actual),
            "prediction": pictures.overlaid(shown, preview.predicted),
            "wrong pixels": pictures.overlaid(
                shown, np.where(wrong, 0, -1), np.array([[255, 0, 0]], np.uint8)
            ),
        }
        addresses = {title: pictures.address(view, 3 * pictures.SIDE // 2) for title, view in views.items()}
        made.append(Figure(addresses, [f"{preview.error:.1%} of pixels wrong"], source.name(preview.row)))

        step = -(-max(image.shape[:2]) // max(wrong.shape))
        density = uniform_filter(
            wrong.astype(np.float32), np.maximum(np.divide(sides, step), 1).astype(int), mode="constant"
        )
        centre = np.multiply(np.unravel_index(density.argmax(), wrong.shape), step).tolist()
        cut.append(tiles.padded(image[tiles.around(image.shape, sides, centre)], sides))
        classes.append(np.bincount(preview.predicted[wrong], minlength=1).argmax())
    for cams in _cams(net, cut, [np.array(classes)]):
        for figure, image, tile, index, cam in zip(made, images, cut, classes, cams, strict=True):
            heated = pictures.heated(tile, cam).crop(
                (0, 0, min(sides[1], image.shape[1]), min(sides[0], image.shape[0]))
            )
            figure.pictures[f"the worst tile, for {net.spec.classes[index]}"] = pictures.address(heated)
    return made


def _cams(net: Net, images: Sequence[Raw], targets: list[np.ndarray]) -> list[np.ndarray]:
    """For each list of targets, and none if the network has no maps."""
    try:
        key = gradients.cam_layer(net, None)
    except UnsuitedError:
        return []
    size, pixels = min(layers.inference_batch_size(net.spec.input.shape), _MOST), np.array(images)
    parts = []
    for start in range(0, len(images), size):
        chunk, indices = (
            padded(array[start : start + size], size) for array in (pixels, np.transpose(targets))
        )
        parts.append(np.asarray(gradients.cams(net, chunk, indices.T, key)))
    cams = np.concatenate(parts, 1)[:, : len(images)]
    return list(cams if net.spec.task == "regression" else np.maximum(cams, 0))


def _read(source: Source, row: int, spec: DataSpec) -> np.ndarray:
    try:
        return preprocess.prepare(
            source.read(np.array([row]))[0], spec.input, whole=spec.task == "segmentation"
        )
    except UserError:  # a file that went away during training is no reason to lose the run's results
        return np.zeros(spec.input.shape, spec.input.dtype)
