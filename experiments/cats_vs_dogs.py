"""From an MLP to a ResNet with augmentation on 7,500 cats and dogs: accuracy against compute.

All start from random weights. As in the reference, only the ResNet has augmentation. The others soon fit
their training set, and are tested at their best epoch on validation.
"""

import numpy as np

import cnn_jax
from cnn_jax import plots

from .lab import Arrays, Keys, Lab, accuracy, beats, main

SMALL_RESNET = {"model.depths": (1, 1, 1, 1), "model.width": 32, "data.image_size": 112, "train.epochs": 26}
SMALL_BASELINE = {"data.image_size": 56, "train.epochs": 6}
FULL_BASELINE = {"data.image_size": 224, "train.epochs": 30}
SHALLOW = {"model.name": "simple_cnn", "model.widths": (16, 32)}


def resnet(lab: Lab) -> Keys:
    return {"model.small_stem": False} | lab.by_scale(SMALL_RESNET, {})


def read(lab: Lab) -> Arrays:
    return lab.data("cats_vs_dogs", train=7500, validation=1000, image_size=lab.by_scale(112, 224))


def backbone(lab: Lab) -> str:
    """The ResNet's workdir. It is trained only if no earlier run has left it."""
    place = "pets-resnet", "cats_vs_dogs"
    return str(lab.finished(*place, resnet(lab)) or lab.train(*place, read(lab), resnet(lab), 1)[0].workdir)


def against_compute(runs: list["cnn_jax.Run"], images: int) -> tuple[list[int], np.ndarray]:
    """A step costs about three forward passes."""
    each_epoch = 3 * cnn_jax.summary(runs[0].model).flops * images
    rows = [[row for row in one.history if row["split"] == "validation"] for one in runs]
    scores = np.transpose([[row["accuracy"] for row in seed] for seed in rows])
    return [each_epoch * row["epoch"] for row in rows[0]], scores


def run(lab: Lab) -> None:
    data, plain = read(lab), lab.by_scale(SMALL_BASELINE, FULL_BASELINE) | {"train.weight_decay": 0.1}
    vgg = {"model.widths": lab.by_scale((16, 32, 64, 128), (32, 64, 128, 256, 512)), "augment.shift": 0}
    best = lab.train("pets-resnet", "cats_vs_dogs", data, resnet(lab), seeds=1)
    runs = {
        "MLP": lab.train("pets-mlp", None, data, plain | {"model.name": "mlp"}, rates=(1e-4, 5e-4)),
        "shallow CNN": lab.train("pets-shallow", None, data, plain | SHALLOW, rates=(1e-3, 3e-3)),
        "VGG": lab.train("pets-vgg", "scratch", data, plain | vgg),
        "ResNet, augmented": best,
    }
    images, side = data["x_train"].shape[:2]
    lab.setting = (
        f"{images:,} training and {len(data['x_test']):,} test images. The ResNet has "
        f"{best[0].results['parameters']:,} parameters, and sees {side} pixels a side for "
        f"{best[0].history[-1]['epoch']} epochs. The others see {plain['data.image_size']}."
    )
    curves = {name: against_compute(seeds, images) for name, seeds in runs.items()}
    axes = {"xscale": "log", "xlabel": "training FLOPs", "ylabel": "validation accuracy"}
    lab.figures["compute"] = plots.lines(curves, percent=True, **axes)

    scores = {name: accuracy(seeds) for name, seeds in runs.items()}
    ladder, goal = list(scores.values()), lab.by_scale(0.9, 0.95)
    claim = "Each step from the MLP to the ResNet gains accuracy"
    lab.claim(claim, "VGG 93%, ResNet 96%, at 224 pixels", scores, all(map(beats, ladder[1:], ladder)))
    claim = f"The ResNet reaches {goal:.0%} from scratch"
    lab.claim(claim, "96% at 224 pixels", {"ResNet": ladder[-1]}, ladder[-1].mean() >= goal)


if __name__ == "__main__":
    main(run, "cats_vs_dogs")
