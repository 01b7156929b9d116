"""A CNN on calorimeter images tells quark jets from gluon jets better than a count of their particles.

A gluon radiates more than a quark, so the count is a strong baseline. Each jet's particles are binned around
its axis into two channels, their momentum and their number. A coarser grid blurs where they are.
"""

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

import cnn_jax
from cnn_jax import plots

from .lab import Lab, beats, main, pythia

RADIUS = 0.4


def images(particles: np.ndarray, side: int) -> np.ndarray:
    """From (jets, particles, pT and rapidity and azimuth), padded with zeros, to (jets, side, side, 2)."""
    momentum, rapidity, azimuth = np.moveaxis(particles[..., :3], -1, 0)
    share = momentum / momentum.sum(1, keepdims=True)
    direction = np.exp(1j * azimuth)
    across = np.angle(direction / (share * direction).sum(1, keepdims=True))
    along = rapidity - (share * rapidity).sum(1, keepdims=True)
    row, column = (np.clip((x / RADIUS + 1) * side // 2, 0, side - 1).astype(int) for x in (along, across))
    binned = np.zeros((len(particles), side, side, 2), np.float32)
    np.add.at(binned, (np.arange(len(particles))[:, None], row, column), np.stack([share, share > 0], -1))
    return np.sqrt(binned)  # or the core would drown the soft particles


def run(lab: Lab) -> None:
    count, sides = (
        lab.by_scale(24_000, 200_000, smoke=40),
        lab.by_scale((2, 4, 8, 16), (2, 4, 8, 16, 32), smoke=(4,)),
    )
    lab.used.append("jets")
    with np.load(lab.sources.get("jets") or pythia.jets(count, lab.workdir / f"jets-{count}.npz")) as file:
        if not {"X", "y"} <= set(file) or file["X"].ndim != 3:
            raise cnn_jax.UserError("The jets' file needs arrays X and y. See --help.")
        particles, quark = file["X"], file["y"].astype(int)

    areas, curves, efficiency = {}, {}, np.linspace(0.2, 1, 41)

    def measure(name: str, truth: np.ndarray, scores: list[np.ndarray]) -> None:
        areas[name] = [roc_auc_score(truth, one) for one in scores]
        passed = [np.interp(efficiency, *roc_curve(truth, one)[1::-1]) for one in scores]
        curves[name] = efficiency, np.transpose(passed)

    for side in sides:
        data = cnn_jax.load_data((images(particles, side), quark), test_fraction=0.25)
        if not areas:
            measure(
                "particle count", data["y_test"], [-np.square(data["x_test"][..., 1]).sum((1, 2)).round()]
            )
        keys = {
            "model.name": "vgg",
            "model.widths": (16, 32),
            "train.epochs": lab.by_scale(4, 20),
            "train.batch_size": 128,
        }
        runs = lab.train(
            f"jets-{side}",
            None,
            data,
            keys | {"augment.flip": True, "augment.flip_vertical": True},
            rates=(3e-3, 1e-2),
        )
        measure(
            f"CNN, {side}x{side}",
            data["y_test"],
            [one.model.predict(data["x_test"]).probabilities[:, 1] for one in runs],
        )

    lab.setting = (
        f"{len(data['x_train']):,} training and {len(data['x_test']):,} test jets. Generated ones have "
        "about 200 GeV, and no underlying event or detector."
    )
    shown = np.concatenate([data["x_test"][data["y_test"] == kind][:4, ..., :1] for kind in (0, 1)])
    lab.figures["images"] = plots.gallery(np.sqrt(shown), ["gluon"] * 4 + ["quark"] * 4)
    lab.figures["roc"] = plots.lines(
        curves,
        yscale="log",
        xlabel="share of the quark jets that pass",
        ylabel="share of the gluon jets that pass",
    )
    baseline, *grids = areas
    best = {name: areas[name] for name in (baseline, grids[-1])}
    lab.claim(
        "The CNN has more area under its ROC curve than the count",
        "it beats the single observable",
        best,
        beats(areas[grids[-1]], areas[baseline]),
        ".3f",
    )
    lab.claim(
        "A coarse grid costs some of that",
        "it does",
        {name: areas[name] for name in grids},
        beats(areas[grids[-1]], areas[grids[0]]),
        ".3f",
    )


if __name__ == "__main__":
    main(run, "jets")
