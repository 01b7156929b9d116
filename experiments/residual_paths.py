"""A ResNet acts as an ensemble of short paths, and its loss is smoother than its plain twin's.

The networks are those of `depth`, on CIFAR-10. Blocks are deleted from the shallow pair, since the deep plain
network has little accuracy to lose.
"""

import numpy as np

from cnn_jax import interpret, plots

from . import depth
from .lab import Arrays, Lab, beats, main

RESHAPING = ("none", "block2_1", "block3_1")  # a plain network cannot do without the last two


def bumpy_share(loss: np.ndarray) -> float:
    """Of a landscape's inner points, the share at which it curves downwards along either direction."""
    return float(((np.diff(loss, 2, 0)[:, 1:-1] < 0) | (np.diff(loss, 2, 1)[1:-1] < 0)).mean())


def deletion(lab: Lab, data: Arrays) -> None:
    kept, curves = {}, {}
    for kind in depth.KINDS:
        models = [one.model for one in depth.train(lab, "cifar10", data, kind, 20)]
        sweeps = [interpret.block_deletion(model, model.examples(data).take(2000)) for model in models]
        blocks = [i for i, name in enumerate(sweeps[0].settings) if name not in RESHAPING]
        shares = np.transpose([sweep.score[blocks] / max(sweep.score[0], 1e-9) for sweep in sweeps])
        kept[kind], curves[kind] = shares.mean(0), (range(1, len(shares) + 1), shares)
    axes = {"xlabel": "deleted block, of those that keep the shape", "ylabel": "share of the accuracy left"}
    lab.figures["deletion"] = plots.lines(curves, percent=True, **axes)
    claim = "Without one block, a ResNet keeps more of its accuracy"
    lab.claim(claim, "it degrades gently", kept, beats(kept["residual"], kept["plain"]))


def run(lab: Lab) -> None:
    data = depth.read(lab, "cifar10")
    deletion(lab, data)
    nets = {kind: depth.train(lab, "cifar10", data, kind, 56, seeds=1)[0].model for kind in depth.KINDS}
    few = nets["residual"].examples(data, split="train").take(lab.by_scale(192, 2000))
    lab.setting = f"Deletion is from 20 layers. The rest is of 56 layers, on {len(few):,} training images."

    sizes = interpret.residual_sizes(nets["residual"], few)
    lab.figures["sizes"], median = plots.residual_sizes(sizes), np.median([*sizes.values()])
    lab.claim("A branch is small beside its skip", "it is", {"median ratio": median}, median < 0.5, ".2f")

    paths = interpret.path_gradients(nets["residual"], few)
    lab.figures["paths"] = plots.path_gradients(paths)
    weighted, plain = np.average(paths.lengths, weights=paths.total), paths.lengths.mean()
    claim = "Short paths carry the gradient: their mean number of branches"
    lab.claim(claim, "they do", {"by gradient": weighted, "by count": plain}, weighted < 0.75 * plain, ".1f")

    bumps = {}
    for kind, model in nets.items():
        landscape = interpret.loss_landscape(model, few, points=lab.by_scale(15, 41, smoke=3), span=0.5)
        figure = lab.figures[f"landscape_{kind}"] = plots.loss_landscape(landscape)
        figure.suptitle(f"{kind}, 56 layers")
        bumps[kind] = bumpy_share(landscape.loss)
    claim = "Less of the ResNet's loss landscape is non-convex"
    lab.claim(claim, "it is smoother", bumps, bumps["residual"] < bumps["plain"], ".0%")


if __name__ == "__main__":
    main(run, "cifar10")
