"""The commands explain, inspect and compare."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, built_in, contents, digits, noise, opened, tiny_config, write_folders
from PIL import Image

import cnn_jax
from cnn_jax import interpret, plots
from cnn_jax.storage.output_log import LOG_NAME
from cnn_jax.training.groups import Curve


def test_explain(command, trained, digit_folders, tmp_path):
    image = next(digit_folders.glob("test/two/*.png"))
    status, out, _ = command(
        "explain", f"--model={trained.workdir}", "--output=out", "--target=one", "--patch=6,8", image
    )
    (label, odds), *_ = trained.model.predict(image).top(1)[0]
    assert status == 0 and out.splitlines()[2].split()[:2] == [label, f"{odds:.1%}"]
    pictures = {"attributions", "predictions", "views", "feature_maps", *interpret.METHODS}
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        LOG_NAME,
        "attributions.npz",
        *(f"{p}.png" for p in pictures),
    }
    assert all(np.asarray(Image.open(file)).std() > 10 for file in tmp_path.glob("out/*.png"))

    arrays, spec = np.load(tmp_path / "out/attributions.npz"), trained.model.spec.input
    np.testing.assert_allclose(
        arrays["input"][..., 0], (np.array(Image.open(image)) / 255 - spec.mean) / spec.std, 1e-5
    )
    assert arrays["target"] == "one"
    for method, values in interpret.attribute(trained.model, image, target="one", patch=(6, 8)).maps.items():
        np.testing.assert_array_equal(arrays[method], values[0])


@pytest.mark.parametrize("format", ["png", "pdf", "svg"])
def test_only_earlier_outputs_are_overwritten(trained, tmp_path, format):
    for _ in range(2):
        (tmp_path / LOG_NAME).unlink(missing_ok=True)  # a repeat gives identical files, which need no record
        found = cnn_jax.explain(trained.model, digits()["x_test"][0], "saliency")
        for name in ("attributions", "predictions", "views", "feature_maps"):
            del found.figures[name]
        found.save(tmp_path, format)
    found.save(tmp_path, format)
    (tmp_path / "attributions.npz").unlink()
    (tmp_path / f"saliency.{format}").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(cnn_jax.UserError, match=f"saliency.{format} was edited"):
        found.save(tmp_path, format)
    assert contents(tmp_path) == before


def explain_with_blank_figures(model, image, stems, target=None):
    explanation = cnn_jax.explain(model, image, "saliency", target=target)
    vars(explanation)["figures"] = {stem: plots.Figure((1, 1)) for stem in stems}
    return explanation


def test_only_unedited_pictures_of_earlier_explanation_are_deleted(trained, tmp_path):
    image = digits()["x_test"][0]
    explain_with_blank_figures(trained.model, image, ["occlusion", "views"], "one").save(tmp_path, "pdf")
    (tmp_path / "views.pdf").write_bytes((tmp_path / "views.pdf").read_bytes() + b"% annotated")
    (tmp_path / "grad_cam.png").write_text("not an output")
    explanation = explain_with_blank_figures(trained.model, image, ["saliency"], "two")
    explanation.save(tmp_path)
    explanation.save(tmp_path, "svg")
    expected = [LOG_NAME, "attributions.npz", "grad_cam.png", "saliency.png", "saliency.svg", "views.pdf"]
    assert sorted(file.name for file in tmp_path.iterdir()) == expected


def test_explanation_of_another_image_is_refused(command, trained, digit_folders, tmp_path, monkeypatch):
    first_file, second_file = sorted(digit_folders.glob("test/two/*.png"))[:2]
    explain_with_blank_figures(trained.model, first_file, ["occlusion"]).save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(cnn_jax.UserError, match=f"belongs to other inputs .*{first_file.name}"):
        explain_with_blank_figures(trained.model, digits()["x_test"][0], ["saliency"]).save(tmp_path)
    monkeypatch.setattr(interpret, "attribute", None)  # the command must refuse before it computes
    assert "other inputs" in command("explain", f"--model={trained.workdir}", "--output=.", second_file)[2]
    assert contents(tmp_path) == before


def test_inspection_is_replaced_only_for_same_model_and_data(command, trained, digit_folders):
    arguments = "inspect", f"--model={trained.workdir}", "--sections=kernels"
    cnn_jax.inspect(trained.model, sections="fields").save("inspect.html")
    assert command(*arguments)[0] == 0
    error_output = command(*arguments, f"--data={digit_folders / 'train'}")[2]
    assert "inspect.html belongs to other inputs" in error_output and error_output.count("\n") == 1
    with pytest.raises(cnn_jax.UserError, match="belongs to another model"):
        cnn_jax.inspect(built_in("lenet5", (28, 28, 1)), sections="kernels").save("inspect.html")


def test_long_names_keep_both_ends():
    assert plots.canvas.plain("Tomato leaf with early blight", 20) == "Tomato le…rly blight"


@pytest.mark.thorough
def test_explain_a_number_a_mask_and_a_signal(regressor, segmenter, tmp_path, capsys, monkeypatch):
    found = cnn_jax.explain(regressor.model, image := digits()["x_test"][0], target="=year")
    assert found.attributions.scores[0] == pytest.approx(regressor.model.predict(image).values[0, 1])
    found.save(tmp_path, "svg")

    monkeypatch.setattr(interpret.images, "MOST_SIDE", 40)
    image = np.full((90, 36), 70, np.uint8)
    image[60:75, 10:25] = 170
    # So easy a mask needs only the skips, and whether it passes the bottom is chance.
    explanation = cnn_jax.explain(
        segmenter.model, image, ["occlusion", "grad_cam"], centre=(65, 0), layer="decoder/up1"
    )
    assert capsys.readouterr().err.count("rows 45 to 84 and columns 0 to 35") == 1
    assert explanation.attributions.targets == ["7"] and explanation.views.mask[22, 17] == 1
    for (values,) in explanation.attributions.maps.values():
        assert values[15:30, 10:25].mean() > 3 * values.mean()
    explanation.save(tmp_path / "mask", "svg")


def test_names_stay_text_and_unsuited_methods_are_left_out(tmp_path):
    names = np.array([r"$\frac$ <b>", "_hidden 猫"])
    config = {"model.name": "mlp", "model.widths": (4,), "train.epochs": 1}
    model = cnn_jax.train(config, tmp_path / "run", data=(noise(60, 12), names[np.arange(60) % 2])).model
    found = cnn_jax.explain(model, noise(12))
    assert list(found.left_out) == ["grad_cam"] and len(found.attributions.maps) == 4
    page = cnn_jax.inspect(model, (noise(9, 12, seed=1), names[np.arange(9) % 2]))
    assert page.sections["tuning"].notes == ["A tuning curve needs a feature map, and this MLP has none."]
    drawn = {name: figure.rendered("svg") for name, figure in (found.figures | page.figures).items()}
    for name in ("predictions", "views", "embedding"):
        assert set(names) <= set(ElementTree.fromstring(drawn[name]).itertext())


def test_inspect(command, browser, tmp_path):
    config = tiny_config({"model.name": "resnet20", "model.depths": (1, 1), "model.width": 4})
    del config.model["widths"]
    data = digits(train=90)
    run = cnn_jax.train(
        config, tmp_path / "<b>run", data=write_folders(tmp_path / "data", data["x_train"], data["y_train"])
    )
    assert command("inspect", f"--model={run.workdir}", "--output=out", "--format=svg")[0] == 0
    find = opened(browser, tmp_path / "out/inspect.html", tmp_path)
    assert browser.title == "Inside <b>run" and len(find("h2")) == 9
    assert len(find("img")) == len(list(tmp_path.glob("out/*.svg"))) == 19
    assert [cell.text for cell in find("table td:nth-child(2)")] == ["3x3", "7x7", "13x13"]
    arrays = np.load(tmp_path / "out/inspect.npz")
    assert (
        arrays["robustness/shift/score"][4]
        == arrays["block_deletion/score"][0]
        == run.results["test"]["accuracy"]
    )

    shutil.rmtree(tmp_path / "data")
    _, _, err = command("inspect", f"--model={run.workdir}", "--sections=kernels,cka")
    assert "no longer at" in err and "This needs images" in (tmp_path / "inspect.html").read_text()


@pytest.mark.thorough
def test_inspect_a_segmentation_and_a_regression(segmenter, regressor):
    for run in (segmenter, regressor):
        found = cnn_jax.inspect(run.model, examples=8, sections=["patches", "embedding", "depth"])
        assert {"patches_stage2", "neighbours", "gradient_norms"} <= found.figures.keys()
        assert min(found.found["gradient_norms"].values()) > 0


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("runs"), digits(train=90)
    np.savez(root / "digits.npz", **data)
    settings = {"a1": (0, 0.02), "b": (0, 0.001), "a2": (1, 0.02)}
    return root, {
        name: cnn_jax.train(
            tiny_config({"seed": seed, "train.learning_rate": rate}), root / name, data=root / "digits.npz"
        )
        for name, (seed, rate) in settings.items()
    }


def test_compare(command, runs, browser, tmp_path):
    root, runs = runs
    status, out, _ = command("compare", root, root / "a1", "--features", "--output=out", "--format=svg")
    first, second, alone = (runs[name].results["test"]["loss"] for name in ("a1", "a2", "b"))
    _, _, pair, single = out.splitlines()
    assert status == 0 and pair.split()[:2] == ["learning_rate=0.02", "2"] and f" {alone:.4f} " in single
    assert f"{(first + second) / 2:.4f} ± {abs(first - second) / 2**0.5:.4f}" in pair
    assert len(opened(browser, tmp_path / "out/compare.html", tmp_path)("img")) == 1 + 2 * 2 + 1
    assert ">over a2<" in (tmp_path / "out/matched_kernels_1.svg").read_text()

    found = cnn_jax.compare([root / "a1", root / "a2"])
    losses = [
        [row["loss"] for row in runs[name].history if row["split"] == "validation"] for name in ("a1", "a2")
    ]
    curve = found.groups[0].curves["validation", "loss"]
    np.testing.assert_allclose([curve.mean, curve.spread], [np.mean(losses, 0), np.std(losses, 0, ddof=1)])
    assert json.loads(command("compare", "--json", root / "a1", root / "a2")[1]) == found.as_json()


def test_comparison_may_gain_runs_but_not_omit_one(command, runs):
    root, _ = runs
    assert command("compare", root / "a1", root / "a2")[0] == 0
    assert command("compare", root)[0] == 0
    assert (
        f"compare.html belongs to other inputs ({root / 'b'})"
        in command("compare", root / "a1", root / "a2")[2]
    )


def test_compare_names_the_runs_whose_features_do_not_suit(runs, monkeypatch):
    root, runs = runs
    signal = built_in("conv1d", (20, 2))

    def load(path, module):
        if str(path).endswith("a1"):
            raise cnn_jax.UserError("It trained your own module.")
        return signal if str(path).endswith("b") else runs["a2"].model

    monkeypatch.setattr("cnn_jax.api.comparison.load", load)
    found = cnn_jax.compare(root, features=True)
    assert len(found.groups) == 2 and found.features is None
    assert "a1 is left out of the features. It trained" in repr(found)
    assert "b is left out of the features. It takes 2-channel signals" in repr(found)


def test_a_single_epoch_has_a_single_tick(runs):
    (group,) = (found := cnn_jax.compare(runs[0] / "b")).groups
    group.curves.clear()
    group.curves["train", "loss"] = Curve(*np.ones((3, 1)))
    (axes,) = plots.comparison(found).axes
    low, high = axes.get_xlim()
    assert [tick for tick in axes.get_xticks() if low <= tick <= high] == [1]


def test_compare_says_what_makes_runs_unlike(runs, regressor, tmp_path):
    root, _ = runs
    stopped = shutil.copytree(root / "a1", tmp_path / "stopped")
    (stopped / "results.json").unlink()
    found = cnn_jax.compare([root / "a1", stopped, regressor.workdir, ROOT / "tests/stored/format1"])
    assert [len(group.runs) for group in found.groups] == [2, 1, 1] and "test R squared" in repr(found)
    for words in ("stopped has not finished", "a seed more than once", "not all tested on the same"):
        assert words in repr(found)
    assert found.groups[0].results["test/loss"]["std"] is None and found.save(tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("explain MODEL", "Give one image"),
        ("explain MODEL FOLDER", "takes one image"),
        ("explain MODEL --output=a.png IMAGE", "must be a folder"),
        ("explain MODEL --format=gif IMAGE", "png, pdf, svg"),
        ("explain MODEL --patch=big IMAGE", "whole numbers"),
        ("explain MODEL --methods=grad_cam --layer=head IMAGE", "head is not one"),
        ("inspect MODEL --sections=kernel", "'kernels'"),
        ("inspect MODEL --channels=1", "--layers"),
        ("inspect MODEL --layers=stage1 --channels=8", "0 to 7"),
        ("inspect MODEL --examples=0", "at least 1"),
        ("inspect MODEL --data=absent", "No such"),
        ("inspect MODEL --output=RUN/report.html", "exists and is not"),
        ("compare", "No workdirs"),
        ("compare FOLDER", "not a workdir"),
        ("compare --features RUN", "at least two"),
    ],
)
def test_mistakes(command, trained, digit_folders, tmp_path, words, message):
    known = {"MODEL": "--model=RUN", "RUN": trained.workdir, "FOLDER": digit_folders}
    for name, value in (known | {"IMAGE": next(digit_folders.rglob("*.png"))}).items():
        words = words.replace(name, str(value))
    status, _, err = command(*words.split())
    assert status == 1 and message in err and err.count("\n") == 1 and not contents(tmp_path)
