"""Augmentation closes the gap between training and test accuracy, unless it changes the label.

Each change is tried alone on FER2013's faces, and then all together. A half turn makes a 6 a 9.
"""

import numpy as np

from cnn_jax import plots

from .lab import Keys, Lab, accuracy, beats, main

NONE = {"flip": False, "crop": 1.0, "rotation": 0, "brightness": 0, "contrast": 0}
EACH: dict[str, Keys] = {
    "flip": {"flip": True},
    "crop": {"crop": 0.85},
    "rotation": {"rotation": 15},
    "light": {"brightness": 0.2, "contrast": 0.2},
}
ALL = {key: value for change in EACH.values() for key, value in change.items()}
ONE_VIEW = {"augment.test_flip": False, "augment.test_shift": 0, "train.keep": "last"}
SMALL = {"model.widths": (16, 32, 64), "train.epochs": 20, "train.batch_size": 64}
MEDIUM = {"model.widths": (16, 48, 128, 192), "train.epochs": 12, "train.eval_every_epochs": 4}


def each_change(lab: Lab) -> str:
    data = lab.data(
        "fer2013", train=lab.by_scale(3000, None), validation=500, image_size=lab.by_scale(24, 48)
    )
    test, gap = {}, {}
    for name, change in {"none": {}, **lab.by_scale(EACH, EACH, smoke={}), "all": ALL}.items():
        keys = {f"augment.{key}": value for key, value in (NONE | change).items()} | ONE_VIEW
        keys |= lab.by_scale(SMALL, {}) | {"train.eval_every_epochs": 20}
        runs = lab.train(f"fer2013-{name}", "fer2013", data, keys)
        test[name] = accuracy(runs)
        gap[name] = [one.model.evaluate(data, split="train")["accuracy"] for one in runs] - test[name]
    lab.figures["gap"] = plots.bars({"test accuracy": test, "training accuracy less test accuracy": gap})
    claim = "Augmentation narrows the gap between training and test accuracy"
    lab.claim(claim, "the gap closes", gap, beats(gap["none"], gap["all"]))
    lab.claim("It raises the test accuracy", "it rises", test, beats(test["all"], test["none"]))
    count, side = data["x_train"].shape[:2]
    return f"The comparison takes {count:,} faces of {side} pixels for {runs[0].history[-1]['epoch']} epochs."


def all_the_data(lab: Lab) -> str:
    (best,) = lab.train("fer2013-whole", "fer2013", lab.data("fer2013"), lab.by_scale(MEDIUM, {}), seeds=1)
    goal, score = lab.by_scale(0.66, 0.73), best.results["test"]["accuracy"]
    claim = f"With every change, on all the data, FER2013 reaches {goal:.0%}"
    lab.claim(claim, "about 73%, the best single network without extra data", {"test": score}, score >= goal)
    return (
        f"The VGG on all the data has {best.results['parameters']:,} parameters and "
        f"{best.history[-1]['epoch']} epochs, and averages six views at test time. It leaves out "
        "the images that FER2013 repeats in a later split."
    )


def half_turns(lab: Lab) -> str:
    upright, scores = lab.data("mnist", train=10_000, validation=1000), {}
    turned = upright | {"x_train": upright["x_train"].copy()}
    turned["x_train"][::2] = np.rot90(upright["x_train"][::2], 2, (1, 2))
    asked = np.isin(upright["y_test"], (6, 9))
    pair = upright["x_test"][asked], upright["y_test"][asked]
    for name, data in {"upright": upright, "half turns": turned}.items():
        runs = lab.train(f"digits-{name}", "mnist_fast", data, {"train.epochs": 3})
        scores[name] = [one.model.evaluate(pair)["accuracy"] for one in runs]
    lab.claim("Half turns harm the 6s and 9s", "accuracy falls", scores, beats(*scores.values()))
    return f"Every other one of {len(turned['x_train']):,} digits is turned."


def run(lab: Lab) -> None:
    lab.setting = " ".join([each_change(lab), all_the_data(lab), half_turns(lab)])


if __name__ == "__main__":
    main(run, "fer2013", "mnist")
