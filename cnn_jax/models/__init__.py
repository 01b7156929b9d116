"""The networks, one file for each family.

A model is a Linen module that takes a batch and `train`, ends in a layer named `head`, and taps each stage
and the head's input, `features`.
"""

from cnn_jax.models.airbench import Airbench
from cnn_jax.models.alexnet import AlexNet
from cnn_jax.models.conv1d import Conv1D
from cnn_jax.models.convnext import ConvNeXt
from cnn_jax.models.global_max_cnn import GlobalMaxCNN
from cnn_jax.models.lenet import LeNet5
from cnn_jax.models.mlp import MLP
from cnn_jax.models.registry import MODELS, describe
from cnn_jax.models.resnet import ResNet
from cnn_jax.models.signal_cnn import SignalCNN
from cnn_jax.models.simple_cnn import SimpleCNN
from cnn_jax.models.unet import UNet
from cnn_jax.models.vgg import VGG
from cnn_jax.models.vit import ViT

__all__ = [
    "MLP",
    "MODELS",
    "VGG",
    "Airbench",
    "AlexNet",
    "Conv1D",
    "ConvNeXt",
    "GlobalMaxCNN",
    "LeNet5",
    "ResNet",
    "SignalCNN",
    "SimpleCNN",
    "UNet",
    "ViT",
    "describe",
]
