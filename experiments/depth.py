"""A deeper plain network is worse even on its training set, and skip connections remove that.

So the cause is optimisation, and not overfitting. The gradients show why: under BatchNorm they grow with
every plain layer on their way back, and the first layers get steps far too large for the last ones.
In a short run, the deep plain network does little better than to guess the commonest class.
"""

import itertools

import numpy as np

import cnn_jax
from cnn_jax import interpret, plots

from .lab import Arrays, Keys, Lab, accuracy, beats, main

KINDS, LAYERS = ("plain", "residual"), (20, 56)
SHORT = {
    "model.width": 8,
    "train.epochs": 5,
    "train.eval_every_epochs": 5,
    "train.batch_size": 64,
    "train.warmup": 0.1,
    "augment.shift": 0,
}
REFERENCE = {
    "cifar10": "plain-56 about 13%, ResNet-20 8.75%, ResNet-56 6.97% (He et al.)",
    "fer2013": "no figure",
}


def read(lab: Lab, name: str) -> Arrays:
    return lab.data(name, validation=500, **lab.by_scale({"train": 6000, "test": 3000, "image_size": 16}, {}))


def keys(lab: Lab, kind: str, layers: int) -> Keys:
    """Three stages of n blocks make 6n + 2 layers."""
    net = {"model.depths": ((layers - 2) // 6,) * 3, "model.skips": kind == "residual"}
    return net | {"model.zero_branches": True, "train.balance": False} | lab.by_scale(SHORT, {})


def train(lab: Lab, name: str, data: Arrays, kind: str, layers: int, seeds: int = 3) -> list["cnn_jax.Run"]:
    return lab.train(f"{name}-{kind}{layers}", "cifar10", data, keys(lab, kind, layers), seeds)


def errors(lab: Lab, name: str) -> dict[str, dict[str, np.ndarray]]:
    data, fit, test = read(lab, name), {}, {}
    for kind, layers in itertools.product(KINDS, LAYERS):
        runs, label = train(lab, name, data, kind, layers), f"{kind} {layers}"
        fit[label] = 1 - np.array([one.model.evaluate(data, split="train")["accuracy"] for one in runs])
        test[label] = 1 - accuracy(runs)

    holds = beats(fit["plain 56"], fit["plain 20"]) and not beats(fit["residual 56"], fit["residual 20"])
    claim = f"On {name}, depth raises the training error without skips, and not with them"
    lab.claim(claim, "plain-56 is above plain-20", fit, holds)
    claim = f"On {name}, the deep ResNet has a lower test error than its plain twin"
    lab.claim(claim, REFERENCE[name], test, beats(test["plain 56"], test["residual 56"]))
    count, side = data["x_train"].shape[:2]
    lab.setting = (
        f"{count:,} images of {side} pixels for {runs[0].history[-1]['epoch']} epochs of SGD, where "
        "He et al. take 45,000 of 32 for about 180. "
        + lab.by_scale("The networks are half as wide as theirs. ", "")
        + "Residual branches start at zero, except where gradients are measured."
    )
    return {f"{name}, training": fit, f"{name}, test": test}


def gradients(lab: Lab) -> None:
    few, sizes = cnn_jax.load_data(read(lab, "cifar10"), train=256, validation=10, test=256), {}
    for kind in KINDS:
        start = lab.untrained(kind, "cifar10", few, {**keys(lab, kind, 56), "model.zero_branches": False})
        found = interpret.gradient_norms(start.model, few, train=True)
        sizes[kind] = [size for layer, size in found.items() if "projection" not in layer]
    curves = {kind: (range(1, len(found) + 1), found) for kind, found in sizes.items()}
    lab.figures["gradients"] = plots.lines(
        curves, yscale="log", xlabel="layer", ylabel="size of the gradient"
    )
    growth = {kind: found[1] / found[-2] for kind, found in sizes.items()}
    claim = "Before training, the first block's gradient over the last one's is far larger without skips"
    lab.claim(claim, "no figure", growth, growth["plain"] > 10 * growth["residual"], ",.0f")


def run(lab: Lab) -> None:
    lab.figures["error"] = plots.bars(errors(lab, "cifar10") | errors(lab, "fer2013"), "error")
    gradients(lab)


if __name__ == "__main__":
    main(run, "cifar10", "fer2013")
