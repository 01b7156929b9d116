"""The layers that every model is built from. Arrays are channels last."""

from flax.linen import avg_pool, relu

from cnn_jax.layers.activation import gelu
from cnn_jax.layers.backend import (
    configure_process,
    inference_batch_size,
    jit_for_one_call,
    release_abandoned_memory,
)
from cnn_jax.layers.batch import BATCH_AXIS, example_keys, previous_examples
from cnn_jax.layers.conv import Conv, convolve, he_init
from cnn_jax.layers.dense import Dense
from cnn_jax.layers.dropout import SHARED_RNG, Dropout
from cnn_jax.layers.norm import BatchNorm, LayerNorm
from cnn_jax.layers.pool import (
    adaptive_avg_pool,
    flatten,
    global_avg_pool,
    global_max_pool,
    max_pool,
    pool_to_vector,
)
from cnn_jax.layers.tap import ACTIVATIONS, PERTURBATIONS, Edit, by_name, editing, run_until, tap
from cnn_jax.layers.upsample import upsample

__all__ = [
    "ACTIVATIONS",
    "BATCH_AXIS",
    "PERTURBATIONS",
    "SHARED_RNG",
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "Edit",
    "LayerNorm",
    "adaptive_avg_pool",
    "avg_pool",
    "by_name",
    "configure_process",
    "convolve",
    "editing",
    "example_keys",
    "flatten",
    "gelu",
    "global_avg_pool",
    "global_max_pool",
    "he_init",
    "inference_batch_size",
    "jit_for_one_call",
    "max_pool",
    "pool_to_vector",
    "previous_examples",
    "release_abandoned_memory",
    "relu",
    "run_until",
    "tap",
    "upsample",
]
