"""What a network has learned, as arrays. `cnn_jax.plots` draws them, and docs/explain.md explains them.

Each function takes a model from `cnn_jax.load`. `images` are as for `predict`. `data` is a source as for
`evaluate`, any images, or `model.examples(...)`. By default it is the test split of the model's own run.
"""

from cnn_jax.interpret.attribution import (
    METHODS,
    Attributions,
    attribute,
    attribute_batches,
    grad_cam,
    guided_backprop,
    integrated_gradients,
    occlusion,
    saliency,
)
from cnn_jax.interpret.changes import Views, robustness, views
from cnn_jax.interpret.depth import (
    PathGradients,
    block_deletion,
    gradient_norms,
    path_gradients,
    residual_sizes,
)
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.fields import Field, receptive_fields
from cnn_jax.interpret.gabor import GaborFits, fit_gabors, gabor_bank
from cnn_jax.interpret.images import feature_maps
from cnn_jax.interpret.kernels import closest, first_kernels, line_detectors
from cnn_jax.interpret.landscape import Landscape, loss_landscape
from cnn_jax.interpret.measure import Sweep
from cnn_jax.interpret.neighbours import Embedding, embedding
from cnn_jax.interpret.net import randomized
from cnn_jax.interpret.patches import TopPatches, top_patches
from cnn_jax.interpret.similarity import Matches, Similarity, cka, match_filters
from cnn_jax.interpret.stimuli import Tuning, tuning

__all__ = [
    "METHODS",
    "Attributions",
    "Embedding",
    "Examples",
    "Field",
    "GaborFits",
    "Landscape",
    "Matches",
    "PathGradients",
    "Similarity",
    "Sweep",
    "TopPatches",
    "Tuning",
    "Views",
    "attribute",
    "attribute_batches",
    "block_deletion",
    "cka",
    "closest",
    "embedding",
    "feature_maps",
    "first_kernels",
    "fit_gabors",
    "gabor_bank",
    "grad_cam",
    "gradient_norms",
    "guided_backprop",
    "integrated_gradients",
    "line_detectors",
    "loss_landscape",
    "match_filters",
    "occlusion",
    "path_gradients",
    "randomized",
    "receptive_fields",
    "residual_sizes",
    "robustness",
    "saliency",
    "top_patches",
    "tuning",
    "views",
]
