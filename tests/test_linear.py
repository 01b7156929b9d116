import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from cnn_jax.transfer import linear


def examples(count, width, classes, seed=0, signal=0.3):
    rng = np.random.default_rng(seed)
    targets = rng.integers(0, classes, count)
    x = rng.standard_normal((count, width)) + signal * rng.standard_normal((classes, width))[targets]
    mixed = x + 0.5 * x[:, :1]
    return linear.Examples((mixed * rng.uniform(1, 3, width) + 10).astype(np.float32), targets)


def softmax(logits):
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("count", "width", "classes", "penalty"), [(300, 20, 4, 0.01), (60, 100, 3, 0.1), (90, 2100, 5, 1)]
)
def test_the_head_is_scikit_learns(count, width, classes, penalty):
    train = examples(count, width, classes)
    x = StandardScaler().fit_transform(train.features.astype(float))
    truth = LogisticRegression(C=1 / (penalty * count), tol=1e-9, max_iter=5000).fit(x, train.targets)
    head = linear.fit(train, None, classes, penalty)
    np.testing.assert_allclose(softmax(head(train.features)), truth.predict_proba(x), atol=5e-3)


@pytest.mark.parametrize("signal", [0.02, 0.1, 0.3])
def test_the_chosen_penalty_is_as_good_on_validation_as_any(signal):
    x, y = examples(500, 60, 3, signal=signal)
    train, validation = linear.Examples(x[:300], y[:300]), linear.Examples(x[300:], y[300:])

    def loss(penalty):
        return log_loss(
            validation.targets, softmax(linear.fit(train, validation, 3, penalty)(validation.features))
        )

    assert loss(0) <= min(map(loss, (10, 1, 0.1, 0.01, 1e-3, 1e-4))) + 0.005


def test_constant_features_and_a_class_with_no_examples_stay_finite():
    x, y = examples(50, 6, 2)
    for features in (np.concatenate([x, np.ones((50, 2), np.float32)], 1), np.zeros_like(x)):
        head = linear.fit(linear.Examples(features, y), linear.Examples(features, y), 3)
        assert np.isfinite(head(features)).all()
        assert (head(features).argmax(1) < 2).all()
