import json
import re
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest
from flax import linen as nn
from helpers import ROOT
from PIL import Image

from cnn_jax import Model, UserError, export
from cnn_jax.checkpoints import Bundle
from cnn_jax.models import MODELS, network, registry
from cnn_jax.specs import Architecture, Calibration, DataSpec, InputSpec
from cnn_jax.storage.output_log import LOG_NAME

CLASSES = ("a", "ü", "=c")
SMALL = {
    "ResNet": {"depths": (1, 1), "width": 8, "small_stem": False},
    "VGG": {"widths": (4, 8), "depths": (1,)},
    "ConvNeXt": {"depths": (1, 1), "width": 8},
    "ViT": {"depth": 1, "width": 12},
    "UNet": {"width": 4, "stages": 3},
    "Airbench": {"widths": (8, 8)},
}
FAMILIES = {cls.__name__: {"name": name, **SMALL.get(cls.__name__, {})} for name, (cls, _) in MODELS.items()}
VARIANTS = {
    "ResNeXt-D": FAMILIES["ResNet"] | {"stem_widths": (4, 4, 8), "pooled_skips": True, "groups": 2},
    "sliding VGG": FAMILIES["VGG"] | {"widths": (2, 2, 2), "dense_head": True, "sliding_head": True},
    "ConvNeXt V2": FAMILIES["ConvNeXt"] | {"response_norm": True},
}


def random_model(section, head=None, dtype="uint8", white=255.0, **views):
    shape = (41, 3) if section["name"] in ("conv1d", "signal_cnn") else (67, 70, 3)
    _, built = registry.create(section, shape, 3)
    module = registry.rebuild(architecture := Architecture(built.name, built.options, head=head or {}))
    rng = np.random.default_rng(0)

    def draw(leaf):
        spread = rng.standard_normal(leaf.shape, np.float32) / np.sqrt(np.prod(leaf.shape[:-1]))
        return (spread if leaf.ndim > 1 else rng.uniform(0.1, 1, leaf.shape)).astype(leaf.dtype)

    variables = jax.tree.map(draw, network.variable_shapes(module, built.name, shape, 0))
    spec = DataSpec(InputSpec(shape, dtype, white, (0.4, 0.5, 0.6), (0.2, 0.3, 0.1), **views), CLASSES)
    return Model(Bundle(architecture, spec, variables), module, {})


def assert_exports(model, path):
    model.export(path)
    session = onnxruntime.InferenceSession(path)
    pixels = np.random.default_rng(1).integers(0, 256, (5, *model.spec.input.shape), np.uint8)
    expected = model.logits(pixels)
    for count in (1, 5):
        (found,) = session.run(["logits"], {"images": pixels[:count].astype(np.float32)})
        np.testing.assert_allclose(found, expected[:count], atol=1e-4 * np.abs(expected).max())
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == model.classes


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
@pytest.mark.thorough(every=4)
def test_onnx_runtime_gives_the_same_logits_at_any_batch_size(tmp_path, name):
    assert_exports(random_model((FAMILIES | VARIANTS)[name]), tmp_path / "model.onnx")


def test_a_cut_network_with_test_views_exports(tmp_path):
    head = {"layer": "stage1", "grid": 2, "num_classes": 3}
    assert_exports(random_model(FAMILIES["VGG"], head, test_flip=True, test_shift=2), tmp_path / "model.onnx")


@pytest.mark.thorough
def test_the_command_is_quiet_and_overwrites_only_its_own_files(trained, command, tmp_path):
    words = "export", f"--model={trained.workdir}"
    done = subprocess.run(
        [sys.executable, "-m", "cnn_jax", *words, "--output=out/m.onnx"], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert command(*words, "--output=out/m.onnx")[0] == 0
    assert "must be a .onnx file" in command(*words, "--output=notes.txt")[2]
    (tmp_path / "other.onnx").write_text("hello")
    assert "not a recorded output" in command(*words, "--output=other.onnx")[2]


@pytest.mark.parametrize("white", [255.0, 1.0])
def test_the_manuals_snippet_gives_the_models_logits(tmp_path, monkeypatch, white):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/cat").mkdir(parents=True)
    Image.radial_gradient("L").save("photos/cat/1.jpg")
    model = random_model(FAMILIES["VGG"], white=white, dtype="uint8" if white > 1 else "float32")
    model.export("finetune.onnx")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/transfer.md").read_text(), re.DOTALL)[1], names)
    np.testing.assert_allclose(names["logits"], model.logits("photos"), atol=5e-3)


def test_a_module_on_flaxs_own_layers_exports(tmp_path):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.gelu(nn.BatchNorm(True)(nn.Conv(4, (3, 3), 2)(x)))
            x = nn.avg_pool(nn.max_pool(x, (3, 3), (2, 2), "SAME"), (2, 2), (1, 1), "SAME")
            return nn.Dense(3)(nn.silu(x).mean((1, 2)))

    spec = DataSpec(InputSpec((15, 18, 1), "uint8", 255.0), CLASSES)
    variables = Own().init(jax.random.key(0), np.ones((1, 15, 18, 1)))
    assert_exports(Model(Bundle(Architecture("Own", {}), spec, variables), Own(), {}), tmp_path / "m.onnx")


def test_export_applies_calibration_and_stores_decision_weights(tmp_path):
    module = nn.Dense(3)
    variables = {"params": {"kernel": np.eye(3, dtype=np.float32), "bias": np.zeros(3, np.float32)}}
    calibration = Calibration(temperature=2.0, bias=(0.0, 1.0, -1.0), decision_weights=(1.0, 1.0, 4.0))
    spec = DataSpec(InputSpec((2, 3), "float32", None), CLASSES, calibration=calibration)
    export.write(tmp_path / "m.onnx", module, Bundle(Architecture("Dense", {}), spec, variables))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (logits,) = session.run(["logits"], {"images": np.float32([[[2, 4, 6], [0, 0, 0]]])})
    np.testing.assert_allclose(logits, [[[1, 3, 2], [0, 1, -1]]], atol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["decision_weights"]) == [1, 1, 4]


def test_export_replaces_only_export_of_same_model(tmp_path):
    def write(scale, address):
        variables = {"params": {"kernel": scale * np.eye(3, dtype=np.float32)}}
        spec = DataSpec(InputSpec((2, 3), "float32", None), CLASSES)
        bundle = Bundle(Architecture("Dense", {}), spec, variables)
        export.write(tmp_path / "m.onnx", nn.Dense(3, use_bias=False), bundle, address)
        return (tmp_path / "m.onnx").read_bytes()

    first_content = write(1, "/runs/a")
    (tmp_path / LOG_NAME).unlink()
    assert write(1, "/runs/a") == first_content
    assert write(2, "/runs/a") != first_content
    with pytest.raises(UserError, match=r"m\.onnx belongs to another model \(/runs/a\)"):
        write(3, "/runs/b")


def test_what_cannot_be_converted_leaves_no_file(tmp_path):
    class Counting(nn.Module):
        def __call__(self, x):
            return x.reshape(len(x), -1)[:, :3]

    spec = DataSpec(InputSpec((4, 4, 1), "uint8", 255.0), CLASSES)
    with pytest.raises(UserError, match="Cannot convert Counting"):
        Model(Bundle(Architecture("Counting", {}), spec, {}), Counting(), {}).export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
