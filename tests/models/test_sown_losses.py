"""A sown loss is added to the training loss, or rejected by name."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import assert_trees_close, digits, noise

import cnn_jax
from cnn_jax import UserError, layers, tasks
from cnn_jax.data.loader import Batch
from cnn_jax.models import network, registry
from cnn_jax.models.new_head import NewHead
from cnn_jax.settings import Settings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training.devices import Devices
from cnn_jax.training.step import State, make_step

SPEC = DataSpec(InputSpec((4, 4, 1), "float32", None), ("a", "b", "c"))
BATCH = Batch(noise(12, 4, 4, 1), np.arange(12) % 3, np.zeros(12, int))
LEARNING_RATE = 0.1


class Penalized(nn.Module):
    """The loss (offset - 3)^2 is the only thing that depends on the parameter `offset`."""

    collection: str = "losses"
    value_name: str = "offset_term"
    shape: tuple[int, ...] = ()
    sow_after_tap: bool = False

    @nn.compact
    def __call__(self, x):
        offset = self.param("offset", nn.initializers.zeros, ())
        x = nn.Dense(8)(nn.relu(nn.Dense(8)(x.reshape(len(x), -1))))
        if self.sow_after_tap:
            x = layers.tap(self, "features", x)
        self.sow(self.collection, self.value_name, jnp.full(self.shape, (offset - 3) ** 2))
        if not self.sow_after_tap:
            x = layers.tap(self, "features", x)
        return nn.Dense(3, name="head")(x)


def run_step(module, overrides=None, stored_variables=None):
    """Return the state and the loss after one SGD step."""
    variables = network.initialize(module, BATCH.inputs, jax.random.key(0)) | (stored_variables or {})
    optimizer = optax.sgd(LEARNING_RATE)
    state = State.of(variables, None)._replace(optimizer=optimizer.init(variables["params"]))
    settings = Settings.from_dict(overrides or {})
    step = make_step(module, tasks.for_data(SPEC), SPEC.input, optimizer, settings)
    return Devices().run(step)(state, BATCH)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"train.accumulate": 3},
        {"train.remat": True},
        {"train.precision": "bfloat16", "augment.mixup": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_cut", [False, True])
def test_sown_loss_is_added_once_and_not_stored(overrides, is_cut):
    modules = [Penalized(collection) for collection in ("losses", "diagnostics")]
    (state, loss), (plain_state, plain_loss) = (
        run_step(NewHead(module, 3) if is_cut else module, overrides) for module in modules
    )
    assert loss - plain_loss == pytest.approx(9, abs=1e-4)
    assert state.params["offset"] == pytest.approx(6 * LEARNING_RATE)
    assert plain_state.params["offset"] == 0
    assert list(state.variables) == list(plain_state.variables) == ["params"]


def test_losses_in_older_checkpoint_are_neither_added_nor_extended():
    stored_variables = {"losses": {"offset_term": (np.float32(100),)}}
    state, loss = run_step(Penalized(), stored_variables=stored_variables)
    assert loss == run_step(Penalized())[1]
    assert_trees_close(state.statistics, stored_variables)


def define_scanned_module(variable_axes):
    class Layer(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            self.sow("aux_loss", "constant", 2.0)
            return nn.Dense(3)(x), None

    class Scanned(nn.Module):
        @nn.compact
        def __call__(self, x):
            scanned = nn.scan(Layer, variable_axes=variable_axes, split_rngs={"params": True}, length=4)
            return 0 * scanned()(x.reshape(len(x), -1)[:, :3], None)[0]

    return Scanned()


def test_losses_of_scanned_layers_are_summed():
    _, loss = run_step(define_scanned_module({"params": 0, "aux_loss": 0}))
    assert loss == pytest.approx(np.log(3) + 4 * 2)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Penalized("intermediates", "aux_loss"), "'aux_loss' in the collection 'intermediates'"),
        (Penalized("metrics", "kl"), "'kl' in the collection 'metrics'"),
        (Penalized("loss_terms"), "'offset_term' in the collection 'loss_terms'"),
        (Penalized(shape=(5,)), "'offset_term' .* is not a scalar"),
        (define_scanned_module({"params": 0}), "discards the collection 'aux_loss'"),
    ],
)
def test_unclear_loss_is_rejected_by_name(module, message):
    with pytest.raises(UserError, match=message):
        registry.create({"name": "", "module": module}, SPEC.input.shape, 3)


def test_loss_that_transfer_would_cut_off_is_rejected():
    with pytest.raises(UserError, match="'offset_term' after the tap"):
        run_step(NewHead(Penalized(sow_after_tap=True), 3))


def test_sown_loss_is_minimized_in_training_and_fine_tuning(tmp_path):
    config = {"train": {"epochs": 1, "batch_size": 16, "learning_rate": 0.05, "report": False}}
    source = cnn_jax.train(config, tmp_path / "source", data=digits(), module=Penalized)
    overrides = {"transfer.source": str(tmp_path / "source"), "train.epochs": 1, "train.report": False}
    cnn_jax.train("finetune", tmp_path / "tuned", data=digits(), module=Penalized, overrides=overrides)
    tuned = cnn_jax.load(tmp_path / "tuned", module=Penalized, checkpoint="latest")
    assert list(source.model.variables) == list(tuned.variables) == ["params"]
    assert 0 < source.model.variables["params"]["offset"] < tuned.variables["params"]["offset"]
