"""A pretrained network, trained further on any images.

cnn-jax train --config=finetune --data=FOLDER [--config.transfer.source=MODEL]
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config("probe")
    config.transfer.mode = "finetune"
    config.transfer.min_image_size = 128
    # No flip: it would turn a b into a d. Add --config.augment.flip where mirror images share a class.
    config.augment.shift = 0.06
    config.train.epochs = 4
    config.train.batch_size = 32
    config.train.learning_rate = 2e-4
    config.train.warmup = 0.25
    config.train.weight_decay = 0.05
    config.train.label_smoothing = 0.1
    config.train.clip_norm = 1.0
    config.train.keep = "last"  # a small validation split would often pick an unsettled epoch by luck
    return config
