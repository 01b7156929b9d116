"""ImageNet's crops, and streaming."""

import time

import numpy as np
import pytest
from helpers import digits, select_split, tiny_config
from PIL import Image
from scipy import ndimage, stats

import cnn_jax
from cnn_jax.data import loader, random_crops, readers
from cnn_jax.settings import DataSettings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training import meter
from cnn_jax.training.devices import Devices


@pytest.mark.parametrize("sides", [(375, 500), (900, 200)])
def test_boxes_are_distributed_as_torchvisions(sides):
    torch = pytest.importorskip("torch")
    pytest.importorskip("benchmarks.any_torchvision")
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    theirs = [
        RandomResizedCrop.get_params(torch.empty(1, *sides), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)
    ]
    ours = np.array(
        [random_crops.box(sides, 0.08, draws) for draws in np.random.default_rng(0).random((1500, 22))]
    )
    blur = np.random.default_rng(1).uniform(-8, 8, (4, 1500))  # theirs are whole pixels
    for mine, expected in zip((ours * (*sides, *sides)).T + blur, np.transpose(theirs) + blur, strict=True):
        assert stats.ks_2samp(mine, expected, method="asymp").statistic < 0.07


@pytest.mark.parametrize("cache_side", [0, 300])
def test_crops_are_pillows_for_every_kind_of_file(tmp_path, cache_side):
    smooth = ndimage.zoom(np.random.default_rng(0).uniform(40, 215, (6, 8, 3)), (80, 80, 1), order=1).astype(
        np.uint8
    )
    large, (turned := Image.Exif())[0x0112] = Image.fromarray(smooth), 6
    small = large.resize((80, 60))
    files = {
        "large.jpg": large,
        "small.jpg": small,
        "grey.jpg": small.convert("L"),
        "cmyk.jpg": small.convert("CMYK"),
        "a.png": small,
    }
    (tmp_path / "x").mkdir()
    for name, image in files.items():
        image.save(tmp_path / "x" / name, quality=98)
    small.rotate(90, expand=True).save(tmp_path / "x/turned.jpg", exif=turned, quality=98)

    source = select_split(readers.read(tmp_path), "all", ("x",))
    spec, settings = (
        DataSpec(InputSpec((32, 48, 3), "uint8", 255.0), ("x",)),
        DataSettings(random_crop=0.3, cache_side=cache_side),
    )
    cropper, draws = (
        random_crops.RandomCropLoader(source, spec, Devices().shared, settings),
        np.random.default_rng(1).random((6, 22)),
    )
    crops = cropper._cut(np.arange(6), draws.tolist())
    np.testing.assert_array_equal(cropper._cut(np.arange(6), draws.tolist()), crops)
    for i, crop in enumerate(crops):
        image = files.get(source.name(i).rpartition("/")[2], small).convert("RGB")
        top, left, height, width = np.round(
            np.multiply(random_crops.box(image.size[::-1], 0.3, draws[i]), image.size[::-1] * 2)
        )
        expected = image.crop(
            (left, top, min(left + width, image.width), min(top + height, image.height))
        ).resize((48, 32), Image.Resampling.BILINEAR)
        assert np.abs(crop - np.array(expected, int)).mean() < 1.5, source.name(i)


@pytest.mark.thorough
def test_the_imagenet_config_trains_and_tests_on_the_middle(digit_folders, tmp_path):
    small = {
        "model.depths": (1,),
        "model.width": 2,
        "data.image_size": 64,
        "train.batch_size": 48,
        "train.epochs": 1,
    }
    run = cnn_jax.train(
        "imagenet", tmp_path, data=digit_folders, overrides=small | {"train.learning_rate": 1e-9}
    )
    assert (run.model.spec.input.crop_fraction, run.results["test"]["count"]) == (0.875, 103)
    block = run.model.variables["params"]["block1_1"]
    assert [np.round(block[name]["norm"]["scale"], 3).max() for name in ("layer2", "layer3")] == [1, 0]


def test_slow_input_is_named(tmp_path, monkeypatch, capsys, trained):
    monkeypatch.setattr(meter, "_TELLING_SECONDS", 0)
    decode = loader.Loader._decode
    monkeypatch.setattr(loader.Loader, "_decode", lambda *arguments: time.sleep(0.2) or decode(*arguments))
    run = cnn_jax.train(tiny_config({"data.resident_gb": 0}), tmp_path, data=digits())
    assert capsys.readouterr().err.count("Input is the bottleneck") == 1 and run.results["input_share"] > 0.3
