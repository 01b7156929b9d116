"""On 1-D signals, a CNN of 2,050 parameters generalises far better than a dense network of 59,065.

The dense network can compute anything that the CNN can. It has to learn each pattern again at every place.
"""

from cnn_jax import plots

from .lab import Keys, Lab, accuracy, beats, main

NETWORKS: dict[str, Keys] = {
    "conv": {"model.name": "conv1d"},
    "dense": {"model.name": "mlp", "model.widths": (285, 135, 60)},
}
REFERENCE = {"conv": 0.17, "dense": 0.40}
# 100,000 steps of plain SGD at a constant rate.
SGD = {
    "train.optimizer": "sgd",
    "train.momentum": 0.0,
    "train.learning_rate": 0.01,
    "train.schedule": "constant",
}
STEPS = {
    "train.warmup": 0.0,
    "train.epochs": 2500,
    "train.eval_every_epochs": 2500,
    "train.log_every_steps": 1000,
}


def run(lab: Lab) -> None:
    data = lab.data("mnist1d", validation_fraction=0)
    keys = SGD | STEPS | {"data.validation_fraction": 0}
    runs = {
        name: lab.train(f"mnist1d-{name}", "mnist1d", data, keys | net, seeds=lab.by_scale(1, 3))
        for name, net in NETWORKS.items()
    }
    lab.setting = (
        f"The reference's: {len(data['x_train']):,} signals, and {runs['conv'][0].results['steps']:,} "
        "steps of SGD in batches of 100."
    )

    test = {name: 1 - accuracy(runs[name]) for name in runs}
    train = {
        name: [1 - one.model.evaluate(data, split="train")["accuracy"] for one in runs[name]] for name in runs
    }
    lab.figures["signals"] = plots.gallery(data["x_test"][:8], data["y_test"][:8])
    lab.figures["error"] = plots.bars({"training": train, "test": test}, "error")
    lab.claim("The CNN has the lower test error", "17% against 40%", test, beats(test["dense"], test["conv"]))
    near = all(abs(test[name].mean() - REFERENCE[name]) <= 0.04 for name in test)
    lab.claim("Both are within 4 points of the reference", "17% and 40%", test, near)
    lab.claim(
        "The dense network fails although it fits its training set",
        "a training error of 0",
        train,
        max(train["dense"]) < 0.01,
    )


if __name__ == "__main__":
    main(run, "mnist1d")
