"""Kills, signals, full disks, damage and changed data. CNN_JAX_TEST_KILLS sets how often a run is killed."""

import errno
import os
import shutil
import signal
import time
import types

import numpy as np
import processes
import pytest
from helpers import assert_trees_equal, contents, tiny_config
from PIL import Image

import cnn_jax
from cnn_jax import UserError, checkpoints
from cnn_jax.training.meter import Meter

KILLS = int(os.environ.get("CNN_JAX_TEST_KILLS", "2"))


def assert_same_run(run, whole):
    assert_trees_equal(*(cnn_jax.load(one.workdir, checkpoint="latest").variables for one in (run, whole)))
    assert (run.history, run.results["test"]) == (whole.history, whole.results["test"])


@pytest.mark.parametrize(
    "data",
    [{}, {"data.resident_gb": 0, "data.random_crop": 0.5, "data.cache_side": 24}],
    ids=["resident", "streamed"],
)
@pytest.mark.thorough(every=2)
def test_kills_at_random_moments_change_nothing(digit_folders, tmp_path, data):
    """A checkpoint follows every third step, and so is nearly always being written."""
    often = {"train.log_every_steps": 3, "train.checkpoint_every_seconds": 0, "train.epochs": KILLS + 1}
    (file := tmp_path / "config.json").write_text(tiny_config(often | data | {"augment.shift": 2}).to_json())
    whole, run = cnn_jax.train(file, tmp_path / "whole", data=digit_folders), tmp_path / "run"
    rng = np.random.default_rng(0)
    for kill in range(KILLS):
        process = processes.start(
            "-m", "cnn_jax", "train", f"--config={file}", f"--data={digit_folders}", f"--workdir={run}"
        )
        if kill % 5 == 4:  # while it starts, or resumes
            time.sleep(rng.uniform(1, 3))
        else:
            processes.wait_for_step(process, run, max(9 * kill, processes.logged_step(run)) + 1)
            time.sleep(rng.uniform(0, 0.15))
        process.kill()
        assert processes.finish(process)[0][0] in (0, -signal.SIGKILL)
    assert_same_run(cnn_jax.train(file, run, data=digit_folders), whole)
    assert all(path.name.isdecimal() for path in (run / "checkpoints").iterdir())


@pytest.fixture(autouse=True)
def ctrl_c_counts():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def stopped(workdir, data, monkeypatch, step, number=signal.SIGINT, overrides=None):
    """The run of the `trained` fixture, which gets a signal in this step."""

    def add(self, at, *rest, add=Meter.add):
        if at == step:
            signal.raise_signal(number)
        add(self, at, *rest)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)) as caught:
        patch.setattr(Meter, "add", add)
        cnn_jax.train(tiny_config({"train.epochs": 4}), workdir, data=data, overrides=overrides)
    assert checkpoints.steps_in(workdir / "checkpoints")[-1] == step
    return caught.value


def resumed(workdir, data, epochs=4, **overrides):
    return cnn_jax.train(tiny_config({"train.epochs": epochs} | overrides), workdir, data=data)


def test_a_signal_saves_that_very_step(trained, digit_folders, tmp_path, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    assert stopped(tmp_path, digit_folders, monkeypatch, 4, signal.SIGTERM).code == 143
    assert isinstance(stopped(tmp_path, digit_folders, monkeypatch, 18), KeyboardInterrupt)
    stopped(tmp_path, digit_folders, monkeypatch, 36)
    assert_same_run(resumed(tmp_path, digit_folders), trained)
    assert signal.getsignal(signal.SIGTERM) == before


def flip_a_bit(step):
    file = max(
        (path for path in (step / "optimizer").rglob("*") if path.is_file() and "/d/" in str(path)),
        key=os.path.getsize,
    )
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda step: (step / checkpoints.ABOUT).write_text("{"),
        lambda step: shutil.rmtree(step / "variables"),
    ],
)
@pytest.mark.thorough(every=3)
def test_a_damaged_checkpoint_is_set_aside(trained, digit_folders, tmp_path, monkeypatch, capsys, damage):
    stopped(tmp_path, digit_folders, monkeypatch, 22)
    damage(tmp_path / "checkpoints/22")
    assert_same_run(resumed(tmp_path, digit_folders), trained)
    told = capsys.readouterr().err
    assert "step 22 is damaged" in told and "Resuming from step 18" in told
    assert len(list(tmp_path.glob("checkpoints/22.damaged*"))) == 1


def test_with_no_sound_checkpoint_nothing_is_touched(digit_folders, tmp_path, monkeypatch):
    stopped(tmp_path, digit_folders, monkeypatch, 3)
    flip_a_bit(tmp_path / "checkpoints/3")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="checkpoints/3 is damaged"):
        resumed(tmp_path, digit_folders)
    assert contents(tmp_path) == before


def test_a_full_disk_keeps_the_earlier_checkpoints(trained, digit_folders, tmp_path, monkeypatch):
    def save(path, *arguments, save=checkpoints._save, **options):
        if path.name == "27":
            path.with_suffix(".orbax-checkpoint-tmp").mkdir()
            raise ValueError(f"RESOURCE_EXHAUSTED: Failed writing [OS error 28: {os.strerror(errno.ENOSPC)}]")
        save(path, *arguments, **options)

    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"27: No space left on device\. The checkpoint of step 18 is kept"),
    ):
        patch.setattr(checkpoints, "_save", save)
        resumed(tmp_path, digit_folders)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["18", "9"]
    assert_same_run(resumed(tmp_path, digit_folders), trained)


def test_a_checkpoint_that_cannot_fit_is_not_begun(digit_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=10**9, free=100))
    with pytest.raises(UserError, match="No space left on device"):
        resumed(tmp_path, digit_folders)
    assert not list((tmp_path / "checkpoints").iterdir())


def test_one_changed_pixel_is_refused_by_name(trained, digit_folders, tmp_path):
    data, run = (
        shutil.copytree(digit_folders, tmp_path / "data"),
        shutil.copytree(trained.workdir, tmp_path / "run"),
    )
    file = next(data.glob("test/one/*.png"))
    (image := Image.open(file)).putpixel((0, 0), 1)
    image.save(file)
    with pytest.raises(UserError, match=f"other data .*new or changed: {file}"):
        resumed(run, data)


def test_more_epochs_go_on_from_the_last_checkpoint(digit_folders, tmp_path):
    flat = {"train.schedule": "constant", "train.warmup": 0}  # under which it is the longer run itself
    first = resumed(tmp_path / "a", digit_folders, 1, **flat)
    longer = resumed(tmp_path / "a", digit_folders, 2, **flat)
    assert_same_run(longer, resumed(tmp_path / "b", digit_folders, 2, **flat))
    assert str(first.results["test"]["loss"]) in (tmp_path / "a/results-1-epochs.json").read_text()
    assert resumed(tmp_path / "a", digit_folders, 2, **flat).results == longer.results
    assert len(cnn_jax.compare(tmp_path).groups) == 2
    with pytest.raises(UserError, match=r"train\.epochs=2, not 1"):
        resumed(tmp_path / "a", digit_folders, 1, **flat)
