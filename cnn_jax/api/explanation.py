"""Everything on one image: its prediction, how steady that is, its feature maps and its attributions."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnn_jax import interpret
from cnn_jax.api import output_origins
from cnn_jax.api.model import Model
from cnn_jax.data.inputs import ImagesLike
from cnn_jax.errors import UnsuitedError
from cnn_jax.interpret import attribution
from cnn_jax.interpret.images import Images
from cnn_jax.interpret.net import Net, loaded
from cnn_jax.report import findings
from cnn_jax.storage.origins import Origin
from cnn_jax.storage.outputs import OutputWriter

if TYPE_CHECKING:
    from cnn_jax.plots import Figure

ARRAYS = "attributions.npz"
_COMMON_STEMS = ("attributions", "predictions", "views", "feature_maps")  # drawn for any choice of methods


@dataclass(frozen=True)
class Explanation:
    attributions: interpret.Attributions
    views: interpret.Views
    feature_maps: dict[str, np.ndarray] = field(repr=False)
    left_out: dict[str, str]  # each method that does not suit this model, with the reason
    origin: Origin = field(default=Origin("explain"), repr=False)

    @functools.cached_property
    def figures(self) -> dict[str, "Figure"]:
        from cnn_jax import plots

        return {
            "attributions": plots.attributions(self.attributions),
            **{method: plots.attribution(self.attributions, method) for method in self.attributions.maps},
            "predictions": plots.predictions(self.views),
            "views": plots.views(self.views),
            "feature_maps": plots.feature_maps(self.feature_maps),
        }

    def save(self, folder: str | Path, format: str = "png") -> None:
        """Write a picture for each of `figures`, and attributions.npz, under the overwrite policy.

        Unedited pictures of an earlier explanation of the same image by the same model are deleted, since
        they would be mistaken for part of this one.
        """
        directory = findings.resolve_output_directory(folder, format)
        attributions = self.attributions
        batched_arrays: dict[str, Any] = {
            "input": attributions.inputs,
            "image": attributions.images,
            "target": attributions.targets,
            "score": attributions.scores,
            **attributions.maps,
        }
        arrays_path = directory / ARRAYS
        contents = {arrays_path: findings.encode_npz({key: rows[0] for key, rows in batched_arrays.items()})}
        for stem, figure in self.figures.items():
            contents[directory / f"{stem}.{format}"] = figure.rendered(format)
        # The same explanation may be saved in several formats.
        is_repeat = arrays_path.is_file() and arrays_path.read_bytes() == contents[arrays_path]
        writer = OutputWriter(self.origin)
        writer.write_files(contents)
        if not is_repeat:
            writer.remove_stale_files(path for path in _list_picture_paths(directory) if path not in contents)

    def _repr_png_(self) -> bytes:
        return self.figures["attributions"]._repr_png_()


def explain(
    model: Model,
    image: ImagesLike,
    methods: str | Sequence[str] = (),
    *,
    layer: str | None = None,
    **options: Any,
) -> Explanation:
    """Explain one image.

    Args:
        methods: of `interpret.METHODS`. By default all that suit the model.
        layer: for the feature maps and Grad-CAM. By default the stages, and a late one of them.
        options: `target` and the others of `interpret.attribute_batches`.
    """
    given_image = image
    image = Images(given_image, loaded(model).spec, options.pop("centre", None))
    pixels = image.only()
    if isinstance(given_image, str | os.PathLike):
        origin = output_origins.identify_files("explain", model, [os.fspath(given_image)])
    else:
        origin = output_origins.identify_values("explain", model, [pixels])
    chosen, left_out = attribution.known(methods or interpret.METHODS), {}
    for method in () if methods else chosen:
        try:
            attribution.check_suits(Net.of(model), method, layer)
        except UnsuitedError as error:
            left_out[method] = str(error)
    found = interpret.attribute(
        model, image, [m for m in chosen if m not in left_out], layer=layer, **options
    )
    return Explanation(
        found, interpret.views(model, image), interpret.feature_maps(model, image, layer), left_out, origin
    )


def check_explanation_replaceable(model: Model, image: str, directory: Path, format: str) -> None:
    """Raise, before the attributions are computed, if `directory` holds an explanation that is protected."""
    writer = OutputWriter(output_origins.identify_files("explain", model, [image]))
    writer.check_replaceable(directory / ARRAYS, b"input.npy")
    for stem in _COMMON_STEMS:
        writer.check_replaceable(directory / f"{stem}.{format}")


def _list_picture_paths(directory: Path) -> list[Path]:
    stems = (*_COMMON_STEMS, *interpret.METHODS)
    return [directory / f"{stem}.{format}" for stem in stems for format in findings.FORMATS]
