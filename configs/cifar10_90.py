"""CIFAR-10 to 90%: cifar10_fast, narrower and shorter.

cnn-jax train --config=cifar10_90
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config("cifar10_fast")
    config.model.widths = (32, 128, 256)
    config.augment.shift = 1
    config.train.epochs = 4
    config.train.batch_size = 250
    return config
