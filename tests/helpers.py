"""Small real data and configs for the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import cnn_jax
from cnn_jax.checkpoints import Bundle
from cnn_jax.data import splits
from cnn_jax.models import network, registry
from cnn_jax.specs import Architecture, DataSpec, InputSpec

FOUR_CPUS = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
REPORT = {"train.report": True}  # which the tiny configs leave out
ROOT = Path(__file__).parents[1]


def digits(train=96, test=30, classes=3):
    """The first few of the packaged digits."""
    with np.load(ROOT / "cnn_jax/data/mnist_sample/mnist_sample.npz") as file:
        data = {}
        for split, count in (("train", train), ("test", test)):
            rows = np.flatnonzero(file[f"y_{split}"] < classes)[:count]
            data |= {f"x_{split}": file[f"x_{split}"][rows], f"y_{split}": file[f"y_{split}"][rows]}
    return data


def tiny_config(overrides=None):
    """A network with BatchNorm that trains in a moment."""
    base = {
        "model.name": "vgg",
        "model.widths": (8, 16),
        "model.depths": (1,),
        "train.epochs": 2,
        "train.batch_size": 16,
        "train.learning_rate": 0.02,
        "train.report": False,
    }
    return cnn_jax.get_config(None, base | (overrides or {}))


def write_folders(root, images, labels, names=None):
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = root / (names[label] if names else str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.png")
    return root


def tiny_unet(overrides=None):
    base = {
        "model.width": 4,
        "model.stages": 2,
        "train.epochs": 3,
        "data.image_size": 32,
        "train.report": False,
    }
    return cnn_jax.get_config("unet", base | (overrides or {}))


def discs(count, seed=0, values=(0, 7), sides=(28, 60)):
    """Noisy grey images of mixed sizes, each with a bright disc, and their masks."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = rng.integers(*sides, 2)
        centre = rng.uniform(0.25, 0.75, 2) * shape
        inside = np.hypot(*(np.indices(shape) - centre[:, None, None])) < min(shape) / 4
        yield rng.normal(70 + 100 * inside, 20).clip(0, 255).astype(np.uint8), np.uint8(values)[1 * inside]


def select_split(sources, expression, classes):
    return splits.select_rows(sources, splits.find_rows(sources, expression), classes, "The data")


def create_scenes(count, seed=0, size=96):
    """Smooth random colour images, which are unrelated to each other."""
    rng = np.random.default_rng(seed)
    grids = rng.integers(0, 256, (count, 5, 5, 3), np.uint8)
    return [Image.fromarray(grid).resize((size, size), Image.Resampling.BICUBIC) for grid in grids]


def write_pairs(root, pairs, folders=("images", "masks"), mask_name="{}.png"):
    for i, pair in enumerate(pairs):
        for folder, name, array in zip(folders, (f"{i}.png", mask_name.format(i)), pair, strict=True):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(root / folder / name)
    return root


def python(*words, executable=sys.executable, cwd=None, **environment):
    """Run Python in a new process, which must succeed, and return what it printed."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | environment
    done = subprocess.run(
        [executable, *map(str, words)], env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_trees_equal(left, right):
    jax.tree.map(np.testing.assert_array_equal, left, right)


def assert_trees_close(left, right, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), left, right)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def by_hand(module, shape, params=None, outputs=2, task="classification", **spec):
    """A model that takes arrays as they are. Without `params`, every variable is random."""
    variables = {"params": jax.tree.map(np.float32, params)}
    if params is None:
        rng = np.random.default_rng(0)

        def random(path, leaf):
            if path[-1].key in ("var", "scale", "gamma"):
                return rng.uniform(0.5, 1.5, leaf.shape).astype(leaf.dtype)
            spread = (2 * leaf.shape[-1] / leaf.size) ** 0.5 if leaf.ndim > 1 else 0.1
            return rng.normal(0, spread, leaf.shape).astype(leaf.dtype)

        variables = jax.tree.map_with_path(random, network.variable_shapes(module, "", shape, 0))
    spec = DataSpec(InputSpec(shape, "float32", None), tuple("abcdefgh"[:outputs]), task, **spec)
    return cnn_jax.Model(Bundle(Architecture("by hand", {}), spec, variables), module, {})


def built_in(name, shape, **options):
    """With random weights and 3 classes."""
    module, architecture = registry.create({"name": name, **options}, shape, 3)
    return by_hand(
        module, shape, None, 3, "segmentation" if registry.segments(architecture) else "classification"
    )


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def opened(browser, page, tmp_path):
    """Opens a page, away from its folder, and checks what every page must be."""
    browser.set_window_size(500, 900)
    browser.get(shutil.copy(page, tmp_path / "alone.html").as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    return lambda selector: browser.find_elements("css selector", selector)
