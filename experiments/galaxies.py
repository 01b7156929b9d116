"""Galaxies' shapes, from scratch and from a network that has only seen everyday photographs.

The sky has no up, so training turns and mirrors the images at will. Galaxies are so unlike photographs that a
small network from scratch, at 64 pixels, is a strong rival.
"""

import numpy as np

from cnn_jax import plots

from .lab import Lab, accuracy, beats, main

ANY_WAY_UP = {"augment.flip": True, "augment.rotation": 180, "augment.shift": 0.03, "train.keep": "last"}
SMALL = {"model.widths": (16, 32, 64, 128), "model.depths": (1,), "train.epochs": 20}
LARGE = {"model.widths": (32, 64, 128, 256), "train.epochs": 100}
TUNING = {"train.learning_rate": 1e-3, "transfer.update_statistics": True}


def run(lab: Lab) -> None:
    data, side = lab.data("galaxies"), lab.by_scale(96, 224)
    source = {"transfer.source": lab.pretrained("timm/resnet18.a1_in1k"), "data.image_size": side}
    tuning = ANY_WAY_UP | source | TUNING | {"train.epochs": lab.by_scale(5, 20)}
    scratch = accuracy(
        lab.train("galaxies-scratch", "scratch", data, ANY_WAY_UP | lab.by_scale(SMALL, LARGE))
    )
    probe = accuracy(lab.train("galaxies-probe", "probe", data, source, seeds=1))
    tuned = accuracy(lab.train("galaxies-finetune", "finetune", data, tuning))
    lab.setting = (
        f"{len(data['x_train']):,} training and {len(data['x_test']):,} test galaxies, of the classes "
        f"{', '.join(data['classes'])}. A small VGG from scratch, and ResNet-18 at {side} pixels."
    )
    shown = np.random.default_rng(0).permutation(len(data["x_test"]))[:16]
    lab.figures["images"] = plots.gallery(data["x_test"][shown], data["classes"][data["y_test"][shown]])
    transfer = {"probe": probe, "fine-tuned": tuned}
    lab.figures["accuracy"] = plots.bars({"from scratch": scratch} | transfer, "test accuracy")

    guess = np.bincount(data["y_test"]).max() / len(data["y_test"])
    scores = {"the commonest class": guess, "from scratch": scratch}
    lab.claim("A CNN learns morphology from scratch", "no figure", scores, beats(scratch, guess))
    reference = "78.3% and 85.0% on spirals, in one run of PyTorch"
    lab.claim("Fine-tuning beats frozen ImageNet features", reference, transfer, beats(tuned, probe))


if __name__ == "__main__":
    main(run, "galaxies")
