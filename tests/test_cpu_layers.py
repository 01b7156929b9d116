"""The tuned CPU layers give the values and derivatives of Flax's own."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import assert_trees_close, assert_trees_equal
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import cnn_jax
from cnn_jax import layers
from cnn_jax.layers.cpu import code_cache, machine, split, winograd
from cnn_jax.models import network

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they run on a CPU")


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def value_and_gradients(function, *arrays):
    def both(*arrays):
        y, pull_back = jax.vjp(function, *arrays)
        return y, pull_back(normal(np.random.default_rng(1), *y.shape).astype(y.dtype))

    return jax.jit(both)(*arrays)


def assert_same_conv(x, kernel_size, features, tolerance=2e-5, **options):
    rng = np.random.default_rng(0)
    kernel = normal(rng, *kernel_size, x.shape[-1] // options.get("feature_group_count", 1), features)

    def apply(cls, x, kernel):
        return cls(features, kernel_size, use_bias=False, **options).apply({"params": {"kernel": kernel}}, x)

    ours, stock = (
        value_and_gradients(functools.partial(apply, cls), x, kernel) for cls in (layers.Conv, nn.Conv)
    )
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(stock), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max())


@pytest.fixture(params=[(16, 32, 2), (8, 16, 7), (4, 32, 3)], ids=["AVX-512", "AVX2", "NEON"])
def any_machine(request, monkeypatch):
    """Kernels as another CPU would get them, with even the smallest cut into many tasks."""
    for name, value in zip(("LANES", "REGISTERS", "THREADS"), request.param, strict=True):
        monkeypatch.setattr(machine, name, value)
    monkeypatch.setattr(split, "_TASK_FLOPS", 1)
    return request.param[0]


CHANNELS = (1, 2, 3, 5, 8, 13, 16, 24, 37, 64, 70, 131)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thorough(every=2)
def test_convolutions_of_random_shapes(seed, any_machine):
    rng = np.random.default_rng([seed, any_machine])
    size, strides = (tuple(rng.integers(1, top, 2).tolist()) for top in (6, 4))
    channels, features = rng.choice(CHANNELS, 2).tolist()
    channels, features, groups = [(channels, features, 1), (channels,) * 3, (6, 4, 2)][
        (seed % 4 == 1) + 2 * (seed == 7)
    ]
    padding = ["SAME", "VALID", rng.integers(0, 4, (2, 2)).tolist()][seed % 3]
    x = normal(rng, rng.integers(1, 8), *rng.integers(5, 20, 2), channels)
    assert_same_conv(x, size, features, strides=strides, padding=padding, feature_group_count=groups)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.thorough(every=2)
def test_winograd_on_random_shapes(seed, any_machine, monkeypatch):
    side = 2 + seed % 3
    monkeypatch.setattr(winograd, "_POINTS", {side: winograd._POINTS[side]})
    monkeypatch.setattr(winograd, "suits", lambda g: True)
    rng = np.random.default_rng([seed, any_machine])
    channels, features = rng.choice(CHANNELS, 2).tolist()
    x = normal(rng, rng.integers(1, 8), *rng.integers(3, 20, 2), channels)
    assert_same_conv(x, (3, 3), features, padding=rng.integers(0, 4, (2, 2)).tolist())


def test_a_wide_layer_takes_winograd_by_itself(monkeypatch):
    calls, forward = [], winograd.forward
    monkeypatch.setattr(winograd, "forward", lambda *a, **k: calls.append(1) or forward(*a, **k))
    assert_same_conv(normal(np.random.default_rng(0), 11, 15, 14, 128), (3, 3), 136)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("shape", "size", "options"), [((1, 1, 1, 40), (3, 3), {}), ((2, 1, 2, 3), (5, 4), {"strides": 3})]
)
def test_images_smaller_than_the_kernel(shape, size, options):
    assert_same_conv(normal(np.random.default_rng(0), *shape), size, 20, **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough(every=2)
def test_batch_norm_on_random_shapes(seed, any_machine):
    rng = np.random.default_rng([seed, any_machine])
    x = 3 + normal(rng, *rng.integers(3, 24, 1 + seed % 3), channels := rng.choice(CHANNELS))
    params = {"scale": normal(rng, channels), "bias": normal(rng, channels)}
    ours, stock = (
        value_and_gradients(functools.partial(normalize, library), x, params) for library in (layers, nn)
    )
    assert_trees_close(ours, stock, 5e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough(every=4)
def test_layer_norm_and_dense_on_random_shapes(seed, any_machine):
    rng = np.random.default_rng([seed, any_machine])
    channels, features = rng.choice(CHANNELS[2:], 2).tolist()
    x = normal(rng, *rng.integers(1, 9, 3), channels) + 30  # far from zero, where a careless variance fails
    norm = {"scale": normal(rng, channels), "bias": normal(rng, channels)}
    dense = {"kernel": normal(rng, channels, features), "bias": normal(rng, features)}

    def apply(norm_layer, cls, x, norm, dense):
        return cls(features).apply({"params": dense}, norm_layer.apply({"params": norm}, x))

    ours, stock = (
        functools.partial(apply, *pair)
        for pair in ((layers.LayerNorm(), layers.Dense), (nn.LayerNorm(use_fast_variance=False), nn.Dense))
    )

    def everything(function):
        slope = jax.grad(lambda x: jnp.sin(function(x, norm, dense) / 10).sum())
        second = jax.jit(jax.grad(lambda x: (slope(x) ** 2).sum()))(x)
        return jax.jit(function)(x, norm, dense), value_and_gradients(function, x, norm, dense), second

    for a, b in zip(jax.tree.leaves(everything(ours)), jax.tree.leaves(everything(stock)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3 * np.abs(b).max())


def test_machine_code_is_cached_and_a_damaged_file_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "folder", lambda kind: tmp_path)
    assert [code_cache.cached("a", lambda code=code: code) for code in (b"first", b"second")] == [
        b"first"
    ] * 2
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-1])
    assert code_cache.cached("a", lambda: b"third") == b"third"


@pytest.mark.parametrize(
    ("limit", "most", "kept"),
    [("_MOST_FILES", 4, "abcd"), ("_MOST_FILES", 3, "ab"), ("_MOST_BYTES", 7, "ab")],
)
def test_a_full_cache_loses_its_older_half(tmp_path, monkeypatch, limit, most, kept):
    monkeypatch.setattr(code_cache, "folder", lambda kind: tmp_path)
    monkeypatch.setattr(code_cache, limit, most)
    for moment, name in enumerate("dcba"):
        (tmp_path / name).write_text("xx")
        os.utime(tmp_path / name, (moment, moment))
    code_cache.trim("compiled")
    assert sorted(path.name for path in tmp_path.iterdir()) == list(kept)


def test_calls_from_many_threads_at_once_give_the_same_bits():
    x = normal(np.random.default_rng(0), 16, 16, 16, 32)
    conv = layers.Conv(80, (3, 3))
    variables = conv.init(jax.random.key(0), x)
    gradient = jax.jit(jax.grad(lambda variables: jnp.sin(conv.apply(variables, x)).sum()))
    with ThreadPoolExecutor(4) as pool:
        first, *rest = pool.map(lambda _: jax.device_get(gradient(variables)), range(100))
    for result in rest:
        assert_trees_equal(result, first)


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((2, 9, 3), (3,), {"strides": 2}),
        ((7, 7, 3), (3, 3), {}),
        ((2, 2, 7, 7, 3), (3, 3), {"padding": "CIRCULAR"}),
        ((2, 9, 9, 3), (3, 3), {"kernel_dilation": 2}),
        ((2, 9, 9, 3), (3, 3), {"padding": ((-1, 0), (2, -2))}),
    ],
)
def test_the_other_arguments_of_flax_s_conv(shape, size, options):
    assert_same_conv(normal(np.random.default_rng(0), *shape), size, 4, **options)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thorough(every=2)
def test_max_pools_of_random_shapes_with_ties(seed):
    rng = np.random.default_rng(seed)
    size, strides = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(2))
    padding = ["SAME", "VALID", [(side // 2, side // 2) for side in size]][seed % 3]
    x = normal(rng, 3, *rng.integers(3, 12, 2), CHANNELS[seed]).round()
    ours, stock = (
        value_and_gradients(lambda x, pool=pool: pool(x, size, strides, padding), x)
        for pool in (layers.max_pool, nn.max_pool)
    )
    assert_trees_close(ours, stock)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize("factor", [1, 2, 3, 4])
@pytest.mark.thorough(every=3)
def test_upsampling_is_jax_s_resize(method, factor):
    rng = np.random.default_rng(factor)
    x = normal(rng, 2, *rng.integers(1, 8, 2), CHANNELS[3 * factor - 3])
    shape = np.multiply(x.shape, (1, factor, factor, 1))
    assert_trees_close(
        value_and_gradients(lambda x: layers.upsample(x, factor, method), x),
        value_and_gradients(lambda x: jax.image.resize(x, shape, method), x),
    )


def normalize(library, x, params):
    statistics = {"mean": jnp.zeros(x.shape[-1]), "var": jnp.ones(x.shape[-1]), "batches": jnp.int32(0)}
    variables = {"params": params, "batch_stats": statistics}
    return library.BatchNorm().apply(variables, x, library is layers, mutable="batch_stats")[0]


def net(library, x, params):
    def conv(name, x, stride):
        return library.Conv(3, (3, 3), stride, use_bias=False).apply({"params": {"kernel": params[name]}}, x)

    x = normalize(library, conv("a", x, 1), params["norm"])
    return jnp.sin(conv("b", library.max_pool(jnp.tanh(x), (2, 2), (2, 2)), 2)).sum()


def in_shard_map(f):
    mesh = Mesh(np.array(jax.devices()), ("data",))
    mapped = jax.shard_map(
        lambda x, p: jax.lax.psum(f(x, p), "data"), mesh=mesh, in_specs=(P("data"), P()), out_specs=P()
    )
    return jax.grad(mapped, 1)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x, p: jax.jvp(f, (x, p), (x, p)),
        lambda f: lambda x, p: jax.jvp(jax.grad(f, (0, 1)), (x, p), (x[::-1], p)),
        lambda f: jax.grad(lambda x, p: jnp.square(jax.grad(f)(x, p)).sum(), (0, 1)),
        lambda f: lambda x, p: jax.vmap(jax.grad(f, 1), (0, None))(x[:, None], p),
        lambda f: lambda x, p: jax.vmap(f, (None, 0))(x, jax.tree.map(lambda a: jnp.stack([a, -a]), p)),
        lambda f: jax.grad(jax.checkpoint(f), 1),
        in_shard_map,
    ],
    ids=[
        "forward mode",
        "hessian product",
        "gradient penalty",
        "per example",
        "ensemble",
        "remat",
        "shard_map",
    ],
)
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-9), (False, 5e-3)], ids=["float64", "kernels"])
@pytest.mark.thorough(every=3)
def test_transformations(transform, double, tolerance):
    rng = np.random.default_rng(0)
    with jax.enable_x64(double):
        norm = {"scale": rng.normal(size=3), "bias": rng.normal(size=3)}
        params = {"a": rng.normal(size=(3, 3, 2, 3)), "b": rng.normal(size=(3, 3, 3, 3)), "norm": norm}
        x = rng.normal(size=(2, 7, 6, 2))
        ours, stock = (
            jax.jit(transform(functools.partial(net, library)))(x, params) for library in (layers, nn)
        )
        assert_trees_close(ours, stock, tolerance)


def test_a_kernel_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="feature"):
        layers.convolve(np.ones((1, 4, 4, 5), "f"), np.ones((3, 3, 3, 2), "f"))


def test_the_cpu_path_can_be_turned_off(monkeypatch):
    def lowered():
        return jax.jit(lambda x: layers.convolve(x, x)).lower(np.ones((2, 2, 2, 2), "f")).as_text()

    assert "@cnn_jax" in lowered()
    monkeypatch.setenv("CNN_JAX_STOCK_LAYERS", "1")
    assert "@cnn_jax" not in lowered()


def test_parameters_are_flax_s_and_eager_calls_work():
    x = normal(np.random.default_rng(0), 2, 6, 6, 3)
    ours, stock = (cls(4, (3, 3)).init_with_output(jax.random.key(0), x) for cls in (layers.Conv, nn.Conv))
    assert_trees_equal(ours[1], stock[1])
    assert_trees_close(ours[0], stock[0])


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_accelerators_and_exports_keep_xla_s_own_operations(platform):
    module = cnn_jax.models.VGG(3, widths=(32, 32), depths=(1,))
    variables = network.variable_shapes(module, "cnn", (32, 32, 3), 3)

    def loss(params, x):
        statistics = jax.tree.map(lambda kind: np.ones(kind.shape, kind.dtype), variables["batch_stats"])
        return module.apply({"params": params, "batch_stats": statistics}, x, True, mutable=True)[0].sum()

    gradient, arguments = jax.jit(jax.grad(loss)), (variables["params"], np.zeros((8, 32, 32, 3), "f"))
    text = gradient.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    stock = platform != "cpu"
    assert ("select_and_scatter" in text, "stablehlo.convolution" in text) == (stock, stock)
    assert ("custom_call @cnn_jax" in text) != stock
    assert (
        "custom_call @cnn_jax"
        not in jax.export.export(gradient, platforms=[platform])(*arguments).mlir_module()
    )
