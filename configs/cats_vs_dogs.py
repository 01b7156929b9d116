"""A ResNet-18 from random weights on cats and dogs, with augmentation. It is meant for an accelerator.

cnn-jax train --config=cats_vs_dogs
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config("scratch")
    config.data.source = "tfds:cats_vs_dogs"
    config.data.image_size = 224
    config.model.name = "resnet18"
    config.augment.shift = 0
    config.augment.flip = True
    config.augment.crop = 0.5
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2
    config.augment.test_flip = True
    config.train.epochs = 100
    config.train.batch_size = 128
    config.train.muon_step = 0.08
    config.train.learning_rate = 0.01
    return config
