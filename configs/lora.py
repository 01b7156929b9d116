"""Low-rank updates to a frozen pretrained network, kept in a small adapter file.

cnn-jax train --config=lora --data=FOLDER [--config.transfer.source=MODEL]
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config("finetune")
    config.transfer.mode = "lora"
    config.transfer.rate_decay = 1.0
    config.train.learning_rate = 6e-3
    config.train.warmup = 0.1
    config.train.weight_decay = 0.0
    return config
