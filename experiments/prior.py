"""A CNN beats an MLP of its size only where neighbouring values belong together.

One fixed permutation of the pixels loses no information and means nothing to an MLP, but it takes away what a
convolution assumes. A table's columns have no neighbours to begin with. The table is scikit-learn's Wisconsin
breast cancer set, of 30 measurements, split afresh for each seed. On signals, a wide CNN has channels enough
to carry every value past its convolutions, so the narrow one of `mnist1d` is shown too.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier

import cnn_jax
from cnn_jax import plots

from .lab import Arrays, Keys, Lab, accuracy, beats, main

CNN: Keys = {"model.name": "simple_cnn", "model.widths": (16, 32, 64), "model.hidden": 256}
MLP: Keys = {"model.name": "mlp", "model.widths": (90, 90)}
SIGNAL_NETWORKS: dict[str, Keys] = {"MLP": MLP, "CNN": {"model.name": "conv1d", "model.widths": (48, 48, 48)}}
NARROW: dict[str, Keys] = {"narrow CNN": {"model.name": "conv1d"}}
EPOCHS = 4, 30  # at the cpu and the full scale
RATES = (1e-3, 3e-3)


def permuted(data: Arrays) -> Arrays:
    order = np.random.default_rng(0).permutation(data["x_train"][0, ..., 0].size)
    return data | {
        k: x.reshape(len(x), len(order), -1)[:, order].reshape(x.shape)
        for k, x in data.items()
        if k[0] == "x"
    }


def train(lab: Lab, name: str, data: Arrays, kind: str = "intact") -> list["cnn_jax.Run"]:
    keys = {"train.epochs": lab.by_scale(*EPOCHS), "train.batch_size": 128, "train.weight_decay": 0.1}
    return lab.train(f"cifar10-{kind}-{name}", None, data, keys | {"MLP": MLP, "CNN": CNN}[name], rates=RATES)


def on_signals(lab: Lab, title: str, data: Arrays, nets: dict[str, Keys], seeds: int) -> Arrays:
    keys = {"train.epochs": 100, "train.eval_every_epochs": 25, "train.weight_decay": 0.1}
    return {
        name: accuracy(lab.train(f"{title}-{name}", "mnist1d", data, keys | net, seeds, (3e-3, 1e-2)))
        for name, net in nets.items()
    }


def on_table(lab: Lab, seed: int) -> dict[str, np.ndarray]:
    data = cnn_jax.load_data(load_breast_cancer(return_X_y=True), test_fraction=0.3, split_seed=seed)
    mean, spread = data["x_train"].mean(0), data["x_train"].std(0)
    data |= {key: (x - mean) / spread for key, x in data.items() if key[0] == "x"}
    trees = HistGradientBoostingClassifier(random_state=seed).fit(data["x_train"][..., 0], data["y_train"])
    score = trees.score(data["x_test"][..., 0], data["y_test"])
    return on_signals(lab, f"table{seed}", data, SIGNAL_NETWORKS, 1) | {"boosted trees": np.array([score])}


def run(lab: Lab) -> None:
    data = lab.data("cifar10")
    versions = {"intact": data, "permuted": permuted(data)}
    runs = {
        kind: {name: train(lab, name, one, kind) for name in ("MLP", "CNN")} for kind, one in versions.items()
    }
    intact, mixed = ({name: accuracy(found) for name, found in runs[kind].items()} for kind in versions)
    signals = on_signals(lab, "mnist1d-permuted", permuted(lab.data("mnist1d")), SIGNAL_NETWORKS | NARROW, 8)
    splits = [on_table(lab, seed) for seed in range(lab.by_scale(3, 10, smoke=1))]
    table = {name: np.concatenate([split[name] for split in splits]) for name in splits[0]}

    sizes = " and ".join(f"{found[0].results['parameters']:,}" for found in runs["intact"].values())
    lab.setting = (
        f"{len(data['x_train']):,} images for {lab.by_scale(*EPOCHS)} epochs, without augmentation. "
        f"The MLP and the CNN have {sizes} parameters. MNIST-1D has 8 seeds."
    )
    lab.figures["images"] = plots.gallery(
        np.concatenate([one["x_test"][::1300][:8] for one in versions.values()])
    )
    found = {"CIFAR-10": intact, "CIFAR-10, permuted": mixed, "MNIST-1D, permuted": signals, "a table": table}
    lab.figures["accuracy"] = plots.bars(found, "test accuracy")

    reached = intact["MLP"].mean() >= 0.45 and intact["CNN"].mean() >= 0.65
    lab.claim(
        "On CIFAR-10 the CNN is far ahead",
        "about 45% against 65%",
        intact,
        reached and beats(intact["CNN"], intact["MLP"]),
    )
    lab.claim(
        "With the pixels permuted its lead is gone", "no lead", mixed, not beats(mixed["CNN"], mixed["MLP"])
    )
    lab.claim(
        "On permuted MNIST-1D it is behind",
        "MLP 68%, CNN 56% (Greydanus)",
        signals,
        beats(signals["MLP"], signals["CNN"]) and beats(signals["MLP"], signals["narrow CNN"]),
    )
    lead = beats(table["CNN"], max(table["MLP"], table["boosted trees"], key=np.mean))
    lab.claim("On a table it has no lead", "no lead", table, not lead)


if __name__ == "__main__":
    main(run, "cifar10", "mnist1d")
