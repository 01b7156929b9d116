"""CIFAR-10 to 94% in a few epochs, after the airbench recipe.

cnn-jax train --config=cifar10_fast
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "tfds:cifar10"
    config.data.validation_fraction = 0.0  # the rate ends at zero, so the last checkpoint is the one to test
    config.model.name = "airbench"
    config.augment.flip = True
    config.augment.shift = 2
    config.augment.brightness = 0.13
    config.augment.contrast = 0.13
    config.augment.test_flip = True
    config.augment.test_shift = 1
    config.train.epochs = 9
    config.train.batch_size = 500
    config.train.optimizer = "muon"
    config.train.muon_step = 0.14
    config.train.learning_rate = 0.05
    config.train.momentum = 0.6
    config.train.schedule = "linear"
    config.train.warmup = 0.0
    config.train.label_smoothing = 0.2
    config.train.start_scale = 0.75
    return config
