import json
import shutil

import jax
import numpy as np
import pytest
from flax import linen as nn
from helpers import FOUR_CPUS, assert_trees_close, assert_trees_equal, digits, python

import cnn_jax
from cnn_jax import UserError, layers
from cnn_jax.checkpoints import Checkpoints
from cnn_jax.models import lora, network
from cnn_jax.settings import Settings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training.job import Job
from cnn_jax.transfer import backbone, probe

DATA = digits(train=160, test=50, classes=5)
SOURCE = {"model.name": "resnet20", "model.depths": (1, 1, 1), "model.width": 8, "train.learning_rate": 0.02}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return cnn_jax.train(
        SOURCE | {"train.epochs": 4}, tmp_path_factory.mktemp("source"), data=digits(train=400)
    )


def transfer(mode, source, workdir, changes=None, data=DATA, **options):
    base = {"transfer.source": source, "train.epochs": 2, "train.batch_size": 16, "train.weight_decay": 0.5}
    return cnn_jax.train(cnn_jax.get_config(mode, base | (changes or {})), workdir, data=data, **options)


@pytest.fixture(scope="module")
def adapted(source, tmp_path_factory):
    return transfer("lora", source.workdir, tmp_path_factory.mktemp("lora"))


def changed_layers(before, after):
    old, new = network.flat(before), network.flat(after)
    return {path[1] for path in new if path not in old or not np.array_equal(old[path], new[path])}


def test_a_probe_changes_only_the_head_and_computes_features_once(source, tmp_path, monkeypatch):
    passes, features = [], probe.Probe._features
    monkeypatch.setattr(probe.Probe, "_features", lambda *args: passes.append(args[2]) or features(*args))
    run = transfer("probe", source.workdir, tmp_path)
    assert passes == ["train", "validation", "test"]
    assert changed_layers(source.model.variables, run.model.variables) == {"head"}
    assert run.results["trainable_parameters"] == 32 * 5 + 5
    assert run.results["test"]["accuracy"] > 0.6
    for split in ("test", "validation"):
        again = run.model.evaluate(DATA, split=split)
        assert again["confusion_matrix"] == run.results[split]["confusion_matrix"]
        assert again["loss"] == pytest.approx(run.results[split]["loss"], rel=1e-3)


def test_the_test_split_does_not_touch_the_head(source, tmp_path):
    other = DATA | {"x_test": 255 - DATA["x_test"], "y_test": DATA["y_test"][::-1]}
    runs = [transfer("probe", source.workdir, tmp_path / str(i), data=d) for i, d in enumerate((DATA, other))]
    assert_trees_equal(*(run.model.variables for run in runs))


@pytest.mark.parametrize(("layer", "grid", "width"), [("stage1", 1, 8), ("block2_1/branch", 3, 144)])
def test_any_activation_can_be_probed(source, tmp_path, layer, grid, width):
    run = transfer(
        "probe", source.workdir, tmp_path / "cut", {"transfer.layer": layer, "transfer.grid": grid}
    )
    assert "block3_1" not in run.model.variables["params"]
    features = run.model.embed(DATA["x_test"]).features
    assert features.shape == (50, width)
    np.testing.assert_allclose(
        features, source.model.embed(DATA["x_test"], layer, grid=grid).features, atol=1e-5
    )
    # A network that was cut is a source like any other.
    again = transfer("probe", run.workdir, tmp_path / "again")
    assert again.results["test"]["loss"] == pytest.approx(run.results["test"]["loss"], rel=1e-3)


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.thorough(every=2)
def test_frozen_stages_stay_bit_identical_and_have_no_optimiser_state(source, tmp_path, update):
    changes = {"transfer.stages": 1, "transfer.update_statistics": update, "train.precision": "bfloat16"}
    run = transfer("finetune", source.workdir, tmp_path, changes | {"transfer.probe_fallback": False})
    statistics = (model.variables["batch_stats"] for model in (source.model, run.model))
    assert changed_layers(*({"": found} for found in statistics)) == ({"block3_1"} if update else set())
    assert changed_layers(source.model.variables, run.model.variables) == {"block3_1", "head"}
    params = run.model.variables["params"]
    trainable = network.count([params["block3_1"], params["head"]])
    assert run.results["best_step"] == run.results["steps"]
    assert run.results["trainable_parameters"] == trainable < run.results["parameters"]
    with Checkpoints(tmp_path / "checkpoints") as checkpoints:
        held = checkpoints._load(checkpoints.latest_step, "optimizer", None)
    assert sum(leaf.size for leaf in jax.tree.leaves(held) if leaf.ndim) == 2 * trainable


ONE_STEP = {"train.epochs": 1, "train.batch_size": 160, "train.warmup": 0, "train.weight_decay": 0}
ONE_STEP |= {"train.optimizer": "sgd", "train.momentum": 0, "train.learning_rate": 1.0}
ONE_STEP |= {"transfer.probe_fallback": False}


def one_step(source, workdir, changes):
    """How far one plain step of SGD moves each parameter from the probe's."""
    start = transfer("probe", source.workdir, workdir / "probe").model.variables["params"]
    end = transfer("finetune", source.workdir, workdir / "step", ONE_STEP | changes).model.variables["params"]
    return jax.tree.map(np.subtract, end, start)


@pytest.mark.thorough
def test_earlier_stages_take_smaller_steps(source, tmp_path):
    even, decayed = (one_step(source, tmp_path / str(d), {"transfer.rate_decay": d}) for d in (1, 0.5))
    norm = lambda tree: np.sqrt(sum(np.sum(leaf**2) for leaf in jax.tree.leaves(tree)))  # noqa: E731
    shares = {name: norm(decayed[name]) / norm(even[name]) for name in even}
    expected = {"head": 1, "block3_1": 1 / 2, "block2_1": 1 / 4, "block1_1": 1 / 8, "stem": 1 / 8}
    assert shares == pytest.approx(expected, rel=1e-3)


@pytest.mark.thorough
def test_the_clipping_norm_counts_only_what_trains(source, tmp_path):
    moved = one_step(
        source, tmp_path, {"transfer.stages": 1, "transfer.rate_decay": 1, "train.clip_norm": 0.01}
    )
    assert np.sqrt(sum(np.sum(leaf**2) for leaf in jax.tree.leaves(moved))) == pytest.approx(0.01, rel=1e-2)


def test_lora_leaves_the_base_bit_identical_and_merges_to_equal_logits(source, adapted):
    apart = cnn_jax.load(adapted.workdir, merge=False)
    arrays, before = network.flat(apart.variables), network.flat(source.model.variables)
    for path, array in before.items():
        assert path[1] == "head" or np.array_equal(array, arrays[path]), path
    assert all(np.any(array) for path, array in arrays.items() if path[-1] == lora.UP)
    assert not lora.present(adapted.model.variables)
    assert changed_layers(source.model.variables, adapted.model.variables) == set(apart.variables["params"])
    np.testing.assert_allclose(apart.logits(DATA["x_test"]), adapted.model.logits(DATA["x_test"]), atol=1e-4)


def test_the_adapter_gives_the_same_logits_in_a_new_process(adapted, tmp_path):
    np.save(tmp_path / "x.npy", DATA["x_test"])
    code = "import sys, cnn_jax, numpy as n\n"
    code += "print(cnn_jax.load(sys.argv[1]).logits(n.load(sys.argv[2])).tolist())"
    printed = python("-c", code, adapted.workdir / "adapter.safetensors", tmp_path / "x.npy")
    np.testing.assert_array_equal(np.float32(json.loads(printed)), adapted.model.logits(DATA["x_test"]))


def test_a_run_outlives_its_source_and_an_adapter_asks_for_it(source, adapted, tmp_path):
    copy = shutil.copytree(source.workdir, tmp_path / "source")
    run = transfer("lora", copy, tmp_path / "run")
    moved, file = copy.rename(tmp_path / "moved"), run.workdir / "adapter.safetensors"
    assert_trees_equal(cnn_jax.load(run.workdir).variables, adapted.model.variables)
    assert transfer("lora", copy, tmp_path / "run").results == run.results
    with pytest.raises(UserError, match=r"no longer there.*--base"):
        cnn_jax.load(file)
    assert_trees_equal(cnn_jax.load(file, base=moved).variables, adapted.model.variables)
    with pytest.raises(UserError, match="trained on other weights"):
        cnn_jax.load(file, base=adapted.workdir)


@pytest.mark.parametrize(("mode", "saves"), [("probe", 1), ("lora", 1), ("lora", 2)])
@pytest.mark.thorough(every=3)
def test_resuming_needs_no_source_and_ends_bit_for_bit(source, adapted, tmp_path, monkeypatch, mode, saves):
    copy, save, calls = shutil.copytree(source.workdir, tmp_path / "source"), Job.save, []

    def save_and_stop(*args):
        calls.append(save(*args))
        if len(calls) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "save", save_and_stop)
        transfer(mode, copy, tmp_path / "run")
    shutil.rmtree(copy)
    run, whole = transfer(mode, copy, tmp_path / "run"), adapted
    if mode == "probe":
        whole = transfer(mode, source.workdir, tmp_path / "whole")
    assert_trees_equal(run.model.variables, whole.model.variables)
    assert (run.history, run.results["test"]) == (whole.history, whole.results["test"])


def test_another_transfer_or_other_pixels_are_refused(source, adapted):
    with pytest.raises(UserError, match=r"transfer\.mode=lora, not probe"):
        transfer("probe", source.workdir, adapted.workdir)
    with pytest.raises(UserError, match="holds another run"):
        transfer("lora", source.workdir, source.workdir)
    with pytest.raises(UserError, match="other data"):
        transfer("lora", source.workdir, adapted.workdir, data=DATA | {"x_train": 255 - DATA["x_train"]})


@pytest.mark.thorough
def test_several_devices_give_the_same_run(source, adapted, tmp_path):
    code = (
        "import sys, test_transfer as t\n"
        "for parallel in ('jit', 'pmap'):\n"
        "    t.transfer('lora', sys.argv[1], f'{sys.argv[2]}/{parallel}', {'train.parallel': parallel})\n"
    )
    python("-c", code, source.workdir, tmp_path, **FOUR_CPUS)
    for parallel in ("jit", "pmap"):
        model = cnn_jax.load(tmp_path / parallel)
        assert_trees_equal(model.variables["batch_stats"], source.model.variables["batch_stats"])
        np.testing.assert_allclose(
            model.logits(DATA["x_test"]), adapted.model.logits(DATA["x_test"]), atol=0.05
        )


class Odd(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Conv(8, (3, 5), strides=(2, 1))(x)))
        x = layers.tap(self, "stage1", nn.Conv(8, (3, 3), kernel_dilation=2, padding="VALID")(x))
        x = nn.relu(nn.Conv(12, (3, 3), strides=2, feature_group_count=4)(x))
        x = layers.tap(self, "features", nn.Dense(16)(layers.flatten(x)))
        return nn.Dense(self.num_classes)(x)


@pytest.mark.thorough
def test_lora_on_your_own_module_keeps_stride_dilation_and_groups(tmp_path):
    origin = cnn_jax.train({"train.epochs": 1}, tmp_path / "source", data=digits(), module=Odd)
    with pytest.raises(UserError, match="your own module Odd"):
        transfer("lora", origin.workdir, tmp_path / "run")
    run = transfer("lora", origin.workdir, tmp_path / "run", {"transfer.rank": 2}, module=Odd)
    assert changed_layers(origin.model.variables, run.model.variables) == {
        "Conv_0",
        "Conv_1",
        "Conv_2",
        "Dense_0",
        "head",
    }
    for place, merge in ((run.workdir, False), (run.workdir / "adapter.safetensors", True)):
        logits = cnn_jax.load(place, module=Odd, merge=merge).logits(DATA["x_test"])
        np.testing.assert_allclose(logits, run.model.logits(DATA["x_test"]), atol=1e-4)

    apart = cnn_jax.load(run.workdir, module=Odd, merge=False)
    x = np.random.default_rng(0).standard_normal((4, 28, 28, 1), np.float32)

    def factor_gradients(prepare):
        loss = lambda v: (network.apply(apart.module, prepare(v), x) ** 2).sum()  # noqa: E731
        found = network.flat(jax.jit(jax.grad(loss))(apart.variables))
        return {path: array for path, array in found.items() if path[-1] in lora.FACTORS}

    assert_trees_close(factor_gradients(dict), factor_gradients(lora.merge), 1e-3)
    with pytest.raises(UserError, match=r"no weights for Dense_0/kernel"):
        transfer("probe", origin.workdir, tmp_path / "larger", {"data.image_size": 40}, module=Odd)
    assert not (tmp_path / "larger/config.json").exists()


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "convnext_atto", "convnext_tiny", "vgg16", "alexnet"]
)
def test_lora_trains_under_5_percent_by_default(name):
    from cnn_jax.models import registry
    from cnn_jax.settings import TransferSettings
    from cnn_jax.transfer.plan import Plan

    module = registry.create({"name": name}, (224, 224, 3), 10)[0]
    shapes = network.variable_shapes(module, name, (224, 224, 3), 10)
    plan = Plan(
        Settings(transfer=TransferSettings(mode="lora")),
        module,
        shapes,
        DataSpec(InputSpec((224, 224, 3), "uint8", 255), ()),
    )
    zeros = jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), leaf.shape), shapes)
    params = network.flat(plan.start(zeros, 0)["params"])
    assert (
        0.01
        < network.count([params[path[1:]] for path in plan.rates]) / network.count(shapes["params"])
        <= 0.045
    )


@pytest.mark.parametrize("kind", ["colour", "five channels", "12-bit"])
@pytest.mark.thorough(every=3)
def test_other_kinds_of_image_work(source, tmp_path, kind):
    def changed(x):
        x = np.pad(x, ((0, 0), (0, 5), (3, 9)))[..., None]
        return x.astype(np.uint16) * 16 if kind == "12-bit" else x.repeat(3 if kind == "colour" else 5, -1)

    plain = {key: np.pad(x, ((0, 0), (0, 5), (3, 9))) if x.ndim > 1 else x for key, x in DATA.items()}
    expected = transfer("probe", source.workdir, tmp_path / "grey", data=plain).results["test"]["accuracy"]
    data = {key: changed(x) if x.ndim > 1 else x for key, x in DATA.items()}
    run = transfer("probe", source.workdir, tmp_path / "other", data=data)
    assert run.results["test"]["accuracy"] >= expected - 0.1 > 0.4


@pytest.mark.parametrize(
    ("found", "known", "shape"),
    [
        ((32, 32, 3), (224, 224, 3), (128, 128, 3)),
        ((48, 48, 1), (224, 224, 3), (128, 128, 3)),
        ((168, 224, 6), (224, 224, 3), (160, 224, 6)),
        ((224, 224, 3), (64, 48, 3), (64, 48, 3)),
    ],
)
def test_the_input_follows_the_data_within_what_the_network_knows(found, known, shape):
    assert (
        backbone.inputs(
            InputSpec(found, "uint8", 255), InputSpec(known, "uint8", 255), Settings(), "classification"
        ).shape
        == shape
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transfer.layer": "stage_2"}, "Did you mean 'stage2'"),
        ({"transfer.rank": 4}, "is for --config=lora"),
        ({"model.depths": (2, 1, 1)}, "no layer block1_2"),
        ({"transfer.stages": 4}, "this network has 3"),
        ({"transfer.mode": "none"}, "--config=probe"),
        ({"transfer.source": ""}, "needs a transfer.source"),
        ({"model.name": "resnet50"}, "comes from transfer.source"),
        ({"model.width": 16}, "no weights for"),
    ],
)
def test_mistakes_are_explained_and_leave_no_run(source, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        transfer("finetune", source.workdir, tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()
