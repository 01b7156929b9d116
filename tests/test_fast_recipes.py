"""The methods behind the fast configs."""

import jax
import numpy as np
import pytest
from helpers import digits, tiny_config
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import cnn_jax
from cnn_jax import UserError
from cnn_jax.data import loader, preprocess, readers
from cnn_jax.models.airbench import Whiten
from cnn_jax.settings import DataSettings, TrainSettings
from cnn_jax.specs import DataSpec
from cnn_jax.training import optimizers


def test_whitening_decorrelates_the_patches_that_it_was_initialised_on():
    x = np.random.default_rng(0).normal(size=(20, 9, 9, 2)).cumsum(1).astype(np.float32)
    y, _ = Whiten().init_with_output(jax.random.key(0), x)
    positive, negative = np.split(np.reshape(y, (-1, 16)), 2, axis=1)
    np.testing.assert_allclose(positive.T @ positive / len(positive), np.eye(8), atol=5e-3)
    np.testing.assert_array_equal(negative, -positive)


def test_a_muon_step_turns_a_kernel_by_that_share_and_keeps_its_norm():
    rng = np.random.default_rng(0)
    params, gradients = (
        {"conv": {"kernel": rng.normal(size=(3, 3, 8, 8)).astype("f") * s}} for s in (7, 0.01)
    )
    muon = optimizers.create(
        TrainSettings(optimizer="muon", learning_rate=2, muon_step=0.1), lambda step: 1.0
    )
    update, kernel = (
        muon.update(gradients, muon.init(params), params)[0]["conv"]["kernel"],
        params["conv"]["kernel"],
    )
    assert np.linalg.norm(kernel + update) == pytest.approx(np.linalg.norm(kernel), rel=1e-5)
    assert np.linalg.norm(update) / np.linalg.norm(kernel) == pytest.approx(0.05, rel=0.3)
    assert np.vdot(update, gradients["conv"]["kernel"]) < 0


@pytest.mark.parametrize("resident", [True, False])
def test_each_example_is_mirrored_in_every_other_epoch(resident):
    source = readers.read((np.arange(8, dtype=np.uint8).repeat(25).reshape(8, 5, 5), np.arange(8)))["train"]
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec("batch"))
    batches = loader.Loader(
        source, DataSpec(preprocess.infer(source, DataSettings()), source.classes), sharding
    )
    batches.open(1e9 * resident, check=False)
    odd = [
        np.asarray(batch.turns)[np.argsort(batch.targets)] % 2
        for epoch in (1, 2)
        for batch in batches.shuffled(8, 0, epoch)
    ]
    assert (odd[0].sum(), (odd[0] + odd[1]).tolist()) == (4, [1] * 8)


def test_test_time_views_are_stored_and_averaged_everywhere(tmp_path):
    data, config = digits(), tiny_config({"augment.test_flip": True, "augment.test_shift": 1})
    run = cnn_jax.train(config, tmp_path, data=data)
    model, x = cnn_jax.load(tmp_path), data["x_test"][..., None]

    padded = np.pad(preprocess.normalize(x, model.spec.input), ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
    views = [padded[:, i : i + 28, i : i + 28][:, :, ::step] for i in range(3) for step in (1, -1)]
    expected = np.mean([jax.jit(model.module.apply)(model.variables, view) for view in views], 0)
    expected = model.spec.calibration.apply(expected)
    np.testing.assert_allclose(model.logits(x), expected, atol=1e-5)
    loss = -jax.nn.log_softmax(expected)[np.arange(len(x)), data["y_test"]].mean()
    assert run.results["test"]["loss"] == pytest.approx(float(loss), rel=1e-4)


@pytest.mark.thorough
def test_training_starts_small_and_ends_at_full_size(tmp_path):
    sides = []

    class Spy(cnn_jax.models.Airbench):
        def __call__(self, x, train):
            if train and len(x) == 16:
                jax.debug.callback(lambda: sides.append(x.shape[1]))
            return super().__call__(x, train)

    config = tiny_config({"train.start_scale": 0.5, "train.start_share": 0.25, "data.validation_fraction": 0})
    run = cnn_jax.train(config, tmp_path, data=digits(), module=Spy(3, (8, 16)))
    assert sides == [14] * 3 + [28] * 9
    assert run.results["test"]["accuracy"] > 0.6


def test_a_model_of_one_size_cannot_start_small(tmp_path):
    with pytest.raises(UserError, match="one size only"):
        cnn_jax.train({"model.name": "lenet5", "train.start_scale": 0.75}, tmp_path, data=digits())
