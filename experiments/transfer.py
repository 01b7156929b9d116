"""Features learned on cats and dogs serve CIFAR-10 better than random ones, and ImageNet's serve best.

The ResNet of `cats_vs_dogs` is restored from its checkpoint and frozen, and a linear head is fitted to
enlarged CIFAR-10 images. The random backbone is the same network before training.
"""

import numpy as np

import cnn_jax
from cnn_jax import plots

from . import cats_vs_dogs
from .lab import Keys, Lab, accuracy, beats, main

LINEAR = {"model.name": "mlp", "model.widths": (), "train.weight_decay": 1.0}
TUNING = {"augment.flip": True, "train.epochs": 6, "train.eval_every_epochs": 6}
RATES = {"probe": (), "finetune": (1e-3, 4e-3), "lora": (6e-3, 2e-2)}


def probes(lab: Lab, pets: Keys) -> str:
    data = lab.data("cifar10", train=lab.by_scale(5000, None), validation=1000)

    def probe(name: str, keys: Keys) -> float:
        return accuracy(lab.train(f"probe-{name}", "probe", data, {**pets, **keys}, seeds=1))[0]

    few = cnn_jax.load_data(data, train=1000, validation=10, test=10)
    random = lab.untrained("resnet", "cats_vs_dogs", few, cats_vs_dogs.resnet(lab))
    imagenet = lab.pretrained(lab.by_scale("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"))
    scores = {
        "raw pixels": accuracy(lab.train("pixels", None, data, LINEAR, seeds=1, rates=(1e-4, 3e-4, 1e-3)))[0],
        "random": probe("random", {"transfer.source": str(random.workdir)}),
        "cats and dogs": probe("pets", {}),
        "ImageNet": probe("imagenet", {"transfer.source": imagenet}),
    }
    pixels, untrained, learned, published = scores.values()
    lab.claim(
        "Learned features beat random ones and pixels", "they do", scores, learned > max(pixels, untrained)
    )
    reference = "91.5% from ResNet-50 on all images (Ericsson et al.)"
    lab.claim("ImageNet's are best", reference, {"ImageNet": published}, published > learned)

    names = [f"stage{i + 1}" for i in range(lab.by_scale(4, 4, smoke=1))]
    stages = {name: probe(name, {"transfer.layer": name, "transfer.grid": 3}) for name in names}
    claim = "An earlier stage transfers better than the last, each pooled to 3x3"
    lab.claim(claim, "early stages transfer best", stages, max(stages.values()) > stages[names[-1]])
    lab.figures["probes"] = plots.bars(
        {"a probe on": scores, "stages of the pets' network": stages}, "test accuracy"
    )
    return f"Probes train on {len(data['x_train']):,} images and are tested on {len(data['x_test']):,}."


def against_size(lab: Lab, pets: Keys) -> str:
    sizes = lab.by_scale((100, 400, 1600), (100, 1000, 10_000, 45_000), smoke=(40,))
    found: dict[str, list[np.ndarray]] = {mode: [] for mode in RATES}
    for size in sizes:
        data = lab.data("cifar10", train=size, validation=500, test=lab.by_scale(2000, None))
        for mode, rates in RATES.items():
            runs = lab.train(f"{mode}-{size}", mode, data, {**pets, **TUNING}, 3 if rates else 1, rates)
            found[mode].append(accuracy(runs))
    axes = {"xscale": "log", "xlabel": "training images", "ylabel": "test accuracy"}
    lab.figures["sizes"] = plots.lines({mode: (sizes, found[mode]) for mode in found}, percent=True, **axes)
    most = {mode: found[mode][-1] for mode in found}
    holds = beats(most["finetune"], most["probe"]) and beats(most["lora"], most["probe"])
    lab.claim(f"With {sizes[-1]:,} images, fine-tuning and LoRA beat the probe", "no figure", most, holds)
    return f"The curves are tested on {len(data['x_test']):,}."


def run(lab: Lab) -> None:
    side = lab.by_scale(96, 224)
    pets = {"transfer.source": cats_vs_dogs.backbone(lab), "data.image_size": side}
    lab.setting = f"Images are enlarged to {side} pixels. {probes(lab, pets)} {against_size(lab, pets)}"


if __name__ == "__main__":
    main(run, "cifar10", "cats_vs_dogs")
