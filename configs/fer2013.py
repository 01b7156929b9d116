"""A VGG on FER2013's faces, with every augmentation that suits them. It is meant for an accelerator.

cnn-jax train --config=fer2013 --data=fer2013.csv
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config("scratch")
    config.model.widths = (64, 128, 256, 512)
    config.augment.shift = 0
    config.augment.flip = True
    config.augment.crop = 0.85
    config.augment.rotation = 15
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2
    config.augment.test_flip = True
    config.augment.test_shift = 1
    config.train.epochs = 100
    config.train.batch_size = 256
    config.train.muon_step = 0.1
    config.train.balance = False  # the benchmark is plain accuracy, with disgust as rare as it is
    return config
