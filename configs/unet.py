"""A U-Net from random weights, for images with masks.

cnn-jax train --config=unet --data=FOLDER [--config.transfer.source=MODEL]
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.task = "segmentation"
    config.model.name = "unet"
    config.train.epochs = 0  # as many as suit the data
    config.train.batch_size = 4
    config.train.optimizer = "muon"
    config.train.muon_step = 0.05
    config.train.learning_rate = 0.06
    config.train.momentum = 0.6
    config.train.schedule = "linear"
    config.train.warmup = 0.0
    config.train.keep = "last"
    config.transfer.backbone_rate = 0.02
    return config
