"""`cnn-jax train --data=PATH`, with no config."""

import json

import numpy as np
import pytest
from helpers import digits, discs

import cnn_jax
from cnn_jax.api import auto
from cnn_jax.data import readers
from cnn_jax.settings import DataSettings

RNG = np.random.default_rng(0)


def chosen(data, **overrides):
    overrides = {key.replace("_", ".", 1): value for key, value in overrides.items()}
    return auto.choose(readers.read(data)["train"], DataSettings(), overrides, own_module=False)


def labelled(count, *shape, numbers=False):
    inputs = np.broadcast_to(RNG.integers(0, 256, shape, np.uint8), (count, *shape))
    return inputs, RNG.random(count) if numbers else np.arange(count) % 2


@pytest.mark.parametrize(
    ("data", "model", "mode"),
    [
        (labelled(50, 90, 120, 3), "vgg", "finetune"),
        (labelled(50, 32, 32, 3), "vgg", "finetune"),
        ((labelled(300, 32, 32, 3)[0], np.arange(300) < 6), "vgg", "probe"),
        (labelled(50, 28, 28, 1), "vgg", "none"),
        (labelled(20_000, 32, 32, 3), "vgg", "none"),
        (labelled(50, 500, 2), "signal_cnn", "none"),
    ],
)
def test_pretrained_weights_are_for_what_they_help(data, model, mode):
    settings = chosen(data)
    assert (settings.model["name"], settings.transfer.mode, settings.augment.flip) == (model, mode, False)


@pytest.mark.parametrize("shape", [(90, 90, 3), (28, 28, 1)])
def test_nothing_that_could_change_a_number_is_applied(shape):
    assert chosen(labelled(50, *shape, numbers=True)).augment == type(chosen(labelled(9, 9)).augment)()


def test_every_choice_can_be_overridden():
    data = labelled(50, 90, 90, 3)
    for overrides in ({"model_name": "resnet20"}, {"transfer_mode": "none"}, {"transfer_source": ""}):
        assert chosen(data, **overrides).transfer.source == ""
    settings = chosen(data, train_epochs=3, augment_rotation=0.0, transfer_mode="lora")
    assert (settings.train.epochs, settings.augment.rotation, settings.transfer.mode) == (3, 0, "lora")
    assert chosen(labelled(50, 28, 28, 1), transfer_source="runs/x").transfer.mode == "finetune"


def test_images_are_turned_freely_only_if_they_have_no_up():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    angles, (y, x) = rng.uniform(0, np.pi, (400, 1, 1)), np.mgrid[:40, :40]

    def stripes(angles):
        waves = np.sin((x * np.cos(angles) + y * np.sin(angles)) * 0.5 + rng.uniform(0, 7, angles.shape))
        return (127 + waves * (50 + 50 * labels[:, None, None])).astype(np.uint8), labels

    assert chosen(stripes(angles)).augment.rotation == 180
    assert chosen(stripes(angles / 2 + labels[:, None, None] * np.pi / 2)).augment.rotation == 10


def test_masks_decide_the_shrinking_and_the_flip():
    images, masks = map(np.stack, zip(*discs(16, sides=(400, 401)), strict=True))
    settings = chosen((images, masks))
    assert (settings.model["shrink"], settings.data.image_size, settings.augment.flip) == (3, 384, True)
    masks[:, :, 40] = 1  # thin, and always on the left
    settings = chosen((images, masks))
    assert ("shrink" not in settings.model, settings.augment.flip) == (True, False)


def test_the_command_says_and_records_what_it_chose_and_can_be_repeated(command, digit_folders, tmp_path):
    words = "train", f"--data={digit_folders}", "--config.train.epochs=4", "--config.model.widths=8,16"
    status, out, err = command(*words)
    assert status == 0 and "balanced accuracy" in out and "report.html" in out
    for told in (
        "classification, 3 classes: one (",
        "135 train, 15 validation (carved",
        "28x28x1",
        "from scratch",
        "shift 0.1",
    ):
        assert told in err
    workdir = tmp_path / f"runs/auto-{digit_folders.name}"
    config = json.loads((workdir / "config.json").read_text())
    assert (config["data"]["task"], config["train"]["epochs"]) == ("classification", 4)
    assert config["found"]["input_shape"] == [28, 28, 1]
    assert "finished" in command(*words)[2]
    again = command("train", f"--config={workdir}/config.json", "--workdir=again")[1]
    assert again.splitlines()[0] == out.splitlines()[0]


@pytest.mark.thorough
def test_signals_need_no_config(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    phases = np.arange(100) * (0.3 + 0.1 * labels[:, None]) + rng.uniform(0, 7, (300, 1))
    data = np.sin(phases) + rng.normal(0, 0.5, phases.shape), labels
    run = cnn_jax.train("auto", tmp_path, data=data, overrides={"train.epochs": 8, "model.width": 8})
    assert run.results["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("config", ["scratch", "probe"])
@pytest.mark.thorough
def test_a_class_fifty_times_rarer_is_still_found(trained, tmp_path, config):
    data = digits(train=4000, test=1000, classes=10)
    rare = np.flatnonzero(data["y_train"] == 0)[:20]
    rows = np.r_[rare, np.flatnonzero(data["y_train"] > 0)[:1000]]
    data |= {
        "x_train": data["x_train"][rows],
        "y_train": data["y_train"][rows] == 0,
        "y_test": data["y_test"] == 0,
    }
    configs = {
        "scratch": cnn_jax.get_config("scratch", {"model.widths": (16, 32), "train.epochs": 6}),
        "probe": cnn_jax.get_config("probe", {"transfer.source": trained.workdir}),
    }
    scores = [
        cnn_jax.train(
            configs[config],
            tmp_path / str(on),
            data=data,
            overrides={"train.balance": on, "train.calibrate": on},
        ).results["test"]
        for on in (True, False)
    ]
    assert scores[0]["balanced_accuracy"] > max(0.72, scores[1]["balanced_accuracy"] + 0.1)
