"""ResNet-50 on ImageNet, by the standard recipe. It is meant for a TPU pod or several GPUs.

cnn-jax train --config=imagenet --distributed --workdir=gs://BUCKET/imagenet --config.data.tfds_dir=FOLDER
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.data.source = "tfds:imagenet2012"  # its validation split is the test split, as is usual
    config.data.image_size = 224
    config.data.random_crop = 0.08
    config.data.validation_fraction = 0.005  # for the curves
    config.data.resident_gb = 0.0
    config.model.name = "resnet50"
    config.model.zero_branches = True
    config.augment.flip = True
    config.train.epochs = 100
    config.train.batch_size = 1024
    config.train.optimizer = "sgd"
    config.train.learning_rate = 0.4  # 0.1 for each 256 of the batch (Goyal et al. 2017)
    config.train.warmup = 0.05
    config.train.weight_decay = 1e-4
    config.train.precision = "bfloat16"
    config.train.balance = False
    config.train.keep = "last"
    return config
