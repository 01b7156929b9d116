"""Workdirs and data in a bucket. Each `machine` has a cache folder of its own."""

from types import SimpleNamespace

import bucket as stand_in
import pytest
from helpers import REPORT, ROOT, assert_trees_equal, digits, tiny_config

import cnn_jax
from cnn_jax import UserError, remote
from cnn_jax.training import mirror
from cnn_jax.training.workdir import Workdir

RUN, CONFIG = "gs://lab/runs/a", tiny_config({"train.epochs": 4, **REPORT})


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(mirror, "BEAT_SECONDS", 0.1)
    return stand_in.install(monkeypatch)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def move_to(name):
        def local_place(url, purpose):
            (folder := tmp_path / name / purpose / str(abs(hash(str(url))))).mkdir(
                parents=True, exist_ok=True
            )
            return folder / str(url).rpartition("/")[2]

        monkeypatch.setattr(remote, "local_place", local_place)

    move_to("first")
    return move_to


def test_a_run_that_fails_in_an_upload_resumes_on_another_machine(
    bucket, machine, trained, digit_folders, command
):
    def fail(name):
        if name.endswith("/27/_CHECKPOINT_METADATA"):
            raise ConnectionError("the line is down")

    bucket.before_write = fail
    with pytest.raises(UserError, match=f"Cannot use {RUN}: ConnectionError: the line is down"):
        cnn_jax.train(CONFIG, RUN, data=digit_folders)
    assert any("/27/" in name for name in bucket.objects) and "lab/runs/a/results.json" not in bucket.objects

    bucket.before_write = lambda name: None
    bucket.put_bytes("lab/runs/a/.lease", b"a machine that died\n0")
    machine("second")
    run = cnn_jax.train(CONFIG, RUN, data=digit_folders)
    machine("third")
    assert (run.workdir, run.history, run.results["test"]) == (RUN, trained.history, trained.results["test"])
    assert_trees_equal(run.model.variables, trained.model.variables)
    assert cnn_jax.compare([RUN, trained.workdir]).groups[0].runs[0] == RUN
    assert (
        command("eval", f"--model={RUN}")[0] == 0
        and cnn_jax.train(CONFIG, RUN, data=digit_folders).results == run.results
    )

    names = [name.removeprefix("lab/runs/a/") for name in bucket.objects]
    assert {name.split("/")[1] for name in names if "/" in name} == {
        p.name for p in (trained.workdir / "checkpoints").iterdir()
    }
    assert {"config.json", "report.html"} < set(names) and ".lease" not in names
    assert any(name.startswith("events.out") for name in names)


def test_one_run_at_a_time_and_no_strangers_files(bucket, machine):
    with Workdir(RUN, training=True).opened():
        for name in ("first", "second"):
            machine(name)
            with pytest.raises(UserError, match=f"Another process is training in {RUN}"):
                cnn_jax.train(CONFIG, RUN, data=digits())
    bucket.put_bytes("lab/runs/a/checkpoints/5/mine", b"")
    with pytest.raises(UserError, match="holds checkpoints"):
        cnn_jax.train(CONFIG, RUN, data=digits())
    with pytest.raises(UserError, match="not a workdir"):
        cnn_jax.load("gs://lab/runs/b")
    assert list(bucket.objects) == ["lab/runs/a/checkpoints/5/mine"]


@pytest.mark.thorough
def test_tfds_data_in_a_bucket(bucket, machine, tmp_path, monkeypatch):
    stored = ROOT / "tests/stored/tfrecord"
    for file in stored.rglob("*.*"):
        if file.is_file():
            bucket.put_bytes(f"lab/tfds/{file.relative_to(stored)}", file.read_bytes())
    local = cnn_jax.train(tiny_config({"data.tfds_dir": stored}), tmp_path / "a", data="tfds:three_digits")
    run = cnn_jax.train(
        tiny_config({"data.tfds_dir": "gs://lab/tfds"}), tmp_path / "b", data="tfds:three_digits"
    )
    assert run.results["test"] == local.results["test"]
    monkeypatch.setattr(remote, "download", None)  # the copy is used again
    assert run.model.evaluate("gs://lab/tfds/three_digits/1.0.0")["loss"] == pytest.approx(
        run.results["test"]["loss"]
    )
    with pytest.raises(UserError, match="No such data: gs://lab/absent"):
        run.model.evaluate("gs://lab/absent")
    monkeypatch.setattr(remote.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="Set XDG_CACHE_HOME to a larger disk"):
        run.model.evaluate("gs://lab/tfds")
