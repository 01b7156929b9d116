"""The networks that are timed."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    model: str  # a cnn-jax model name
    options: dict[str, Any]
    shape: tuple[int, int, int]
    classes: int
    batch_size: int  # in training
    fine_tuning: bool = False  # a step takes AdamW in place of SGD, and the peer is timm's model


CASES = {
    "small_cnn": Case("small_cnn", {}, (28, 28, 1), 10, 128),
    "simple_cnn": Case("simple_cnn", {}, (28, 28, 1), 10, 128),
    "vgg_narrow": Case("vgg", {"widths": (16, 32, 64)}, (32, 32, 3), 10, 128),
    "vgg_wide": Case("vgg", {"widths": (64, 128, 256)}, (32, 32, 3), 10, 128),
    "resnet20": Case("resnet20", {}, (32, 32, 3), 10, 128),
    "resnet18": Case("resnet18", {}, (224, 224, 3), 1000, 16),
}

FINE_TUNED = {
    name: Case(name, {}, (224, 224, 3), 10, 16, fine_tuning=True)
    for name in ("resnet50", "convnext_atto", "convnext_tiny")
}

# Shapes that played no part in choosing the CPU path's methods.
UNTUNED = {
    "lenet5": Case("lenet5", {}, (28, 28, 1), 10, 50),
    "vgg_odd": Case("vgg", {"widths": (24, 72, 100)}, (45, 37, 3), 7, 21),
    "resnet50": Case("resnet50", {}, (97, 97, 3), 37, 6),
    "alexnet": Case("alexnet", {}, (127, 127, 3), 10, 12),
}
