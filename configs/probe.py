"""A new linear head on a frozen pretrained network, for any images.

cnn-jax train --config=probe --data=FOLDER [--config.transfer.source=MODEL]
"""

from ml_collections import ConfigDict

import cnn_jax


def get_config() -> ConfigDict:
    config = cnn_jax.get_config()
    config.transfer.source = "timm/convnext_atto.d2_in1k"
    config.transfer.mode = "probe"
    config.transfer.min_image_size = 192  # each image is seen once, so a larger one costs little
    return config
