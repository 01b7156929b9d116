"""Two processes of two devices each give what one device gives."""

import json
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import processes
import pytest
from helpers import assert_trees_close, digits, discs, tiny_config, tiny_unet, write_folders

import cnn_jax
from cnn_jax.data import images

SGD = {"train.optimizer": "sgd", "train.batch_size": 8}


def runs(root, out):
    """No split divides among the devices. The second run streams in pieces. The last tunes the first."""
    masks = tuple(map(np.stack, zip(*discs(11, sides=(40, 41)), strict=True)))
    streamed = {"data.random_crop": 0.5, "data.resident_gb": 0, "train.accumulate": 2, "train.remat": True}
    tuned = {"transfer.source": out / "classes", "transfer.min_image_size": 28, "train.epochs": 1}
    tuned["transfer.penalty"] = 0.1  # with none, these few images are separable and the head has no optimum
    jobs = {
        "classes": (tiny_config(SGD | {"augment.shift": 2}), root / "digits"),
        "streamed": (tiny_config(SGD | streamed), root / "digits"),
        "masks": (tiny_unet(SGD | {"train.epochs": 1, "model.stages": 1}), masks),
        "tuned": (cnn_jax.get_config("finetune", SGD | tuned), root / "digits"),
    }
    for name, (config, data) in jobs.items():
        yield name, config, data


def host(root, coordinator, number):
    """The second host has a folder of its own, which it must not need."""
    cnn_jax.join(coordinator, 2, number)
    decode, read, told = images.decode, [], {}
    images.decode = lambda file, **options: read.append(file) or decode(file, **options)
    for name, config, data in runs(root, root / "two"):
        read.clear()
        workdir = root / ("unused" if number else "two") / name
        told[name] = cnn_jax.train(config, workdir, data=data).results["test"], len(read)
    told["again"] = cnn_jax.load(root / "two/classes").evaluate(batch_size=3), 0
    (root / f"{number}.json").write_text(json.dumps(told))


def test_two_hosts_match_one_device(tmp_path):
    data = digits(train=45, test=21)
    for split in ("train", "test"):
        write_folders(tmp_path / "digits" / split, data[f"x_{split}"], data[f"y_{split}"])
    hosts = processes.cluster(lambda at, number: (__file__, tmp_path, at, number))
    alone = {
        name: cnn_jax.train(c, tmp_path / "one" / name, data=d)
        for name, c, d in runs(tmp_path, tmp_path / "one")
    }
    leader, follower = processes.finish(*hosts)
    assert (leader[0], follower[0]) == (0, 0), leader[2] + follower[2]
    assert "Epoch" in leader[2] and "Epoch" not in follower[2] and not (tmp_path / "unused").exists()

    first, second = (json.loads((tmp_path / f"{number}.json").read_text()) for number in (0, 1))
    for name, run in (alone | {"again": alone["classes"]}).items():
        found, expected = first[name][0], run.results["test"]
        assert found == second[name][0] and found["loss"] == pytest.approx(expected["loss"], rel=1e-4), name
        assert (found["count"], found["confusion_matrix"]) == (
            expected["count"],
            expected["confusion_matrix"],
        )
    for name, run in alone.items():
        assert_trees_close(cnn_jax.load(tmp_path / "two" / name).variables, run.model.variables, 2e-4)
        assert [row["step"] for row in cnn_jax.Run(tmp_path / "two" / name, {}).history] == [
            row["step"] for row in run.history
        ]
        assert len(list(tmp_path.glob(f"two/{name}/events*"))) == len(list(run.workdir.glob("events*")))
    # Beyond two samples of the training split, the second host decodes half of the 66 files.
    assert second["classes"][1] <= 2 * 41 + 34


@pytest.mark.thorough
def test_a_signal_or_a_death_on_one_host_ends_both(tmp_path):
    np.savez(tmp_path / "digits.npz", **digits())
    (tmp_path / "config.json").write_text(
        tiny_config(SGD | {"train.epochs": 40, "train.log_every_steps": 1}).to_json()
    )
    run = tmp_path / "run"
    words = "train", f"--config={tmp_path / 'config.json'}", f"--data={tmp_path / 'digits.npz'}"

    hosts = processes.commands(*words, f"--workdir={run}", devices=1)
    processes.wait_for_step(hosts[0], run, 14)
    hosts[1].send_signal(signal.SIGTERM)
    (status, _, told), (other, out, _) = processes.finish(*hosts)
    assert (status, other, out) == (143, 143, ""), told
    stopped = processes.logged_step(run)
    assert f"saved step {stopped} of 440" in told

    detected = "-m", "cnn_jax", *words, f"--workdir={run}", "--distributed"
    hosts = processes.cluster(lambda *_: detected, devices=1, slurm=True)
    processes.wait_for_step(hosts[0], run, stopped + 25)
    hosts[1].kill()
    (status, _, told), _ = processes.finish(*hosts, timeout=30)
    assert (
        status == 1 and f"Resuming from step {stopped}" in told and "Lost contact with another host" in told
    )

    resumed, whole = (
        cnn_jax.train(tmp_path / "config.json", to, data=tmp_path / "digits.npz")
        for to in (run, tmp_path / "whole")
    )
    assert [row["step"] for row in resumed.history] == [row["step"] for row in whole.history]
    np.testing.assert_allclose(*([row["loss"] for row in one.history[:60]] for one in (resumed, whole)), 1e-2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes=2", "Add --distributed"),
        ("--distributed --processes=2", "give all of"),
        ("--distributed --coordinator=127.0.0.1:1 --processes=2 --process_id=2", "from 0 to N - 1"),
    ],
)
def test_mistakes(command, flags, message):
    status, _, err = command("train", "--config=mnist_sample", *flags.split())
    assert status == 1 and message in err


def test_no_cluster_is_looked_for_unasked(trained):
    assert not jax.distributed.is_initialized()


if __name__ == "__main__":
    host(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
