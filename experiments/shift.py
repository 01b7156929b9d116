"""Digits that are moved a few pixels defeat a dense network, and not a CNN that pools over all places.

No network sees a shifted digit in training. The small CNN's convolutions follow a shift, but its dense head
does not. The reference's MLP reads 96% of centred digits, which takes one epoch, so networks of one epoch are
shown too. Pooling over all places leaves one clue to where a digit is: the zeros with which each convolution
pads the frame. A blank margin around the digits takes that away.
"""

import numpy as np

import cnn_jax
from cnn_jax import interpret, plots

from .lab import Arrays, Lab, beats, main

WITH_DENSE_HEADS = "mlp", "small_cnn"
WITH_MARGIN = "global_max_cnn, margin of 4"
EPOCHS = 3, 10  # at the cpu and the full scale
SHIFTS = range(-8, 9, 2)


def train(lab: Lab, name: str, data: Arrays, seeds: int = 3) -> list["cnn_jax.Run"]:
    keys = {"model.name": name, "train.epochs": lab.by_scale(*EPOCHS), "train.batch_size": 128}
    return lab.train(f"mnist-{name}", None, data, keys, seeds, rates=(3e-3, 1e-2))


def run(lab: Lab) -> None:
    data, epochs = lab.data("mnist"), lab.by_scale(*EPOCHS)
    brief = {
        f"{name}, 1 epoch": lab.train(f"brief-{name}", None, data, {"model.name": name, "train.epochs": 1})
        for name in lab.by_scale(WITH_DENSE_HEADS, WITH_DENSE_HEADS, smoke=())
    }
    runs = brief | {name: train(lab, name, data) for name in WITH_DENSE_HEADS}
    keys = {"model.name": "global_max_cnn", "train.epochs": 2 * epochs, "train.batch_size": 128}
    keys |= {"augment.shift": 0}
    runs["global_max_cnn"] = lab.train("mnist-global_max_cnn", "scratch", data, keys)
    wide = data | {k: np.pad(x, [(0, 0), (4, 4), (4, 4), (0, 0)]) for k, x in data.items() if k[0] == "x"}
    runs[WITH_MARGIN] = lab.train("margin-global_max_cnn", "scratch", wide, keys)
    lab.setting = (
        f"{len(data['x_train']):,} training and {len(data['x_test']):,} test digits, for {epochs} epochs. "
        f"`global_max_cnn` learns more slowly, so it trains for {2 * epochs} epochs with the Muon optimiser."
    )

    scores = {}  # as (shifts, seeds)
    for name, seeds in runs.items():
        digits = wide if name == WITH_MARGIN else data
        sweeps = [interpret.robustness(one.model, digits, {"shift": SHIFTS}) for one in seeds]
        scores[name] = np.transpose([sweep["shift"].score for sweep in sweeps])
    axes = {"xlabel": "shift to the right, in pixels", "ylabel": "test accuracy"}
    lab.figures["accuracy"] = plots.lines({k: (SHIFTS, scores[k]) for k in scores}, percent=True, **axes)

    centred, moved = ({name: scores[name][SHIFTS.index(by)] for name in scores} for by in (0, 4))
    lab.claim("All read centred digits", "MLP 96.0%", centred, np.min([*centred.values()]) > 0.95)
    *_, mlp, small, pooled, clear = moved.values()
    claim, holds = "At 4 pixels, the MLP loses most and the small CNN much", beats(small, mlp)
    lab.claim(claim, "MLP 29.7%, small CNN 65%", moved, holds and beats(pooled, small))
    claim = "Pooling over all places keeps 97% or more there"
    lab.claim(claim, "98%", {"global_max_cnn": pooled}, pooled.mean() >= 0.97)
    claim = "It does so if the digits stay clear of the frame"
    lab.claim(claim, "98%", {WITH_MARGIN: clear}, clear.mean() >= 0.97)


if __name__ == "__main__":
    main(run, "mnist")
