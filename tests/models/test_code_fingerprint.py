import jax
import numpy as np
import pytest
from flax import linen as nn
from helpers import FOUR_CPUS, ROOT, python

from cnn_jax.models import code_fingerprint, network, registry

INPUT_SHAPE = (32, 32, 3)


def compute_fingerprint(module):
    shapes = network.variable_shapes(module, "module", INPUT_SHAPE, 0)
    return code_fingerprint.compute_code_fingerprint(module, INPUT_SHAPE, shapes)


def compute_built_in_fingerprints():
    sections = [{"name": "resnet20", "depths": (1, 1)}, {"name": "airbench"}, {"name": "unet", "stages": 2}]
    return [compute_fingerprint(registry.create(section, INPUT_SHAPE, 3)[0]) for section in sections]


def create_module(activation=nn.relu, rate=0.5, initializer=nn.initializers.ones, gains=(1.0, 2.0, 3.0)):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = activation(nn.Dense(4, kernel_init=initializer)(x * np.array(gains)))
            return nn.Dropout(rate, deterministic=not train)(x).mean((1, 2))

    return Net()


@pytest.mark.parametrize(
    ("edit", "changed_keys"),
    [
        ({}, []),
        ({"activation": nn.tanh}, ["inference", "training"]),
        ({"gains": (1.0, 2.0, 3.1)}, ["inference", "training"]),
        ({"rate": 0.4}, ["training"]),
        ({"initializer": nn.initializers.zeros}, ["inference"]),
    ],
)
def test_an_edit_changes_the_hash_of_the_passes_that_it_affects(edit, changed_keys):
    original = compute_fingerprint(create_module())
    edited = compute_fingerprint(create_module(**edit))
    assert [key for key in original if original[key] != edited[key]] == changed_keys


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the other process runs on CPUs")
def test_the_fingerprint_is_the_same_in_another_process_with_more_devices():
    code = "import sys; sys.path.append('tests/models'); import test_code_fingerprint as t; "
    code += "print(t.compute_built_in_fingerprints())"
    output = python("-c", code, cwd=ROOT, **FOUR_CPUS)
    assert output.strip() == str(compute_built_in_fingerprints())
