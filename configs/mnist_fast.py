"""MNIST to 99% in one epoch.

cnn-jax train --config=mnist_fast
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "tfds:mnist"
    config.data.validation_fraction = 0.0  # one epoch leaves no checkpoints to choose between
    config.model.name = "simple_cnn"
    config.model.widths = (16, 32)
    config.model.hidden = 64
    config.train.epochs = 1
    config.train.batch_size = 128
    config.train.optimizer = "muon"
    config.train.muon_step = 0.07
    config.train.learning_rate = 0.03
    config.train.momentum = 0.8
    config.train.schedule = "linear"
    config.train.warmup = 0.0
    config.train.label_smoothing = 0.1
    return config
