"""A U-Net needs its skips to draw thin membranes in electron micrographs.

Without them, the decoder must recover every outline from the coarsest map. That has an eighth of the image's
side in the U-Net's own encoder, and a 32nd in ResNet-18, where a small cell is one pixel. The score is the
membranes' Dice. Pretraining makes up for scarce labels, and these slices have millions of labelled pixels.
"""

from typing import Any

import numpy as np

from cnn_jax import plots

from .lab import Lab, beats, main


def slices(lab: Lab) -> Any:
    if lab.scale == "smoke" and "membranes" not in lab.sources:
        digits = lab.data("mnist")["x_test"][..., 0]  # which the stand-in for the encoder has not seen
        return digits, np.uint8(digits < 128)  # the ink stands in for a membrane
    return lab.source("membranes")


def run(lab: Lab) -> None:
    data, runs = slices(lab), {}
    keys = lab.by_scale({}, {"train.epochs": 40}, smoke={"model.stages": 1, "data.image_size": 16})
    encoders = {"scratch": {}, "ImageNet": {"transfer.source": lab.pretrained("timm/resnet18.a1_in1k")}}
    for name, encoder in encoders.items():
        for label, skips in {name: True, f"{name}, no skips": False}.items():
            runs[label] = lab.train(
                f"membranes-{label}", "unet", data, keys | encoder | {"model.skips": skips}
            )
    dice = {name: [one.results["test"]["dice"]["0"] for one in runs[name]] for name in runs}
    first = runs["scratch"][0]
    lab.setting = (
        f"{first.results['steps']:,} steps on crops, and {first.results['test']['count']} whole slices "
        "for the test. The pretrained encoder is ResNet-18."
    )

    image, truth, _ = first.model.examples(data).read([0], first.model.spec, with_targets=True)
    masks = np.concatenate([truth, *(seeds[0].model.logits(image).argmax(-1) for seeds in runs.values())])
    tiles = [tile.astype(np.float32) for tile in (image[0, ..., :1], *(masks[..., None] > 0))]
    lab.figures["masks"] = plots.gallery(tiles, ["image", "truth", *runs])
    lab.figures["dice"] = plots.bars(dice, "the membranes' Dice", percent=False)

    for claim, reference, better, worse in (
        ("Skips raise the Dice", "0.796 with skips, in one run of PyTorch", "scratch", "scratch, no skips"),
        ("They do so under a pretrained encoder too", "no figure", "ImageNet", "ImageNet, no skips"),
        ("A pretrained encoder beats one from scratch", "no figure", "ImageNet", "scratch"),
    ):
        pair = {better: dice[better], worse: dice[worse]}
        lab.claim(claim, reference, pair, beats(*pair.values()), ".3f")


if __name__ == "__main__":
    main(run, "membranes")
