import json
import shutil

import jax
import numpy as np
import pytest
from helpers import assert_trees_equal, contents, digits, tiny_config

import cnn_jax
from cnn_jax import UserError
from cnn_jax.checkpoints import FORMAT_VERSION
from cnn_jax.errors import DivergedError
from cnn_jax.training.history import History
from cnn_jax.training.meter import Meter
from cnn_jax.training.workdir import Workdir

RANDOM = {"augment.shift": 2, "augment.mixup": 0.4, "model.name": "small_cnn", "model.hidden": 16}


def random_config(overrides=None):
    """A run with every source of randomness: order, augmentation and dropout."""
    config = tiny_config(RANDOM | (overrides or {}))
    del config.model["depths"]
    return config


def latest(run):
    return cnn_jax.load(run.workdir, checkpoint="latest").variables


def steps_kept(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir() if path.name.isdigit())


def test_the_workdir_holds_the_run(trained):
    results = json.loads((trained.workdir / "results.json").read_text())
    assert results == trained.results
    assert results["test"]["accuracy"] > 0.8
    assert (
        results["parameters"] == results["trainable_parameters"] == cnn_jax.summary(trained.model).parameters
    )
    assert min(results["train_images_per_second"], results["seconds"]) > 0
    assert results["versions"]["jax"] == jax.__version__
    assert [row["step"] for row in trained.history if row["split"] == "validation"] == [9, 18, 27, 36]
    assert b"validation/accuracy" in next(trained.workdir.glob("events.out.tfevents.*")).read_bytes()


def test_config_json_is_a_config_for_the_same_run(trained):
    before = contents(trained.workdir)
    again = cnn_jax.train(json.loads((trained.workdir / "config.json").read_text()), trained.workdir)
    assert again.results == trained.results
    assert contents(trained.workdir) == before


def test_the_best_checkpoint_is_chosen_on_validation_and_kept(tmp_path):
    data = digits()
    # Validation contradicts training, so the earliest epochs look best.
    data |= {"x_val": data["x_test"], "y_val": (data["y_test"] + 1) % 3}
    run = cnn_jax.train(
        tiny_config({"train.epochs": 5, "data.drop_copies": False, "train.calibrate": False}),
        tmp_path,
        data=data,
    )
    best = max(
        (row for row in run.history if row["split"] == "validation"),
        key=lambda r: (r["accuracy"], -r["loss"]),
    )
    assert (
        steps_kept(tmp_path) == [best["step"], 24, 30] == [run.results["best_step"], 24, run.results["steps"]]
    )
    assert run.model.evaluate(data, split="validation")["loss"] == pytest.approx(best["loss"], rel=1e-5)
    assert run.model.evaluate(data)["loss"] == pytest.approx(run.results["test"]["loss"], rel=1e-5)


def test_without_validation_the_last_checkpoint_is_used(tmp_path):
    run = cnn_jax.train(tiny_config({"data.validation_fraction": 0}), tmp_path, data=digits())
    assert steps_kept(tmp_path) == [6, run.results["best_step"]] == [6, 12]
    assert "validation" not in run.results


@pytest.mark.parametrize(("optimizer", "resident_gb"), [("adamw", 1), ("muon", 0)])
@pytest.mark.thorough(every=2)
def test_a_resumed_run_is_the_same_bit_for_bit(tmp_path, monkeypatch, optimizer, resident_gb):
    often = {"train.log_every_steps": 4, "train.checkpoint_every_seconds": 0, "train.optimizer": optimizer}
    whole = cnn_jax.train(random_config(often), tmp_path / "whole", data=digits())

    config, add = random_config(often | {"data.resident_gb": resident_gb}), Meter.add
    for stop, kept in ((6, 4), (11, 8)):

        def interrupt(self, step, *rest, stop=stop):
            if step == stop:
                raise KeyboardInterrupt
            add(self, step, *rest)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Meter, "add", interrupt)
            cnn_jax.train(config, tmp_path / "parts", data=digits())
        assert steps_kept(tmp_path / "parts")[-1] == kept
        with (tmp_path / "parts" / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"step": stop}) + '\n{"step": ')  # as a kill leaves it

    parts = cnn_jax.train(config, tmp_path / "parts", data=digits())
    assert_trees_equal(latest(parts), latest(whole))
    assert (parts.history, parts.results["test"]) == (whole.history, whole.results["test"])


def test_the_seed_changes_the_run(tmp_path):
    losses = [
        cnn_jax.train(tiny_config({"seed": s}), tmp_path / str(s), data=digits()).history[0]["loss"]
        for s in (0, 1)
    ]
    assert losses[0] != losses[1]


@pytest.mark.parametrize(
    "overrides",
    [
        {
            "train.optimizer": "sgd",
            "train.learning_rate": 0.1,
            "train.weight_decay": 1e-3,
            "train.clip_norm": 1,
        },
        {"train.optimizer": "muon", "train.learning_rate": 0.05, "train.label_smoothing": 0.1},
        {"train.precision": "bfloat16", "train.learning_rate": 0.05},
    ],
)
@pytest.mark.thorough(every=3)
def test_other_ways_to_train_learn(tmp_path, overrides):
    run = cnn_jax.train(tiny_config({"train.epochs": 6} | overrides), tmp_path, data=digits(150, 60))
    assert run.results["test"]["accuracy"] > 0.8
    assert {leaf.dtype.name for leaf in jax.tree.leaves(run.model.variables["params"])} == {"float32"}


def test_fewer_examples_than_a_batch(tmp_path):
    run = cnn_jax.train(tiny_config({"train.batch_size": 512}), tmp_path, data=digits(12, 3))
    assert (run.results["steps"], run.results["test"]["count"]) == (2, 3)


def test_another_run_is_never_overwritten(trained, digit_folders, tmp_path):
    before, same = contents(trained.workdir), {"train.epochs": 4}
    for change in ({"seed": 1}, {"model.widths": (8, 8)}, {"augment.flip": True}):
        with pytest.raises(UserError, match=rf"holds another run \({next(iter(change))}="):
            cnn_jax.train(tiny_config(same | change), trained.workdir, data=digit_folders)
    with pytest.raises(UserError, match="holds a run on other data"):
        cnn_jax.train(tiny_config(same), trained.workdir, data=digits())
    assert contents(trained.workdir) == before

    shutil.copytree(digit_folders, tmp_path / "moved")
    assert (
        cnn_jax.train(tiny_config(same), trained.workdir, data=tmp_path / "moved").results == trained.results
    )


@pytest.mark.parametrize("name", ["config.json", "results.json"])
def test_a_stranger_s_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=f"holds {name}"):
        cnn_jax.train(tiny_config(), tmp_path, data=digits())
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_one_run_at_a_time(tmp_path):
    with Workdir(tmp_path).lock(), pytest.raises(UserError, match="Another process"):
        cnn_jax.train(tiny_config(), tmp_path, data=digits())


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    # Decay this strong multiplies the weights by -9 at each step.
    wild = {
        "train.learning_rate": 0.01,
        "train.weight_decay": 1000,
        "train.schedule": "constant",
        "train.epochs": 20,
    }
    with pytest.raises(
        DivergedError, match=r"at step (\d+)\. The checkpoint of step (\d+) is kept"
    ) as caught:
        cnn_jax.train(random_config(wild), tmp_path, data=digits())
    assert f"step {steps_kept(tmp_path)[-1]} is kept" in str(caught.value)
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(cnn_jax.load(tmp_path, checkpoint="latest").variables)
    )
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_every_unreadable_file_is_named_before_training(digit_folders, tmp_path, capsys, resident_gb):
    shutil.copytree(digit_folders, tmp_path / "data")
    broken = [
        tmp_path / "data" / split / "one" / f"bad{i}.png" for split in ("train", "test") for i in (1, 2)
    ]
    for file in broken:
        file.write_bytes(next((digit_folders / "test" / "one").iterdir()).read_bytes()[:60])
    with pytest.raises(UserError, match="Replace or remove them"):
        cnn_jax.train(
            tiny_config({"data.resident_gb": resident_gb}), tmp_path / "run", data=tmp_path / "data"
        )
    told = capsys.readouterr().err
    assert all(str(file) in told for file in broken)
    assert not (tmp_path / "run" / "config.json").exists()


def test_a_newer_format_and_a_damaged_checkpoint_are_explained(trained, tmp_path):
    shutil.copytree(trained.workdir, tmp_path / "run")
    step = tmp_path / "run" / "checkpoints" / str(trained.results["best_step"])
    shutil.rmtree(step / "variables" / "ocdbt.process_0")
    with pytest.raises(UserError, match="is damaged"):
        cnn_jax.load(tmp_path / "run")
    about = step / "_CHECKPOINT_METADATA"
    about.write_text(about.read_text().replace(f'"format_version": {FORMAT_VERSION}', '"format_version": 99'))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        cnn_jax.load(tmp_path / "run")


@pytest.mark.thorough
def test_the_demo_reaches_97_percent(tmp_path):
    test = cnn_jax.train("mnist_sample", tmp_path).results["test"]
    assert (test["count"], test["accuracy"] >= 0.97) == (1000, True)


def test_signals_train_and_predict(tmp_path):
    run = cnn_jax.train(cnn_jax.get_config("mnist1d", {"train.epochs": 20}), tmp_path)
    assert run.results["test"]["accuracy"] > 0.6
    assert [len(run.model.predict(np.zeros(shape))) for shape in ((40,), (40, 1), (7, 40), (7, 40, 1))] == [
        1,
        1,
        7,
        7,
    ]


def test_an_epoch_s_loss_is_the_mean_of_all_its_steps(tmp_path, capsys):
    config = tiny_config({"train.epochs": 1, "train.log_every_steps": 1})
    losses = [row["loss"] for row in cnn_jax.train(config, tmp_path, data=digits()).history[:-1]]
    assert len(losses) > 2
    assert f"train loss {np.mean(losses):.4f}" in capsys.readouterr().err


def test_flattened_images_are_not_taken_for_one_picture(trained):
    with pytest.raises(UserError, match=r"Reshape them to \(30, 28, 28, 1\)"):
        trained.model.predict(digits()["x_test"].reshape(30, -1))


def test_tensorboard_shows_the_curves_without_the_steps_that_a_kill_undid(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for resumed_at, points in ((0, {100: 4.0, 20_000: 3.0, 30_000: 9.0}), (20_000, {30_000: 2.0})):
        with History(Workdir(tmp_path), resumed_at) as history:
            for step, loss in points.items():
                history.write("train", step, 0, {"loss": loss})
    shown = EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")
    assert [(point.step, point.value) for point in shown] == [(100, 4), (20_000, 3), (30_000, 2)]
