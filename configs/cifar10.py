"""ResNet-20 on CIFAR-10, as He et al. train it but with a cosine decay. It is meant for an accelerator.

cnn-jax train --config=cifar10 [--config.model.name=resnet56] [--config.model.skips=False]
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "tfds:cifar10"
    config.model.name = "resnet20"
    config.augment.flip = True
    config.augment.shift = 4
    config.train.epochs = 182  # 64,000 steps
    config.train.batch_size = 128
    config.train.optimizer = "sgd"
    config.train.learning_rate = 0.1
    config.train.warmup = 0.01
    config.train.weight_decay = 1e-4
    config.train.keep = "last"
    return config
