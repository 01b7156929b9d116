import numpy as np
import pytest

from cnn_jax.settings import TrainSettings
from cnn_jax.training import optimizers


@pytest.mark.parametrize(
    ("name", "decay"),
    [("constant", [1, 1, 1]), ("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25])],
)
def test_schedules_worked_by_hand(name, decay):
    schedule = optimizers.schedule(TrainSettings(schedule=name, learning_rate=1.0, warmup=0.5), 6)
    assert [float(schedule(step)) for step in range(6)] == pytest.approx([0.25, 0.5, 0.75, *decay])


def test_muon_orthogonalises_hidden_kernels_and_leaves_the_head_to_adamw():
    rng = np.random.default_rng(0)
    gradients = {
        "conv": {"kernel": (rng.normal(size=(3, 3, 4, 8)) * np.logspace(0, -1.3, 8)).astype(np.float32)},
        "head": {"kernel": rng.normal(size=(8, 3)).astype(np.float32)},
    }
    muon = optimizers.create(TrainSettings(optimizer="muon"), lambda step: 1.0)
    updates, _ = muon.update(gradients, muon.init(gradients), gradients)

    matrix = np.reshape(updates["conv"]["kernel"], (36, 8)) / (0.2 * 6)
    left, _, right = np.linalg.svd(gradients["conv"]["kernel"].reshape(36, 8), full_matrices=False)
    assert np.linalg.norm(matrix + left @ right, 2) < 0.35  # Newton-Schulz leaves singular values near 1
    np.testing.assert_allclose(updates["head"]["kernel"], -np.sign(gradients["head"]["kernel"]), atol=1e-4)
