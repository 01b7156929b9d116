"""A small VGG from random weights, for any images.

cnn-jax train --config=scratch --data=FOLDER
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.model.name = "vgg"
    config.data.max_image_size = 64
    # No flip: it would turn a b into a d. Add --config.augment.flip where mirror images share a class.
    config.augment.shift = 0.1
    config.train.epochs = 12
    config.train.optimizer = "muon"
    config.train.muon_step = 0.14
    config.train.learning_rate = 0.03
    config.train.momentum = 0.6
    config.train.schedule = "linear"
    config.train.warmup = 0.0
    config.train.label_smoothing = 0.1
    return config
