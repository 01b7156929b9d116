"""Attributions, against networks worked by hand and against their definitions."""

import dataclasses
import tracemalloc
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import built_in, by_hand, digits, noise

import cnn_jax
from cnn_jax import UserError, interpret, layers, plots
from cnn_jax.interpret.net import Net


class TwoLayers(nn.Module):
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, x):
        x = self.activation(nn.Dense(3, use_bias=False, name="hidden")(layers.flatten(x)))
        return nn.Dense(2, use_bias=False, name="head")(x)


# At the input (2, 1), the hidden units get 3, 1 and -1, and the outputs are 6 - 3 = 3 and 1.
WEIGHTS = {
    "hidden": {"kernel": np.array([[1, 1, -1], [1, -1, 1]])},
    "head": {"kernel": np.array([[2, 0], [-3, 1], [5, 0]])},
}
POINT = np.array([[[2.0], [1.0]]])


def test_a_network_worked_by_hand():
    found = interpret.attribute(by_hand(TwoLayers(), (2, 1), WEIGHTS), POINT, interpret.METHODS[:4], patch=1)
    assert (found.targets, found.scores.tolist()) == (["a"], [3])
    assert {method: values.ravel().tolist() for method, values in found.maps.items()} == {
        "saliency": [1, 5],  # the size of 2 (1, 1) - 3 (1, -1)
        "guided_backprop": [2, 2],  # the first unit alone is on and has a positive gradient
        "integrated_gradients": pytest.approx([-2, 5]),  # no unit switches on the way from 0
        "occlusion": [3 - 7, 3 + 2],  # (0, 1) gives 2 + 5, and (2, 0) gives 4 - 6
    }


@pytest.mark.parametrize(
    "relu",
    [
        lambda x: jnp.maximum(0, x),
        lambda x: jnp.where(x > 0, x, 0),
        lambda x: x * (x > 0),
        lambda x: jnp.clip(x, 0, 6),
        nn.relu6,
        jax.checkpoint(nn.relu),
        jax.jit(lambda x: nn.leaky_relu(x, 0)),
    ],
)
def test_guided_backprop_finds_a_relu_however_it_is_written(relu):
    assert interpret.guided_backprop(by_hand(TwoLayers(relu), (2, 1), WEIGHTS), POINT).ravel().tolist() == [
        2,
        2,
    ]


@pytest.mark.parametrize("smooth", [layers.gelu, nn.gelu, nn.silu, nn.elu, nn.softplus, nn.leaky_relu])
def test_guided_backprop_keeps_the_positive_gradient_at_relus_kin(smooth):
    slopes = jax.vmap(jax.grad(smooth))(jnp.array([3.0, 1, -1])) * np.array([2, -3, 5])
    found = interpret.guided_backprop(by_hand(TwoLayers(smooth), (2, 1), WEIGHTS), POINT, "a")
    np.testing.assert_allclose(found.ravel(), WEIGHTS["hidden"]["kernel"] @ np.maximum(slopes, 0), 1e-5)


def test_guided_backprop_leaves_normalisation_and_a_skip_alone():
    class Normed(nn.Module):
        relu: Callable

        @nn.compact
        def __call__(self, x):
            x = nn.BatchNorm(True)(nn.GroupNorm(2)(nn.Conv(4, (3, 3))(x)))
            x += nn.Conv(4, (1, 1))(self.relu(x))
            return nn.Dense(2)(layers.flatten(nn.tanh(nn.LayerNorm()(x))))

    @jax.custom_vjp
    def guided_relu(x):
        return nn.relu(x)

    guided_relu.defvjp(lambda x: (nn.relu(x), x), lambda x, slope: (slope * (x > 0) * (slope > 0),))
    model, x = by_hand(Normed(nn.relu), (5, 5, 2)), noise(1, 5, 5, 2)
    expected = jax.jit(jax.grad(lambda x: Normed(guided_relu).apply(model.variables, x)[0, 1]))(x)
    np.testing.assert_allclose(interpret.guided_backprop(model, x, 1), expected, atol=1e-5)


def test_a_method_that_does_not_suit_a_network_is_refused_by_name():
    model = by_hand(TwoLayers(nn.tanh), (2, 1), WEIGHTS)
    with pytest.raises(UserError, match="this TwoLayers has only tanh"):
        interpret.guided_backprop(model, POINT)
    with pytest.raises(UserError, match="Grad-CAM needs a feature map, and this TwoLayers has none"):
        interpret.grad_cam(model, POINT)


class Pooled(nn.Module):
    """With no taps."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, use_bias=False, name="head")(
            nn.Conv(2, (1, 1), use_bias=False, name="conv")(x).mean((1, 2))
        )


def test_grad_cam_and_regression_worked_by_hand():
    # The maps are x and 2x, and the outputs are the means of 3x - 2x and of -4x.
    weights = {
        "conv": {"kernel": np.reshape([1, 2], (1, 1, 1, 2))},
        "head": {"kernel": np.array([[3, 0], [-1, -2]])},
    }
    x = np.array([[4.0, -8], [0, 12]])
    model = by_hand(Pooled(), (2, 2, 1), weights)
    np.testing.assert_allclose(
        interpret.grad_cam(model, np.array([x, x])[..., None], ["a", "b"]),
        [[[1, 0], [0, 3]], [[0, 8], [0, 0]]],
    )

    model = by_hand(Pooled(), (2, 2, 1), weights, task="regression", target_mean=(0, 100), target_std=(1, 10))
    found = interpret.attribute(model, x[None, ..., None], target="B", patch=1)
    assert found.scores == model.predict(x[None, ..., None]).values[:, 1] == 100 - 80
    for method in ("grad_cam", "occlusion", "integrated_gradients"):
        np.testing.assert_allclose(found.maps[method].squeeze(), -10 * x, 1e-5, 1e-5)


FAMILIES = {
    "mlp": ((9, 11, 2), {"widths": (7,)}),
    "simple_cnn": ((19, 22, 1), {"widths": (4, 6), "hidden": 8}),
    "global_max_cnn": ((19, 22, 1), {"widths": (4, 6)}),
    "lenet5": ((28, 30, 1), {}),
    "conv1d": ((61, 2), {}),
    "signal_cnn": ((45, 1), {"width": 4, "stages": 2}),
    "airbench": ((18, 21, 3), {"widths": (8,)}),
    "resnet18": ((71, 66, 3), {"depths": (1, 1), "width": 4}),
    "resnet50": ((35, 38, 3), {"depths": (1, 1), "width": 2, "pooled_skips": True}),
    "convnext_atto": ((66, 75, 3), {"depths": (1, 1), "width": 4}),
    "vit": ((18, 16, 3), {"width": 8, "depth": 1, "heads": 2}),
    "unet": ((32, 36, 1), {"width": 2, "stages": 2}),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.thorough(every=5)
def test_every_family(name):
    shape, options = FAMILIES[name]
    model, x = built_in(name, shape, **options), noise(1, *shape)
    methods = [method for method in interpret.METHODS if (method, name) != ("grad_cam", "mlp")]
    found = interpret.attribute(model, x, methods, patch=5, stride=4, steps=256, baseline=0.5)
    assert {values.shape[1 : len(shape)] for values in found.maps.values()} == {shape[:-1]}
    assert all(np.isfinite(values).all() for values in found.maps.values())
    assert not np.allclose(np.abs(found.maps["guided_backprop"]), found.maps["saliency"])

    starts = np.stack(np.meshgrid(*(range(0, side - 1, 4) for side in shape[:-1])), -1).reshape(
        -1, len(shape) - 1
    )
    covers = np.zeros((len(starts), *shape[:-1]), bool)
    for cover, start in zip(covers, starts, strict=True):
        cover[tuple(map(slice, start, start + 5))] = True
    changed = np.concatenate([x, np.full_like(x, 0.5), np.where(covers[..., None], 0.5, x)])
    logits, index = (
        jax.jit(model.module.apply)(model.variables, changed),
        model.classes.index(found.targets[0]),
    )
    scores = np.asarray(logits)[..., index]
    if scores.ndim > 1:
        scores = scores[:, logits[0].argmax(-1) == index].mean(1)
    whole, blank, *covered = scores
    assert found.scores[0] == pytest.approx(whole, rel=1e-4)
    expected = np.tensordot(whole - np.array(covered), covers, 1) / covers.sum(0)
    np.testing.assert_allclose(found.maps["occlusion"][0], expected, atol=1e-5 * np.abs(logits).max())
    shares = found.maps["integrated_gradients"]
    assert shares.sum() == pytest.approx(
        whole - blank, abs=2e-3 * float(np.abs(shares).sum())
    )  # completeness


def test_occlusion_does_less_work_than_the_network():
    model = built_in("vgg", (64, 64, 3), widths=(16, 16))
    net, x, aim = Net.of(model), noise(1, 64, 64, 3), interpret.targets.Aim(np.zeros(1, int), np.ones(1))

    def pixels(function, *arguments):
        nodes = interpret.incremental.graph.trace(function, *arguments).nodes
        return sum(np.prod(node.shape) for node in nodes if node.name == "cnn_jax_conv")

    part = pixels(lambda x: interpret.covering._scores(net, x, 0 * x, aim, np.ones((32, 2), int), (4, 4)), x)
    assert 0 < part < pixels(net.outputs, x.repeat(32, 0)) / 8


def test_the_mean_of_test_time_views_is_what_is_explained():
    model, x = built_in("simple_cnn", (8, 8, 1), widths=(4,), hidden=8), noise(1, 8, 8, 1)
    model.spec = dataclasses.replace(model.spec, input=dataclasses.replace(model.spec.input, test_flip=True))
    found = interpret.attribute(model, [x, x[:, :, ::-1]], patch=2)
    for method in interpret.METHODS[:4]:
        np.testing.assert_allclose(found.maps[method][0], found.maps[method][1][:, ::-1], atol=1e-5)


def test_maps_change_with_the_weights_and_the_class_but_not_with_the_batch(trained):
    images = digits()["x_test"][:5]
    found = interpret.attribute(trained.model, images, steps=16)
    assert found.targets == trained.model.predict(images).labels
    others = [trained.model.classes.index(name) - 1 for name in found.targets]
    changed = [
        interpret.attribute(interpret.randomized(trained.model), images, target=found.targets, steps=16),
        interpret.attribute(trained.model, images, target=np.mod(others, 3), steps=16),
    ]
    again = interpret.attribute(trained.model, images, steps=16, batch_size=3)
    for method, values in found.maps.items():
        np.testing.assert_allclose(again.maps[method], values, atol=1e-3 * np.abs(values).max())
        for other in changed:
            assert np.corrcoef(other.maps[method].ravel(), values.ravel())[0, 1] < 0.85, method


def test_a_flat_background_gets_the_gradient_that_xla_gives_it(monkeypatch):
    model, x = built_in("simple_cnn", (28, 28, 1)), digits()["x_test"][:4, ..., None] / np.float32(255)
    found = interpret.saliency(model, x, 0)
    monkeypatch.setenv("CNN_JAX_STOCK_LAYERS", "1")
    expected = jax.jit(jax.grad(lambda x: model.module.apply(model.variables, x)[:, 0].sum()))(x)
    np.testing.assert_allclose(found, np.abs(expected), atol=1e-4 * found.max())


@pytest.mark.thorough
def test_memory_does_not_grow_with_the_images_or_the_patches(trained, digit_folders):
    def peak(count, stride):
        files = [next(digit_folders.rglob("*.png"))] * count
        tracemalloc.start()
        for _ in interpret.attribute_batches(trained.model, files, ["saliency", "grad_cam"]):
            pass
        interpret.occlusion(trained.model, files[0], patch=2, stride=stride, batch_size=32)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(400, 2)
    assert peak(2000, 1)[0] - peak(400, 2)[0] < 1600 * 28 * 28  # less than the further images' pixels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "too"}, "Did you mean 'two'"),
        ({"target": 3}, "from 0 to 2"),
        ({"target": [0, 1]}, "2 targets for 1 images"),
        ({"layer": "stage9"}, "Unknown layer"),
        ({"layer": "features"}, "features is not one"),
        ({"patch": 29}, "the input's 28x28"),
        ({"patch": 4, "stride": 5}, "stride <= patch"),
        ({"patch": (1, 2, 3)}, "each of 2 axes"),
        ({"steps": 0}, "from 1 to"),
        ({"baseline": "blak"}, "'black'"),
        ({"baseline": np.zeros(5)}, "does not fit"),
        ({"baseline": np.nan}, "holds NaN"),
        ({"centre": (1, 1)}, "only for a segmentation"),
        ({"methods": "gradcam"}, "'grad_cam'"),
    ],
)
def test_mistakes(trained, options, message):
    with pytest.raises(UserError, match=message):
        interpret.attribute(trained.model, np.zeros((28, 28), np.uint8), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: cnn_jax.explain("runs/a", POINT), r"cnn_jax.load\('runs/a'\)"),
        (lambda run: cnn_jax.inspect("runs/a"), "cnn_jax.load"),
        (lambda run: interpret.saliency(run.workdir, POINT), "cnn_jax.load"),
        (lambda run: interpret.cka("runs/a"), "cnn_jax.load"),
        (interpret.randomized, "a run's .model"),
        (lambda run: interpret.robustness(run.model, amounts={"shift": 3}), "a list of amounts"),
        (lambda run: plots.attributions(POINT), "interpret.attribute"),
    ],
)
def test_the_wrong_kind_of_argument(trained, call, message):
    with pytest.raises(UserError, match=message):
        call(trained)


def test_a_name_that_two_classes_share_suggests_both():
    with pytest.raises(UserError, match=r"'crane \(n02\)', 'crane \(n03\)'"):
        interpret.targets.indices("Crane", ("crane (n02)", "crate", "crane (n03)"), 1)
