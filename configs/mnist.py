"""SimpleCNN on all of MNIST, or on a look-alike such as Fashion-MNIST.

cnn-jax train --config=mnist
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "tfds:mnist"
    config.model.name = "simple_cnn"
    config.augment.shift = 1
    config.train.epochs = 3
    config.train.learning_rate = 5e-3
    config.train.label_smoothing = 0.1
    return config
