"""TFDS, in both file formats, with and without TensorFlow."""

import importlib.util
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import ROOT, digits, discs, python, select_split, tiny_config, tiny_unet
from PIL import Image

import cnn_jax
from cnn_jax import UserError
from cnn_jax.data import images, readers
from cnn_jax.settings import DataSettings

DATA = digits(train=100, test=21)
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


class ThreeDigits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(28, 28, 1)),
            "digit": tfds.features.ClassLabel(names=list("zot")),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(DATA["x_train"], DATA["y_train"]),
            "validation": self._generate_examples(DATA["x_test"], DATA["y_test"]),
            "test": self._generate_examples(DATA["x_test"], [-1] * 21),  # secret, as ImageNet's
        }

    def _generate_examples(self, pixels, labels):
        for i, (x, y) in enumerate(zip(pixels, labels, strict=True)):
            Image.fromarray(x).save(png := io.BytesIO(), "PNG")
            yield i, {"picture": png.getvalue(), "digit": int(y)}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    builder = ThreeDigits(data_dir=tmp_path_factory.mktemp("tfds"), file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
    )
    return builder


def pairs(source):
    return [
        (images.decode(x).tobytes(), y)
        for x, y in zip(source.read(np.arange(len(source))), source.targets, strict=True)
    ]


@pytest.mark.parametrize("split", ["train", "train[15%:72%]", "train[1shard]", "train[-7:]+validation[:3]"])
def test_splits_hold_what_tfds_says(builder, split):
    ours = select_split(
        readers.read("tfds:three_digits", DataSettings(tfds_dir=str(builder.data_dir_root))),
        split,
        tuple("zot"),
    )
    assert sorted(pairs(ours)) == sorted(
        (e["picture"].tobytes(), e["digit"]) for e in builder.as_data_source(split)
    )


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_training_reports_validation_when_test_labels_are_secret(builder, tmp_path, resident_gb):
    config = tiny_config({"data.tfds_dir": builder.data_dir_root, "data.resident_gb": resident_gb})
    run = cnn_jax.train(config, tmp_path, data="tfds:three_digits:1.0.0")
    assert run.model.classes == tuple("zot")
    assert run.results["test"]["count"] == run.model.evaluate()["count"] == 21


def test_tfrecord_files_written_by_tensorflow():
    found = readers.read("tfds:three_digits", DataSettings(tfds_dir=str(ROOT / "tests/stored/tfrecord")))
    data = digits(train=24, test=6)
    for split in ("train", "test"):
        expected = [(x.tobytes(), y) for x, y in zip(data[f"x_{split}"], data[f"y_{split}"], strict=True)]
        assert sorted(pairs(found[split])) == sorted(expected)
    assert pairs(readers.read(ROOT / "tests/stored/tfrecord/three_digits/1.0.0")["test"]) == pairs(
        found["test"]
    )


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_cut_file_is_explained(builder, tmp_path, kind):
    origin = builder.data_dir if kind == "array_record" else ROOT / "tests/stored/tfrecord/three_digits/1.0.0"
    shutil.copytree(origin, tmp_path / "set")
    shard = next((tmp_path / "set").glob(f"*train.{kind}*"))
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(UserError, match="damaged"):
        pairs(readers.read(tmp_path / "set")["train"])


def test_a_set_without_images_is_refused_before_its_download(tmp_path):
    with pytest.raises(UserError, match="not an image classification set"):
        readers.read("tfds:squad", DataSettings(tfds_dir=str(tmp_path)))


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is installed")
def test_without_tensorflow_the_message_gives_the_install_command(tmp_path):
    with pytest.raises(UserError, match=r'pip install "\.\[tfds\]"'):
        readers.read("tfds:fashion_mnist", DataSettings(tfds_dir=str(tmp_path)))


# Debian packs the files anew, so TFDS must be told their checksums to take them in place of a download.
ACCEPT_DEBIAN_FILES = f"""
import dataclasses, pathlib, sys
if any("tfds_prepare" in word for word in sys.orig_argv):
    import tensorflow_datasets as tfds
    known = tfds.builder_cls("fashion_mnist").url_infos
    for url, info in known.items():
        known[url] = tfds.download.checksums.compute_url_info(pathlib.Path({str(FASHION)!r}, info.filename))
"""


@pytest.mark.skipif(
    "CNN_JAX_TEST_TFDS_PYTHON" not in os.environ or not FASHION.exists(),
    reason="needs CNN_JAX_TEST_TFDS_PYTHON, with the tfds extra, and Debian's dataset-fashion-mnist",
)
@pytest.mark.thorough
def test_the_stock_fashion_mnist_builder_prepares_in_a_subprocess(tmp_path):
    shutil.copytree(FASHION, tmp_path / "downloads" / "manual")
    (tmp_path / "sitecustomize.py").write_text(ACCEPT_DEBIAN_FILES)
    code = (
        "import sys, cnn_jax\n"
        "config = {'model': {'name': 'mlp'}, 'data': {'train_split': 'train[:5%]'}, 'train': {'epochs': 3}}\n"
        "cnn_jax.train(config, 'run', data='tfds:fashion_mnist')\n"
        "assert 'tensorflow' not in sys.modules"
    )
    executable = os.environ["CNN_JAX_TEST_TFDS_PYTHON"]
    python(
        "-c", code, executable=executable, cwd=tmp_path, PYTHONPATH=str(tmp_path), TFDS_DATA_DIR=str(tmp_path)
    )
    test = json.loads((tmp_path / "run" / "results.json").read_text())["test"]
    assert (test["count"], test["accuracy"] > 0.75, "Ankle boot" in test["per_class"]) == (10_000, True, True)
    original = readers.read(FASHION)["test"]
    expected = zip(map(np.ndarray.tobytes, original.read(np.arange(10_000))), original.targets, strict=True)
    assert sorted(
        pairs(readers.read("tfds:fashion_mnist", DataSettings(tfds_dir=str(tmp_path)))["test"])
    ) == sorted(expected)


class PetLike(tfds.core.GeneratorBasedBuilder):
    """With the features of oxford_iiit_pet."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        stock = tfds.builder("oxford_iiit_pet", data_dir=self.data_dir_root).info
        return tfds.core.DatasetInfo(
            builder=self, features=stock.features, supervised_keys=stock.supervised_keys
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(16, 0), "test": self._generate_examples(4, 1)}

    def _generate_examples(self, count, seed):
        for i, (image, mask) in enumerate(discs(count, seed, values=(2, 1))):
            Image.fromarray(image).convert("RGB").save(picture := io.BytesIO(), "JPEG")
            Image.fromarray(mask).save(trimap := io.BytesIO(), "PNG")
            example = {"image": picture.getvalue(), "segmentation_mask": trimap.getvalue(), "file_name": "a"}
            example |= {"label": i % 2, "species": 0, "head_bbox": tfds.features.BBox(0.0, 0.0, 1.0, 1.0)}
            yield i, {key: example[key] for key in self.info.features}


@pytest.mark.thorough
def test_a_set_with_labels_and_masks_serves_both(tmp_path):
    builder = PetLike(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    assert (
        readers.read("tfds:pet_like", DataSettings(tfds_dir=str(tmp_path)))["train"].task == "classification"
    )
    run = cnn_jax.train(
        tiny_unet({"data.tfds_dir": tmp_path, "train.epochs": 6}), tmp_path / "run", data="tfds:pet_like"
    )
    assert run.model.classes == ("1", "2") and run.model.evaluate()["mean_dice"] > 0.85
