"""Gradients, blocks, paths and landscapes."""

import copy
import math

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import built_in, by_hand, noise

from cnn_jax import UserError, interpret, layers
from cnn_jax.interpret import landscape


class Block(nn.Module):
    gain: float
    skip: bool

    @nn.compact
    def __call__(self, x):
        return layers.tap(self, "branch", self.gain * x) + (layers.tap(self, "skip", x) if self.skip else 0)


class Chain(nn.Module):
    gains: tuple[float, ...]
    skips: bool = True

    @nn.compact
    def __call__(self, x):
        for i, gain in enumerate(self.gains):
            x = Block(gain, self.skips, name=f"block{i}")(x)
        return nn.Dense(1, use_bias=False, name="head")(layers.flatten(x))


def chain(gains, skips=True):
    """A regression whose answer is the sum of its two inputs, times what the blocks make of it."""
    spec = {"task": "regression", "target_mean": (0,), "target_std": (1,)}
    return by_hand(Chain(gains, skips), (2, 1), {"head": {"kernel": np.ones((2, 1))}}, 1, **spec)


# Inputs whose sum is 1, and whose true number is 0.
DATA = np.full((5, 2, 1), 0.5), np.zeros(5)


def test_blocks_worked_by_hand():
    model = chain((0.5, 2.0))
    assert interpret.residual_sizes(model, DATA) == pytest.approx({"block0": 0.5, "block1": 2})
    found = interpret.block_deletion(model, DATA)
    assert found.settings == ["none", "block0", "block1"] and found.loss == pytest.approx(
        [4.5**2, 3**2, 1.5**2]
    )
    plain = chain((0.5, 6.0), False)
    assert interpret.block_deletion(plain, DATA).loss == pytest.approx([9, 36, 0.25])
    with pytest.raises(UserError, match=r"path gradients need .* this Chain has none"):
        interpret.path_gradients(plain, DATA)


def test_paths_worked_by_hand():
    found = interpret.path_gradients(chain((0.5,) * 4), DATA)
    through_skips = 2 * 1.5**4 * math.sqrt(2)
    assert found.each == pytest.approx(through_skips * 0.5**found.lengths)
    assert found.total.sum() == pytest.approx(through_skips * 1.5**4)  # the whole gradient


@pytest.mark.parametrize(
    ("name", "options", "blocks"),
    [
        ("resnet20", {"depths": (1, 2), "width": 4}, ["block1_1", "block2_1", "block2_2"]),
        ("resnet20", {"depths": (1, 2), "width": 4, "skips": False}, ["block1_1", "block2_2"]),
        ("vit", {"depth": 1, "width": 8, "heads": 1}, ["block1/mix", "block1/mlp"]),
    ],
)
def test_the_blocks_of_built_in_models(name, options, blocks):
    model = built_in(name, (8, 8, 1), **options)
    found = interpret.block_deletion(model, noise(8, 8, 8, 1))
    assert found.settings[1:] == blocks and found.score[0] == 1 and len(set(found.loss)) == len(found.loss)
    assert found.left_out == (() if options.get("skips", True) else ("block2_1",))


def test_gradient_norms_are_those_of_the_whole_splits_loss(trained):
    model, examples = trained.model, trained.model.examples()
    pixels, targets, _ = examples.read(np.arange(len(examples)), model.spec, with_targets=True)
    x = (pixels / 255 - model.spec.input.mean) / model.spec.input.std

    def loss(params):
        logits = model.module.apply(model.variables | {"params": params}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

    gradients = jax.jit(jax.grad(loss))(model.variables["params"])
    expected = {
        name: np.linalg.norm(gradients[name]["kernel"].ravel()) for name in ("conv1_1", "conv2_1", "head")
    }
    assert (found := interpret.gradient_norms(model)) == pytest.approx(expected, 1e-3) and list(
        found
    ) == list(expected)
    assert interpret.gradient_norms(model, train=True) != pytest.approx(expected, 1e-2)


def test_a_landscape_is_the_loss_of_moved_weights(trained):
    model, rng = copy.copy(trained.model), np.random.default_rng(3)
    found, params = interpret.loss_landscape(model, points=3, span=0.5, seed=3), model.variables["params"]
    assert found.loss[1, 1] == pytest.approx(trained.results["test"]["loss"], 1e-5)

    first, second = (landscape.direction(params, rng) for _ in range(2))
    lengths = [
        np.linalg.norm(np.reshape(tree["conv2_1"]["kernel"], (-1, 16)), axis=0) for tree in (first, params)
    ]
    np.testing.assert_allclose(*lengths, 1e-5)
    assert not first["conv2_1"]["bias"].any() and not first["norm2_1"]["scale"].any()
    moved = jax.tree.map(lambda w, u, v: w - u / 2 + v / 2, params, first, second)
    model.variables = model.variables | {"params": moved}
    assert found.loss[0, 2] == pytest.approx(model.evaluate()["loss"], 1e-4)
