import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import cnn_jax
from cnn_jax import UserError, layers
from cnn_jax.models import MODELS, network, registry


def summary(name, shape, classes=10, **options):
    return cnn_jax.summary({"model": {"name": name, **options}}, input_shape=shape, num_classes=classes)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.thorough(every=3)
def test_every_model_keeps_the_contract(name):
    shape = (41, 2) if getattr(MODELS[name][0], "spatial_axes", 2) == 1 else (67, 75, 2)
    module, architecture = registry.create({"name": name}, shape, 7)
    assert registry.rebuild(architecture) == module
    variables = network.variable_shapes(module, name, shape, 7, masks := registry.segments(architecture))
    assert variables["params"]["head"]["kernel"].shape[-1] == 7
    assert variables.keys() <= {"params", "batch_stats", "constants"}

    def training(variables):
        rngs = {"dropout": jax.random.key(0)}
        return network.apply(
            module, variables, jnp.zeros((3, *shape), jnp.bfloat16), True, rngs=rngs, mutable=True
        )

    half = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jnp.bfloat16), variables["params"])
    logits, collected = jax.eval_shape(training, variables | {"params": half})
    assert (logits.shape, logits.dtype) == ((3, *shape[: 2 * masks], 7), jnp.bfloat16)
    assert {"stage1", "features"} <= layers.by_name(collected[layers.ACTIVATIONS]).keys()


@pytest.mark.parametrize(
    ("name", "shape", "classes", "options", "parameters"),
    [
        ("mlp", (28, 28, 1), 10, {}, 203_530),
        ("simple_cnn", (28, 28, 1), 10, {}, 421_642),
        ("small_cnn", (28, 28, 1), 10, {}, 810_394),
        ("global_max_cnn", (28, 28, 1), 10, {}, 24_170),
        ("conv1d", (40, 1), 10, {}, 2_050),
        ("mlp", (40, 1), 10, {"widths": (285, 135, 60)}, 59_065),
        ("lenet5", (28, 28, 1), 10, {}, 61_706),
        # torchvision's published counts
        ("alexnet", (224, 224, 3), 1000, {}, 61_100_840),
        ("vgg11", (224, 224, 3), 1000, {"dense_head": True}, 132_868_840),
        ("vgg16", (224, 224, 3), 1000, {"dense_head": True, "batch_norm": False}, 138_357_544),
        ("vgg19", (224, 224, 3), 1000, {"dense_head": True, "batch_norm": False}, 143_667_240),
        ("resnet18", (224, 224, 3), 1000, {}, 11_689_512),
        ("resnet34", (224, 224, 3), 1000, {}, 21_797_672),
        ("resnet50", (224, 224, 3), 1000, {}, 25_557_032),
        # He et al.'s 0.27M, and the same with two projections
        ("resnet20", (32, 32, 3), 10, {"skips": False}, 269_722),
        ("resnet20", (32, 32, 3), 10, {}, 269_722 + (16 * 32 + 64) + (32 * 64 + 128)),
    ],
)
def test_parameter_counts(name, shape, classes, options, parameters):
    result = summary(name, shape, classes, **options)
    assert result.parameters == sum(layer.parameters for layer in result.layers) == parameters


def test_summary_worked_by_hand():
    rows = [
        (r.name or r.kind, r.shape, r.parameters, r.flops, r.receptive_field)
        for r in summary("simple_cnn", (28, 28, 1)).layers
    ]
    assert rows == [
        ("conv1", (28, 28, 32), 320, 2 * 28 * 28 * 32 * 9, (3, 3)),
        ("stage1", (28, 28, 32), 0, 0, (3, 3)),
        ("max pool", (14, 14, 32), 0, 0, (4, 4)),
        ("conv2", (14, 14, 64), 18_496, 2 * 14 * 14 * 64 * 288, (8, 8)),
        ("stage2", (14, 14, 64), 0, 0, (8, 8)),
        ("max pool", (7, 7, 64), 0, 0, (10, 10)),
        ("dense", (128,), 401_536, 2 * 3136 * 128, None),
        ("features", (128,), 0, 0, None),
        ("head", (10,), 1290, 2 * 128 * 10, None),
    ]


@pytest.mark.parametrize(
    ("name", "tap", "field", "giga_multiply_adds"),
    [
        ("alexnet", "stage5", 163, 0.714),
        ("resnet18", "stage4", 435, 1.814),
        ("resnet50", "stage4", 427, 4.089),
    ],
)
def test_summary_matches_published_figures(name, tap, field, giga_multiply_adds):
    result = summary(name, (224, 224, 3), 1000)
    assert result.flops / 2e9 == pytest.approx(giga_multiply_adds, abs=1e-3)
    assert next(row for row in result.layers if row.name == tap).receptive_field == (field, field)


class Dilated(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.avg_pool(nn.Conv(2, (3, 5), strides=(2, 1))(x), (2, 2), (2, 2))
        x = layers.tap(self, "late", x + nn.Conv(2, (3, 3), kernel_dilation=(2, 1))(x))
        return nn.Dense(3)(x.mean((1, 2)))


def test_receptive_field_of_any_module_is_what_the_gradient_reaches():
    x = jnp.ones((1, 64, 64, 1))
    variables = network.initialize(Dilated(), x, jax.random.key(0))

    def unit(x):
        return layers.by_name(Dilated().apply(variables, x, mutable=True)[1][layers.ACTIVATIONS])["late"][
            0, 8, 16, 0
        ]

    reached = np.argwhere(jax.grad(unit)(x)[0, ..., 0])
    rows = cnn_jax.summary({}, module=Dilated, input_shape=(64, 64, 1), num_classes=3).layers
    assert next(row for row in rows if row.name == "late").receptive_field == tuple(
        np.ptp(reached, axis=0) + 1
    )


def test_a_tap_gives_the_gradient_at_its_activation():
    module, x = cnn_jax.models.MLP(num_classes=3, widths=(5,)), jnp.ones((1, 4))
    variables = module.init(jax.random.key(0), x)

    def logit(perturbations):
        return module.apply(variables | {layers.PERTURBATIONS: perturbations}, x)[0, 2]

    gradients = layers.by_name(jax.grad(logit)(variables[layers.PERTURBATIONS]))
    np.testing.assert_allclose(
        gradients["features"][0], variables["params"]["head"]["kernel"][:, 2], rtol=1e-6
    )


def test_the_resnet_stem_follows_the_image_size():
    shapes = [summary("resnet18", (side, side, 3)).layers[0].shape for side in (32, 224)]
    assert shapes == [(32, 32, 64), (112, 112, 64)]


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("resnet_18", (32, 32, 3), {}, "Did you mean 'resnet18'"),
        ("vgg", (32, 32, 3), {"width": 3}, "Did you mean 'model.widths'"),
        ("vgg", (32, 32, 3), {"widths": (8, 0)}, "positive whole numbers"),
        ("vgg", (32, 32, 3), {"depths": (1, 2)}, "one for each of the widths"),
        ("resnet20", (32, 32, 3), {"skips": "no"}, "a value like True"),
        ("small_cnn", (32, 32, 3), {"dropout": 1}, "under 1"),
        ("alexnet", (32, 32, 3), {}, "too small for alexnet"),
        ("lenet5", (8, 8, 1), {}, "too small for lenet5"),
        ("global_max_cnn", (2, 2, 1), {}, "too small"),
        ("vgg", (40, 1), {}, "conv1d or mlp"),
        ("conv1d", (28, 28, 1), {}, "takes 1-D signals"),
    ],
)
def test_a_model_that_cannot_be_built_is_explained(name, shape, options, message):
    with pytest.raises(UserError, match=message):
        summary(name, shape, **options)
