"""With few images, convolutional networks lead a vision transformer of the same size.

All three train from random weights on CIFAR-10, with the same optimiser and augmentation. Each picks its own
learning rate at each size, on validation. ConvNeXt lies between the other two by design: it starts from
patches, and mixes places within one channel at a time.
"""

import numpy as np

from cnn_jax import plots

from .lab import Keys, Lab, accuracy, beats, main

RECIPE = {"train.optimizer": "muon", "train.weight_decay": 0.05, "augment.flip": True, "augment.shift": 2}


def networks(wide: int) -> dict[str, Keys]:
    return {
        "ResNet": {"model.name": "resnet20", "model.width": 4 * wide, "model.depths": (1, 1, 1)},
        "ConvNeXt": {"model.name": "convnext_atto", "model.width": 4 * wide, "model.depths": (2, 3, 1)},
        "ViT": {"model.name": "vit", "model.width": 12 * wide, "model.depth": 3, "model.heads": 2},
    }


def run(lab: Lab) -> None:
    sizes = lab.by_scale((500, 2000, 8000), (500, 2000, 8000, 45_000), smoke=(40,))
    seen, parameters = lab.by_scale(24_000, 2_000_000), {}
    scores: dict[str, list[np.ndarray]] = {}
    for size in sizes:
        data = lab.data("cifar10", train=size, validation=1000, test=lab.by_scale(3000, None))
        keys = RECIPE | {"train.epochs": seen // size, "train.eval_every_epochs": seen // size}
        for name, net in networks(lab.by_scale(4, 16)).items():
            runs = lab.train(f"{name}-{size}", None, data, {**keys, **net}, rates=(1e-2, 3e-2))
            scores.setdefault(name, []).append(accuracy(runs))
            parameters[name] = runs[0].results["parameters"]
        for name in ("ResNet", "ConvNeXt"):
            pair = {name: scores[name][-1], "ViT": scores["ViT"][-1]}
            lab.claim(f"With {size:,} images, {name} beats the ViT", "it leads", pair, beats(*pair.values()))

    counts = ", ".join(f"{name} {count:,}" for name, count in parameters.items())
    lab.setting = (
        f"Each run sees {seen:,} images and is tested on {len(data['x_test']):,}. Parameters: {counts}."
    )
    axes = {"xscale": "log", "xlabel": "training images", "ylabel": "test accuracy"}
    lab.figures["accuracy"] = plots.lines(
        {name: (sizes, scores[name]) for name in scores}, percent=True, **axes
    )


if __name__ == "__main__":
    main(run, "cifar10")
