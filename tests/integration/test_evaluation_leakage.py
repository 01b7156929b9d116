"""No evaluation counts an image that the model or its transfer source was fitted on as test data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, create_scenes, digits, tiny_config
from PIL import Image

import cnn_jax
from cnn_jax import UserError

IMAGE_COUNT = 100
TEST_COUNT = 15


def write_table(directory, order=range(IMAGE_COUNT)):
    rows = [f"{index}.png,{'ab'[index // 50]}" for index in order]
    (directory / "labels.csv").write_text("\n".join(["file,label", *rows]))
    return directory / "labels.csv"


def write_data(directory, seed=0):
    directory.mkdir(exist_ok=True)
    for index, scene in enumerate(create_scenes(IMAGE_COUNT, seed, size=28)):
        scene.save(directory / f"{index}.png")
    return write_table(directory)


def load_arrays(table):
    images = [np.asarray(Image.open(table.with_name(f"{index}.png"))) for index in range(IMAGE_COUNT)]
    return np.stack(images), np.repeat(["a", "b"], 50)


def list_test_files(model, data=None):
    examples = model.examples(data)
    return {Path(examples.name(index)).stem for index in range(len(examples))}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return cnn_jax.train(tiny_config(), tmp_path_factory.mktemp("run"), data=table)


def test_a_reordered_table_gives_the_same_scores(run, table):
    write_table(table.parent, [*range(49, -1, -1), *range(99, 49, -1)])
    try:
        scores = {split: run.model.evaluate(split=split) for split in ("test", "validation")}
    finally:
        write_table(table.parent)
    for split, metrics in scores.items():
        assert metrics["confusion_matrix"] == run.results[split]["confusion_matrix"]
        assert metrics["loss"] == pytest.approx(run.results[split]["loss"], rel=1e-5)


def test_training_images_are_recognized_in_another_container(run, table):
    images, labels = load_arrays(table)
    metrics = run.model.evaluate((images[::-1], labels[::-1]))
    assert metrics["confusion_matrix"] == run.results["test"]["confusion_matrix"]


def test_training_images_are_recognized_after_renaming_and_recompression(run, table, tmp_path, capsys):
    for index, (image, label) in enumerate(zip(*load_arrays(table), strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(image).resize((56, 56)).save(tmp_path / label / f"{index}.jpg", quality=85)
    assert list_test_files(run.model, tmp_path) == list_test_files(run.model)
    assert "Left out 85 of 100 examples, as used in training" in capsys.readouterr().err


def test_other_images_under_the_same_names_are_new_data(run, tmp_path):
    assert run.model.evaluate(write_data(tmp_path, seed=1))["count"] == IMAGE_COUNT


def test_training_images_alone_are_scored_only_on_request(run, table, capsys):
    images, labels = load_arrays(table)
    rows = sorted(set(range(IMAGE_COUNT)) - set(map(int, list_test_files(run.model))))
    with pytest.raises(UserError, match="all 85 examples, or their groups, were used to train"):
        run.model.evaluate((images[rows], labels[rows]))
    assert run.model.evaluate((images[rows], labels[rows]), split="all")["count"] == 85
    assert "not a test score" in capsys.readouterr().err
    assert len(run.model.examples((images[rows], labels[rows]))) == 85


def test_new_images_of_a_training_patient_are_not_test_data(run, table):
    images, labels = load_arrays(table)
    new_images = np.stack(create_scenes(IMAGE_COUNT, seed=2, size=28))
    data = {
        "x": np.r_[images, new_images],
        "y": np.tile(labels, 2),
        "patient": np.tile(range(IMAGE_COUNT), 2),
    }
    assert run.model.evaluate(data)["count"] == 2 * TEST_COUNT


def test_transfer_runs_and_their_adapters_inherit_the_record(run, table, tmp_path):
    def transfer(name, config, source, data):
        keys = {"transfer.source": source, "data.split_seed": 5, "train.report": False, "train.epochs": 1}
        return cnn_jax.train(config, tmp_path / name, data=data, overrides=keys)

    first = transfer("first", "probe", run.workdir, write_data(tmp_path / "other", seed=1))
    second = transfer("second", "lora", first.workdir, table)
    assert list_test_files(second.model) <= list_test_files(run.model)
    assert first.model.evaluate(table)["count"] == TEST_COUNT
    assert cnn_jax.load(second.workdir / "adapter.safetensors").evaluate(table)["count"] <= TEST_COUNT


def test_a_workdir_of_format_4_recognizes_its_training_images(tmp_path):
    model = cnn_jax.load(shutil.copytree(ROOT / "tests/stored/format4", tmp_path / "run"))
    data = digits(train=100, test=30)
    everything = tuple(np.concatenate([data[f"{key}_test"], data[f"{key}_train"]]) for key in "xy")
    assert model.evaluate(everything)["loss"] == pytest.approx(1.072630, rel=1e-5)


def test_a_run_without_a_manifest_refuses_its_reordered_table(tmp_path):
    table = write_data(tmp_path / "data")
    run = cnn_jax.train(tiny_config(), tmp_path / "run", data=table)
    (run.workdir / "examples.npz").unlink()  # as in checkpoint formats 1 to 3
    assert cnn_jax.load(run.workdir, image_size=32).evaluate()["count"] == TEST_COUNT
    write_table(table.parent, [*range(49, -1, -1), *range(99, 49, -1)])
    with pytest.raises(UserError, match="has changed since training"):
        run.model.evaluate()
