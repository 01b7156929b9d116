"""Accumulation, rematerialisation, and the step as an accelerator gets it."""

import re

import jax
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, built_in, noise

from cnn_jax import tasks
from cnn_jax.data.loader import Batch
from cnn_jax.models import MODELS, network, registry
from cnn_jax.settings import Settings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training import optimizers
from cnn_jax.training.devices import Devices
from cnn_jax.training.step import State, make_step


def step_of(model, count, optimizer=None, **keys):
    """The compiled function, and its arguments."""
    settings = Settings.from_dict({key.replace("_", ".", 1): value for key, value in keys.items()})
    optimizer, shape = optimizer or optax.sgd(0.1), model.spec.input.shape
    targets = np.random.default_rng(0).integers(
        3, size=(count, *shape[: 2 * (model.spec.task == "segmentation")])
    )
    state = State.of(model.variables, None)._replace(optimizer=optimizer.init(model.variables["params"]))
    step = make_step(model.module, tasks.for_data(model.spec), model.spec.input, optimizer, settings)
    return Devices().run(step), state, Batch(noise(count, *shape), targets, np.arange(count))


def stepped(model, **keys):
    step, *arguments = step_of(model, 12, **keys)
    state, loss = step(*arguments)
    return state.variables, loss


def test_without_batchnorm_pieces_add_up_to_the_batch():
    model, changes = (
        built_in("simple_cnn", (8, 8, 1), widths=(4,), hidden=8),
        {"augment_mixup": 0.5, "augment_shift": 1},
    )
    assert_trees_close(stepped(model, train_accumulate=3, **changes), stepped(model, **changes))


def test_batchnorm_sees_each_piece():
    variables, _ = stepped(built_in("vgg", (8, 8, 1), widths=(4,), depths=(1,)), train_accumulate=3)
    assert variables["batch_stats"]["norm1_1"]["batches"] == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet20", {"depths": (1, 1), "width": 4}),
        ("unet", {"width": 2, "stages": 2}),
        ("small_cnn", {"hidden": 8}),
    ],
)
@pytest.mark.thorough(every=3)
def test_remat_changes_no_result(name, options):
    model = built_in(name, (8, 8, 1), **options)
    assert_trees_close(stepped(model, train_remat=True), stepped(model))


@pytest.mark.thorough
def test_both_save_memory():
    def needed(**keys):
        step, *arguments = step_of(built_in("resnet20", (32, 32, 3), depths=(8,)), 64, **keys)
        return step.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    plain = needed()
    assert needed(train_remat=True) < 0.6 * plain and needed(train_accumulate=8) < 0.25 * plain


SMALL = {"depths": (1, 1), "depth": 1, "stages": 2, "hidden": 8}
FAMILIES = {cls: name for name, (cls, _) in MODELS.items() if not re.fullmatch(r"vgg\d+", name)}


@pytest.mark.parametrize(("family", "name"), FAMILIES.items(), ids=list(FAMILIES.values()))
def test_every_family_lowers_for_tpu_and_cuda_with_no_cpu_path(family, name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    shape = (40, 1) if getattr(family, "spatial_axes", 2) == 1 else (64, 64, 3)
    options = {
        key: value
        for key, value in SMALL.items()
        if hasattr(family, key) and (name, key) != ("vgg", "depths")
    }
    module, _ = registry.create({"name": name, **options}, shape, 3)
    spec = DataSpec(
        InputSpec(shape, "uint8", 255.0), tuple("abc"), "segmentation" if name == "unet" else "classification"
    )
    settings = Settings.from_dict(
        {"train.optimizer": "sgd", "train.precision": "bfloat16", "augment.shift": 2}
    )
    optimizer = optimizers.create(settings.train, optimizers.schedule(settings.train, 100))
    state = jax.eval_shape(
        lambda v: State.of(v, None)._replace(optimizer=optimizer.init(v["params"])),
        network.variable_shapes(module, name, shape, 0),
    )
    batch = Batch(noise(2, *shape), np.zeros((2, *shape[: 2 * (name == "unet")]), np.int32), np.arange(2))
    step = Devices().run(make_step(module, tasks.for_data(spec), spec.input, optimizer, settings))

    assert "cnn_jax" not in str(step.trace(state, batch).jaxpr)
    text = jax.export.export(step, platforms=["tpu", "cuda"])(state, batch).mlir_module()
    assert "bf16" in text and ("stablehlo.convolution" in text) == (name != "mlp")
    assert set(re.findall(r"custom_call @([\w.]+)", text)) <= {
        "Sharding",
        "mhlo.erf",
        "SPMDFullToShardShape",
        "SPMDShardToFullShape",
    }
