"""Networks that are trained apart learn the same early features.

Two seeds of the CNN of `prior` and a ResNet of `depth` are compared on CIFAR-10, and so are ImageNet's
ResNet-18 and ResNet-50. Untrained networks are the control, and a hard one. Any filters of a smooth image
correlate, so the kernels' weights are compared too. Random filters also respond unevenly to an edge's angle.
"""

import itertools

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

import cnn_jax
from cnn_jax import interpret, plots

from . import depth, prior
from .lab import Lab, beats, main


def alike_in_weights(first: cnn_jax.Model, second: cnn_jax.Model) -> float:
    """The share of the first kernels that have a partner at a cosine over 0.8."""
    rows = [k.reshape(len(k), -1) for k in map(interpret.first_kernels, (first, second))]
    return float((cosine_similarity(*rows).max(1) > 0.8).mean())


def run(lab: Lab) -> None:
    data = lab.data("cifar10")
    cnns = [one.model for one in prior.train(lab, "CNN", data)]
    resnet = depth.train(lab, "cifar10", depth.read(lab, "cifar10"), "residual", 20, seeds=1)[0].model
    few = cnns[0].examples(data).take(lab.by_scale(1000, 10_000, smoke=16))
    pairs = list(itertools.combinations(cnns, 2)) or [(cnns[0], cnns[0])]
    lab.setting = f"{len(few):,} test images. A spread is over the pairs of three seeds."

    def matched(first: cnn_jax.Model, second: cnn_jax.Model) -> float:
        return float(interpret.match_filters(first, second, few, layer="stage1").correlations.mean())

    scores = {
        "two seeds": [matched(*pair) for pair in pairs],
        "with shuffled weights": [matched(first, interpret.randomized(second)) for first, second in pairs],
    }
    lab.claim(
        "First filters have close partners in another seed: their mean correlation",
        "the same early features",
        scores,
        beats(*scores.values()),
        ".2f",
    )

    grids = [interpret.cka(*pair, few) for pair in pairs]
    lab.figures["cka_seeds"] = plots.similarity(grids[0], ("CNN, seed 0", "CNN, seed 1"))
    alike = {name: [grid.values[i, i] for grid in grids] for i, name in enumerate(grids[0].rows)}
    first, *_, last = alike.values()
    lab.claim(
        "Seeds agree more in their first stage than in their last, by CKA",
        "early layers agree most",
        alike,
        beats(first, last),
        ".2f",
    )
    across = interpret.cka(cnns[0], resnet, few)
    lab.figures["cka_architectures"] = plots.similarity(across, ("CNN", "ResNet"))
    ends = {"first stages": across.values[0, 0], "last stages": across.values[-1, -1]}
    lab.claim(
        "So do a CNN and a ResNet",
        "early layers agree most",
        ends,
        ends["first stages"] > ends["last stages"],
        ".2f",
    )

    small, large = (cnn_jax.load(lab.pretrained(f"timm/resnet{layers}.a1_in1k")) for layers in (18, 50))
    photos = small.examples(lab.source("photos")).take(lab.by_scale(200, 2000, smoke=8))
    matches = {
        "trained": interpret.match_filters(small, large, photos),
        "shuffled": interpret.match_filters(small, interpret.randomized(large), photos),
    }
    kernels = interpret.first_kernels(small), interpret.first_kernels(large)
    lab.figures["kernels"] = plots.matched_kernels(
        matches["trained"], *kernels, "ResNet-18's first kernels over their partners in ResNet-50"
    )
    close = {name: (found.correlations > 0.8).mean() for name, found in matches.items()}
    claim = "Many of ResNet-18's first filters have a partner in ResNet-50, at a correlation over 0.8"
    lab.claim(claim, "the same early features", close, close["trained"] > 2 * close["shuffled"], ".0%")

    others = {"trained": large, "shuffled": interpret.randomized(large)}
    close = {name: alike_in_weights(small, other) for name, other in others.items()}
    claim = "Many have one by their weights, at a cosine over 0.8"
    lab.claim(claim, "the same early features", close, close["trained"] > 2 * close["shuffled"], ".0%")

    tuned = {}
    for name, model in {
        "ResNet-18": small,
        "ResNet-50": large,
        "shuffled": interpret.randomized(small),
    }.items():
        tuning = interpret.tuning(model, "stage1", angles=lab.by_scale(16, 24, smoke=4))
        tuned[name] = np.mean(tuning.selectivity("edge") > 0.5)
        if name != "shuffled":
            lab.figures[f"tuning_{name.replace('-', '').lower()}"] = plots.tuning(tuning)
    holds = min(tuned["ResNet-18"], tuned["ResNet-50"]) > tuned["shuffled"]
    lab.claim(
        "Both have more first-stage channels that prefer edges of one angle than chance gives",
        "oriented edges and curves",
        tuned,
        holds,
        ".0%",
    )


if __name__ == "__main__":
    main(run, "cifar10", "photos")
