"""What a network's channels respond to, and how alike layers are."""

import copy
import dataclasses

import numpy as np
import pytest
from flax import linen as nn
from helpers import built_in, by_hand, digits, noise
from PIL import Image
from scipy import ndimage, signal
from sklearn.metrics.pairwise import cosine_similarity

from cnn_jax import UserError, interpret, layers, plots
from cnn_jax.interpret.net import Net


class Filters(nn.Module):
    count: int
    size: int

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(self.count, (self.size, self.size), use_bias=False, name="conv")(x)
        return nn.Dense(2, use_bias=False, name="head")(layers.tap(self, "stage1", nn.relu(x)).mean((1, 2)))


def with_kernels(kernels, side=15):
    params = {"conv": {"kernel": np.moveaxis(kernels, 0, -1)}, "head": {"kernel": noise(len(kernels), 2)}}
    return by_hand(Filters(*kernels.shape[:2]), (side, side, kernels.shape[-1]), params)


def test_first_kernels_and_feature_maps():
    lines, x = interpret.line_detectors(), noise(15, 15)
    assert lines[0, ..., 0].tolist() == [[-1, -1, -1], [2, 2, 2], [-1, -1, -1]] and lines[2, 0, 2] == 2
    np.testing.assert_array_equal(interpret.first_kernels(model := with_kernels(lines)), lines)
    maps, expected = (
        interpret.feature_maps(model, x, ["conv", "stage1"]),
        signal.correlate2d(x, lines[2, ..., 0], "same"),
    )
    np.testing.assert_allclose(maps["conv"][..., 2], expected, atol=1e-5)
    np.testing.assert_allclose(maps["stage1"][..., 2], np.maximum(expected, 0), atol=1e-5)

    whitened, dense = built_in("airbench", (8, 8, 3), widths=(4,)), built_in("mlp", (4, 5, 2))
    assert interpret.first_kernels(whitened).shape == (24, 2, 2, 3)
    assert interpret.first_kernels(dense)[7, 1, 2, 1] == dense.variables["params"]["dense1"]["kernel"][15, 7]


@pytest.mark.parametrize("seed", range(5))
def test_a_gabor_fit_recovers_what_was_drawn(seed):
    rng = np.random.default_rng(seed)
    angle, wavelength, phase = rng.uniform((5, 3, 0), (175, 7, 360))
    y, x = np.mgrid[5:-6:-1, -5:6] - rng.uniform(-1, 1, (2, 1, 1))
    across = y * np.cos(np.deg2rad(angle)) - x * np.sin(np.deg2rad(angle))
    pattern = np.exp(-(x**2 + y**2) / 10) * np.cos(2 * np.pi * across / wavelength - np.deg2rad(phase))
    fits = interpret.fit_gabors(
        np.array([pattern[..., None] * [1, -0.5, 0.2], noise(11, 11, 3), np.zeros((11, 11, 3))])
    )
    assert (fits.orientation[0], fits.wavelength[0], fits.phase[0]) == pytest.approx(
        (angle, wavelength, phase), 1e-2
    )
    assert fits.explained[0] > 0.999 and fits.explained[1] < 0.25 and fits.explained[2] == 0


def test_the_bank_and_the_closest_kernels():
    bank = interpret.gabor_bank(7, 4, [4], [0])
    np.testing.assert_allclose(
        np.cos(np.deg2rad(2 * (interpret.fit_gabors(bank).orientation - [0, 45, 90, 135]))), 1
    )
    moved = np.pad(-interpret.line_detectors()[::-1], ((0, 0), (2, 0), (1, 1), (0, 0)))
    nearest, cosines = interpret.closest(interpret.line_detectors(), moved)
    assert nearest.tolist() == [3, 2, 1, 0] and cosines == pytest.approx(1)


def test_tuning_finds_each_detectors_angle():
    lines = interpret.tuning(with_kernels(interpret.line_detectors()))
    assert (lines.preferred("line") % 180).tolist() == [0, 90, 45, 135]
    assert lines.selectivity("line").min() > 0.5
    bright_above = np.outer([1, 0, -1], [1, 1, 1])[..., None]
    edges = interpret.tuning(
        with_kernels(np.array([bright_above, np.rot90(bright_above), np.ones((3, 3, 1))])), angles=8
    )
    assert edges.preferred("edge")[:2].tolist() == [0, 90] and edges.selectivity("edge")[2] < 0.05

    blank = interpret.tuning(with_kernels(np.ones((1, 15, 15, 1))), angles=8)
    cup = blank.stimuli["curve"][2]
    curves = interpret.tuning(with_kernels((cup - cup.mean())[None, ..., None]), angles=8)
    assert (
        curves.preferred("curve") == [90]
        and curves.responses["curve"].max() > 1.2 * curves.responses["line"].max()
    )


@pytest.mark.parametrize(
    ("name", "shape", "options", "sizes"),
    [
        ("small_cnn", (28, 28, 1), {}, [3, 8]),
        ("resnet18", (131, 140, 3), {"depths": (1, 1), "width": 8}, [7, 27, 51]),
        ("resnet18", (40, 41, 3), {"depths": (1, 1), "width": 8, "pooled_skips": True}, [3, 7, 13]),
        ("convnext_atto", (72, 72, 3), {"depths": (1,), "width": 8}, [4, 28]),
        ("airbench", (24, 24, 3), {"widths": (8,)}, [2, 9]),
        ("conv1d", (50, 2), {}, [3, 7, 15]),
        ("unet", (48, 48, 1), {"width": 8, "stages": 2}, [5, 14, 22]),
    ],
)
@pytest.mark.thorough(every=3)
def test_the_gradient_fills_the_computed_receptive_field(name, shape, options, sizes):
    found = interpret.receptive_fields(built_in(name, shape, **options))
    assert [field.computed for field in found.values()] == [(size,) * (len(shape) - 1) for size in sizes]
    for layer, field in found.items():
        inside = field.gradient[tuple(map(slice, field.corner, np.add(field.corner, field.computed)))]
        assert np.count_nonzero(inside) == np.count_nonzero(field.gradient)
        assert field.measured == field.computed or "decoder" in layer  # for which it is a bound
        assert 0 < field.effective[0] <= field.measured[0]


def test_each_top_patch_alone_gives_its_activation():
    model, x = built_in("small_cnn", (20, 24, 1), hidden=4), noise(70, 20, 24, 1)
    found, maps = interpret.top_patches(model, x, count=3)["stage2"], model.activations(x, "stage2")["stage2"]
    peaks = maps.max((1, 2)).T
    np.testing.assert_array_equal(found.places, np.argsort(-peaks, 1, kind="stable")[:, :3])
    assert found.size == (8, 8) and found.names(5) == [f"#{place}" for place in found.places[5]]

    inside = np.flatnonzero(((found.corners[:, 0] >= 0) & (found.corners[:, 0] <= (12, 16))).all(1))
    alone = noise(len(inside), 20, 24, 1, seed=1)
    alone[:, 5:13, 7:15] = [found.cut(channel)[0] for channel in inside]  # the field of the unit at (4, 5)
    again = model.activations(alone, "stage2")["stage2"][np.arange(len(inside)), 4, 5, inside]
    np.testing.assert_allclose(again, found.activations[inside, 0], 1e-4)
    channel = found.corners[:, 0, 0].argmin()
    assert len(inside) > 9 and found.corners[channel, 0, 0] < 0 and not found.cut(channel)[0, 0].any()


def test_cka_is_that_of_the_papers_formula():
    model, x = built_in("simple_cnn", (8, 8, 1), widths=(4, 6), hidden=9), noise(41, 8, 8, 1)

    def hsic(a, b):  # Song et al. 2012
        k, q = (y @ y.T - np.diag(np.square(y).sum(1)) for y in (a, b))
        return (k * q).sum() + k.sum() * q.sum() / (40 * 39) - 2 * (k @ q).sum() / 39

    found = interpret.cka(model, data=x, grid=0)
    features = [model.activations(x)[name].reshape(41, -1).astype(float) for name in found.rows]
    expected = [[hsic(a, b) / np.sqrt(hsic(a, a) * hsic(b, b)) for b in features] for a in features]
    assert found.rows == found.columns == ["stage1", "stage2", "features"]
    np.testing.assert_allclose(found.values, expected, 1e-4)


def test_cka_refuses_examples_that_are_all_alike():
    with pytest.raises(UserError, match="examples that differ"):
        interpret.cka(with_kernels(noise(2, 3, 3, 1)), data=noise(1, 15, 15, 1).repeat(7, 0))


def test_captions_have_as_much_room_under_wide_pictures():
    square, wide = (plots.canvas.mosaic([np.ones((rows, 80, 3))], 1, 1.0, 0.3) for rows in (80, 10))
    assert (square.pitch - square.size).tolist() == (wide.pitch - wide.size).tolist()


def test_a_network_with_its_channels_reordered_is_recognised():
    kernels, order, x = noise(6, 3, 3, 1), np.array([3, 0, 5, 1, 2, 4]), noise(300, 15, 15, 1) + 5
    model, other = with_kernels(kernels), with_kernels(3 * kernels[order])
    assert interpret.cka(model, other, x).values == pytest.approx(1, abs=1e-4)
    matches = interpret.match_filters(model, other, x)
    assert (
        order[matches.pairs[:, 1]] == matches.pairs[:, 0]
    ).all() and matches.correlations == pytest.approx(1, 1e-4)
    maps = np.array(Net.of(model).read(x, ("conv/",))[0]).reshape(-1, 6)
    np.testing.assert_allclose(matches.matrix, np.corrcoef(maps.T)[:, order], atol=1e-4)


def test_the_embedding_keeps_classes_together_and_finds_the_nearest(trained):
    found = interpret.embedding(trained.model)
    files = [found.examples.name(place) for place in range(103)]
    cosines = cosine_similarity(trained.model.embed(files).features) - 2 * np.eye(103)
    np.testing.assert_allclose(found.similarities, -np.sort(-cosines)[:, :5], atol=1e-5)
    np.testing.assert_allclose(
        np.take_along_axis(cosines, found.neighbours, 1), found.similarities, atol=1e-5
    )
    assert found.labels.tolist() == [name.split("/")[-2] for name in files]
    distances = np.linalg.norm(found.points[:, None] - found.points, axis=-1) + 1e9 * np.eye(103)
    assert (found.labels[distances.argmin(1)] == found.labels).mean() > 0.8


def test_robustness_is_the_accuracy_on_images_changed_by_scipy_and_pillow(trained):
    data, names = digits(test=103), np.array(["zero", "one", "two"])
    x, y = data["x_test"], names[data["y_test"]]
    changed = {
        "shift": (4, ndimage.shift(x, (0, 0, 4), order=0, mode="nearest")),
        "rotation": (90, np.array([Image.fromarray(image).rotate(90) for image in x])),
        "scale": (2, ndimage.affine_transform(x / 255, [1, 0.5, 0.5], [0, 6.75, 6.75], order=1)),
        "brightness": (3, np.minimum(x * 3.0, 255).astype(np.uint8)),
    }
    found = interpret.robustness(
        trained.model, amounts={kind: [1, amount] for kind, (amount, _) in changed.items()}
    )
    for kind, (_, images) in changed.items():
        expected = trained.model.evaluate((images, y))
        assert found[kind].loss[1] == pytest.approx(
            expected["loss"], rel=2e-2 if kind == "scale" else 1e-4
        ), kind
        assert found[kind].score[1] == pytest.approx(expected["accuracy"], abs=0.01)
    assert found["scale"].score[0] == trained.results["test"]["accuracy"] and found["scale"].labelled

    alone = interpret.robustness(trained.model, x, {"rotation": [0, 90]})["rotation"]
    same = trained.model.predict(x).indices == trained.model.predict(changed["rotation"][1]).indices
    assert alone.score.tolist() == [1, same.mean()] and not alone.labelled


def test_a_signal_has_samples_and_an_amplitude():
    model = by_hand(nn.Sequential([layers.flatten, nn.Dense(2)]), (6, 1))
    found = interpret.robustness(model, noise(4, 6, 1), {"shift": [0, 1], "brightness": [1, 2]})
    shift, brightness = (axes.get_xlabel() for axes in plots.robustness(found).axes)
    assert "samples" in shift and "amplitude" in brightness


def test_masks_move_with_their_images(segmenter):
    found = interpret.robustness(segmenter.model, amounts={"shift": [0, 8], "rotation": [90]})
    assert min(*found["shift"].score, *found["rotation"].score) > found["shift"].score[0] - 0.05 > 0.7


def test_views(trained):
    image = digits()["x_test"][0]
    found = interpret.views(trained.model, image)
    shown = dict(zip(found.names, found.images[..., 0], strict=True))
    for name, expected in {
        "as it is": image,
        "mirrored": image[:, ::-1],
        "4 down": np.roll(image, 4, 0),
    }.items():
        np.testing.assert_array_equal(shown[name][4:], expected[4:])
    corner = np.array(Image.fromarray(image).resize((28, 28), Image.Resampling.BILINEAR, (7, 0, 28, 21)), int)
    assert np.abs(shown["crop top right"] - corner).max() <= 1
    np.testing.assert_allclose(found.values, trained.model.predict(found.images).probabilities, atol=0.01)


def test_examples(trained, digit_folders, tmp_path):
    assert repr(trained.model.examples(split="validation")) == "15 examples with labels"
    assert repr(trained.model.examples(digit_folders / "test/one").take(7)) == "7 examples without labels"
    other = copy.copy(trained.model)
    other.spec = dataclasses.replace(other.spec, classes=("x", "y", "z"))
    assert not interpret.robustness(other, trained.model.examples(), {"shift": [0]})["shift"].labelled
    with pytest.raises(UserError, match="No such"):
        trained.model.examples(tmp_path / "absent")
