"""Matplotlib figures of what `cnn_jax.interpret` and `cnn_jax.compare` return, to edit or to save."""

from cnn_jax.plots.canvas import Figure
from cnn_jax.plots.curves import (
    block_deletion,
    comparison,
    gradient_norms,
    loss_landscape,
    matches,
    path_gradients,
    residual_sizes,
    robustness,
    similarity,
)
from cnn_jax.plots.features import (
    embedding,
    gabor_fits,
    kernels,
    matched_kernels,
    neighbours,
    paired,
    patches,
    receptive_fields,
    tuning,
)
from cnn_jax.plots.images import attribution, attributions, feature_maps, predictions, views
from cnn_jax.plots.scores import bars, gallery, lines

__all__ = [
    "Figure",
    "attribution",
    "attributions",
    "bars",
    "block_deletion",
    "comparison",
    "embedding",
    "feature_maps",
    "gabor_fits",
    "gallery",
    "gradient_norms",
    "kernels",
    "lines",
    "loss_landscape",
    "matched_kernels",
    "matches",
    "neighbours",
    "paired",
    "patches",
    "path_gradients",
    "predictions",
    "receptive_fields",
    "residual_sizes",
    "robustness",
    "similarity",
    "tuning",
    "views",
]
