"""Layers, networks, losses and optimisers give PyTorch's numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close

from cnn_jax import layers, models
from cnn_jax.models import network
from cnn_jax.settings import TrainSettings
from cnn_jax.tasks import Classification
from cnn_jax.training import optimizers

torch = pytest.importorskip("torch")
F = torch.nn.functional


def tensor(x):
    return torch.tensor(np.array(x))


def nchw(x):
    return tensor(x).permute(0, 3, 1, 2)


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_batch_norm_in_training_and_after():
    ours, theirs = layers.BatchNorm(), torch.nn.BatchNorm2d(3)
    variables = ours.init(jax.random.key(0), random(2, 4, 4, 3), False)
    for step in range(1, 15):
        x = random(2, 4, 4, 3, seed=step) * 3 + 5
        theirs.momentum = max(0.1, 1 / step)
        y, updated = ours.apply(variables, x, True, mutable="batch_stats")
        variables |= updated
        assert_trees_close(nchw(y).numpy(), theirs(nchw(x)).detach().numpy())
    assert_trees_close(nchw(ours.apply(variables, x, False)).numpy(), theirs.eval()(nchw(x)).detach().numpy())


@pytest.mark.parametrize("sides", [(1, 1), (5, 13), (6, 6), (20, 7)])
def test_adaptive_average_pool(sides):
    x = random(2, *sides, 3)
    assert_trees_close(
        nchw(layers.adaptive_avg_pool(x, 6)).numpy(), F.adaptive_avg_pool2d(nchw(x), 6).numpy()
    )


@pytest.mark.parametrize(("side", "bottleneck"), [(64, False), (65, True)])
@pytest.mark.thorough(every=2)
def test_resnet_logits_and_gradient(side, bottleneck):
    module = models.ResNet(num_classes=5, depths=(1, 2), width=8, bottleneck=bottleneck)
    x = random(4, side, side, 3)
    variables = jax.jit(lambda: network.initialize(module, x, jax.random.key(0)))()
    params = jax.tree.map(lambda p: tensor(p).requires_grad_(), variables["params"])

    def conv_norm(x, p, stride=1):
        kernel = p["conv"]["kernel"].permute(3, 2, 0, 1)
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, None, None, p["norm"]["scale"], p["norm"]["bias"], training=True)

    h = F.max_pool2d(conv_norm(nchw(x), params["stem"], 2).relu(), 3, 2, 1)
    for name, stride in (("block1_1", 1), ("block2_1", 2), ("block2_2", 1)):
        p = params[name]
        if bottleneck:
            y = conv_norm(
                conv_norm(conv_norm(h, p["layer1"]).relu(), p["layer2"], stride).relu(), p["layer3"]
            )
        else:
            y = conv_norm(conv_norm(h, p["layer1"], stride).relu(), p["layer2"])
        h = (y + (conv_norm(h, p["projection"], stride) if "projection" in p else h)).relu()
    logits = h.mean((2, 3)) @ params["head"]["kernel"] + params["head"]["bias"]
    logits.square().sum().backward()

    def loss(params):
        y, _ = module.apply(variables | {"params": params}, x, True, mutable="batch_stats")
        return jnp.square(y).sum(), y

    gradients, ours = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    assert_trees_close(ours, logits.detach().numpy(), 1e-4)
    assert_trees_close(gradients, jax.tree.map(lambda p: p.grad.numpy(), params), 2e-3)


def test_smoothed_cross_entropy():
    logits, labels = random(9, 4) * 5, np.arange(9) % 4
    expected = F.cross_entropy(tensor(logits), tensor(labels), label_smoothing=0.2)
    assert_trees_close(Classification(tuple("abcd")).loss(logits, labels, 0.2), expected.numpy())


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_optimizer_with_decay_and_clipping(name):
    settings = TrainSettings(optimizer=name, weight_decay=0.3, clip_norm=2.0)
    ours = optimizers.create(settings, lambda step: 0.1)
    params = {"kernel": random(3, 4), "bias": random(4)}
    state, copies = ours.init(params), jax.tree.map(lambda p: tensor(p).requires_grad_(), params)
    groups = [
        {"params": [copies["kernel"]], "weight_decay": 0.3},
        {"params": [copies["bias"]], "weight_decay": 0},
    ]
    theirs = (
        torch.optim.AdamW(groups, 0.1)
        if name == "adamw"
        else torch.optim.SGD(groups, 0.1, 0.9, nesterov=True)
    )
    for step in range(5):
        gradients = {key: random(*p.shape, seed=step + 1) for key, p in params.items()}
        updates, state = ours.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        for key, p in copies.items():
            p.grad = tensor(gradients[key])
        torch.nn.utils.clip_grad_norm_(copies.values(), 2.0)
        theirs.step()
    assert_trees_close(params, jax.tree.map(lambda p: p.detach().numpy(), copies))
