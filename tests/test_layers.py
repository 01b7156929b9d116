import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cnn_jax import layers


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    x = np.random.default_rng(0).normal(1000, 0.1, (64, 8, 8, 2)).astype(np.float32)
    norm = layers.BatchNorm()
    y, updated = norm.apply(norm.init(jax.random.key(0), x, False), x, True, mutable="batch_stats")
    np.testing.assert_allclose(updated["batch_stats"]["var"], 0.01, rtol=0.1)
    assert np.std(y) == pytest.approx(1, abs=0.01)


def test_batch_norm_evaluates_correctly_after_one_batch():
    x = np.random.default_rng(0).normal(50, 7, (256, 3)).astype(np.float32)
    norm = layers.BatchNorm()
    variables = norm.init(jax.random.key(0), x, False)
    y, updated = norm.apply(variables, x, True, mutable="batch_stats")
    np.testing.assert_allclose(norm.apply(variables | updated, x, False), y, atol=0.01)


def test_dropout_keeps_the_mean_and_acts_in_training_only():
    x, dropout = jnp.ones((50, 400)), layers.Dropout(0.25)
    y = np.asarray(dropout.apply({}, x, True, rngs={"dropout": jax.random.key(0)}))
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert len(np.unique(y, axis=0)) == len(y)
    np.testing.assert_array_equal(dropout.apply({}, x, False), x)
