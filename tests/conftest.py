import collections
import os
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import REPORT, digits, discs, tiny_config, tiny_unet, write_folders, write_pairs
from PIL import Image
from selenium import webdriver

import cnn_jax
from cnn_jax import cli

# The tests' time is mostly compiling, of which this saves a third. An empty XLA_FLAGS keeps optimisations.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_gpu_deterministic_ops=true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the tests' processes share a GPU
if shutil.which("nvidia-smi"):  # so that training there can be compared with training on a CPU
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run what CI has no time for")


def pytest_collection_modifyitems(config, items):
    counts, left_out = collections.Counter(), []
    for item in items:
        if (mark := item.get_closest_marker("thorough")) and not config.getoption("thorough"):
            if "every" not in mark.kwargs or counts[item.function] % mark.kwargs["every"]:
                left_out.append(item)
            counts[item.function] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def digit_folders(tmp_path_factory):
    """Real digits 0, 1 and 2 as PNG files, in train and test folders."""
    root = tmp_path_factory.mktemp("digits")
    data = digits(train=150, test=103)
    for split in ("train", "test"):
        write_folders(root / split, data[f"x_{split}"], data[f"y_{split}"], names=("zero", "one", "two"))
    return root


@pytest.fixture(scope="session")
def trained(digit_folders, tmp_path_factory):
    """A finished run on `digit_folders`. Tests must not change it."""
    return cnn_jax.train(
        tiny_config({"train.epochs": 4, **REPORT}), tmp_path_factory.mktemp("run"), data=digit_folders
    )


@pytest.fixture(scope="session")
def disc_folders(tmp_path_factory):
    """Images of mixed sizes beside masks of 0 and 7."""
    root = tmp_path_factory.mktemp("discs")
    write_pairs(root / "train", discs(30))
    write_pairs(root / "test", discs(7, seed=1))
    return root


@pytest.fixture(scope="session")
def segmenter(disc_folders, tmp_path_factory):
    """A finished run on `disc_folders`. Tests must not change it."""
    return cnn_jax.train(tiny_unet(REPORT), tmp_path_factory.mktemp("unet"), data=disc_folders)


@pytest.fixture(scope="session")
def regressor(tmp_path_factory):
    """A finished run on a table of real digits' ink, in two very different units."""
    root, pixels = tmp_path_factory.mktemp("ink"), digits(train=200, classes=10)["x_train"]
    rows = ["file;ink (mg);=year"]
    for i, image in enumerate(pixels):
        Image.fromarray(image).save(root / f"{i}.png")
        rows.append(f"{i}.png;{image.mean() / 1e4:.7f};{2e6 - 30 * image.mean():.2f}".replace(";0.", ";0,"))
    (root / "ink.csv").write_text("\n".join(rows))
    config = tiny_config({"train.epochs": 12, "data.target_columns": "ink (mg),=year", **REPORT})
    return cnn_jax.train(config, root / "run", data=root / "ink.csv")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        status = cli.run([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def real_data():
    if "CNN_JAX_TEST_DATA" not in os.environ:
        pytest.skip("CNN_JAX_TEST_DATA is not set")
    return Path(os.environ["CNN_JAX_TEST_DATA"])


@pytest.fixture(scope="session")
def photos(real_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    with tarfile.open(real_data / "photos.tar.xz") as archive:
        archive.extractall(root, filter="data")
    truth = np.load(real_data / "photos_timm_logits.npz")
    return [next(root.rglob(name)) for name in truth["files"].tolist()], truth


@pytest.fixture(scope="session")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
