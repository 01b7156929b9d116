"""A 1-D CNN on MNIST-1D, which is generated on the spot.

cnn-jax train --config=mnist1d
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "mnist1d"
    config.model.name = "conv1d"
    config.train.epochs = 200
    config.train.eval_every_epochs = 20
    config.train.batch_size = 100
    config.train.learning_rate = 1e-2
    return config
