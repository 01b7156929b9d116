"""The demo: 5,000 MNIST digits that come with the package.

cnn-jax train --config=mnist_sample
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "mnist_sample"
    config.model.name = "simple_cnn"
    config.augment.shift = 2
    config.train.epochs = 6
    config.train.learning_rate = 5e-3
    config.train.label_smoothing = 0.1
    return config
