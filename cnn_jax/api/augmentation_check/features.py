"""Augmented copies of a sample, and fixed features of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cnn_jax import hosts, layers
from cnn_jax.api.design import Design
from cnn_jax.console import bar
from cnn_jax.data import augment, preprocess
from cnn_jax.data.transforms.dtypes import cast
from cnn_jax.models import network
from cnn_jax.settings import AugmentSettings
from cnn_jax.specs import InputSpec
from cnn_jax.training.devices import Devices
from cnn_jax.training.evaluate import Evaluator

FeatureExtractor = Callable[[np.ndarray], np.ndarray]

# Without pretrained weights, the features are random convolutions, pooled to a grid.
RANDOM_FILTER_COUNT = 24
RANDOM_FILTER_SIZE = 5
RANDOM_GRID_SIZE = 4
RANDOM_FEATURE_COPIES = 4
BATCH_SIZE = 32


def augment_images(images: np.ndarray, settings: AugmentSettings, spec: InputSpec, seed: int) -> np.ndarray:
    """Return augmented images in the preprocessed dtype."""
    results = np.empty_like(images)
    for start in range(0, len(images), BATCH_SIZE):
        rows = np.arange(start, start + BATCH_SIZE) % len(images)
        batch = np.array(
            _augment_batch(seed * len(images) + start, images[rows], rows + seed, settings, spec)
        )
        results[rows] = cast(batch, spec.dtype)
    return results


@functools.partial(jax.jit, static_argnames=("settings", "spec"))
def _augment_batch(
    seed: int, images: jax.Array, flip_parities: jax.Array, settings: AugmentSettings, spec: InputSpec
) -> jax.Array:
    normalized = augment.augment(jax.random.key(seed), images, flip_parities, settings, spec)
    return (normalized * jnp.array(spec.std) + jnp.array(spec.mean)) * (spec.white or 1)


def create_backbone_extractor(net: Design, backbone: network.Variables, devices: Devices) -> FeatureExtractor:
    evaluator = Evaluator(net.module.clone(num_classes=0), net.spec, devices)
    variables = hosts.place(backbone, devices.replicated)
    batch_size = devices.round_up(layers.inference_batch_size(net.spec.input.shape))
    return lambda images: _map_batches(
        functools.partial(evaluator.compute_batch, variables), images, batch_size
    )


def compute_random_features(images: np.ndarray, spec: InputSpec) -> np.ndarray:
    return _map_batches(lambda batch: _compute_random_feature_batch(batch, spec), images, BATCH_SIZE)


@functools.partial(jax.jit, static_argnames="spec")
def _compute_random_feature_batch(images: jax.Array, spec: InputSpec) -> jax.Array:
    shape = RANDOM_FILTER_SIZE, RANDOM_FILTER_SIZE, spec.shape[-1], RANDOM_FILTER_COUNT
    filters = jnp.array(np.random.default_rng(0).standard_normal(shape, np.float32))
    layout = "NHWC", "HWIO", "NHWC"
    maps = jax.lax.conv_general_dilated(
        preprocess.normalize(images, spec), filters, (1, 1), "SAME", None, None, layout
    )
    grid_shape = len(images), RANDOM_GRID_SIZE, RANDOM_GRID_SIZE, RANDOM_FILTER_COUNT
    return jax.image.resize(jax.nn.relu(maps), grid_shape, "bilinear").reshape(len(images), -1)


def _map_batches(function: Callable[[np.ndarray], Any], images: np.ndarray, batch_size: int) -> np.ndarray:
    results = []
    with bar("Checking augmentations", len(images)) as progress:
        for start in range(0, len(images), batch_size):
            results.append(np.asarray(function(images[np.arange(start, start + batch_size) % len(images)])))
            progress.update(min(batch_size, len(images) - start))
    return np.concatenate(results)[: len(images)]
