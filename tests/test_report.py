"""report.html, in headless Chromium."""

import base64
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import REPORT, digits, opened, tiny_config, write_folders

import cnn_jax
from cnn_jax import pictures
from cnn_jax.data.images import decode
from cnn_jax.report import charts


def report_of(browser, run, tmp_path):
    find = opened(browser, run.workdir / "report.html", tmp_path)
    assert f"jax {run.results['versions']['jax']}" in find("body")[0].text
    return find


def test_classification(browser, trained, digit_folders, tmp_path):
    find, test = report_of(browser, trained, tmp_path), trained.results["test"]
    low, high = test["intervals"]["accuracy"]
    assert find("#headline div")[0].text.split("\n") == [
        "accuracy",
        f"{test['accuracy']:.1%}",
        f"{low:.1%} to {high:.1%}",
    ]
    assert [int(cell.text) for cell in find(".matrix td")] == [
        n for row in test["confusion_matrix"] for n in row
    ]
    assert [chart.get_attribute("aria-label") for chart in find("svg")] == [
        "Loss",
        "Validation",
        "Calibration",
    ]
    assert len(find("#samples ~ .gallery")[0].find_elements("tag name", "img")) == 16

    files = sorted(digit_folders.glob("test/*/*.png"))
    found = trained.model.predict(files)
    wrong = [
        (p.max(), str(f))
        for f, y, p in zip(files, found.labels, found.probabilities, strict=True)
        if y != f.parent.name
    ]
    shown = [name.get_attribute("title") for name in find("#mistakes ~ .gallery small")]
    assert shown and shown == [name for _, name in sorted(wrong, reverse=True)[:12]]

    worst = Path(shown[0])
    targets = [trained.model.predict(worst).labels[0], worst.parent.name]
    _, *explained = find(".explained")[0].find_elements("tag name", "img")
    assert [image.get_attribute("alt") for image in explained] == [f"for {name}" for name in targets]
    for image, cam in zip(
        explained,
        cnn_jax.interpret.grad_cam(trained.model, [worst] * 2, targets, upsample=False),
        strict=True,
    ):
        drawn = decode(base64.b64decode(image.get_attribute("src").partition(",")[2]))
        assert np.abs(drawn - np.array(pictures.heated(decode(worst), cam), int)).max() <= 2


def test_segmentation(browser, segmenter, tmp_path):
    find = report_of(browser, segmenter, tmp_path)
    assert f"{segmenter.results['test']['dice']['7']:.3f}" in find("#scores + div")[0].text
    assert len(find(".compared img")) == 6 * 5


def test_regression(browser, regressor, tmp_path):
    find = report_of(browser, regressor, tmp_path)
    dots = [path.get_attribute("d").count("M") for path in find("#scatter g g path")]
    assert dots == [regressor.results["test"]["count"]] * 2
    assert not find(".matrix") and len(find(".explained img")) == 12 * 2


def test_names_stay_text_and_the_command_repeats_the_run(browser, command, tmp_path):
    names = ("<img src=x onerror=alert(1)>", "{{ 7*7 }} & \"é\" '猫'", "<script>document.title=1")
    data = digits(train=60)
    folder = write_folders(tmp_path / "a $(b) <i>", data["x_train"], data["y_train"], names)
    changes = {"model.widths": (4, 8), "train.epochs": 1}
    run = cnn_jax.train("scratch", tmp_path / "<b>run", data=folder, overrides=changes)
    find = report_of(browser, run, tmp_path)
    assert {cell.text for cell in find(".matrix th:first-child")} >= set(names)
    assert not find("script, [onerror]") and browser.title == "<b>run: classification"
    assert command(*shlex.split(find("#command")[0].text)[1:])[0] == 0
    again = cnn_jax.load(tmp_path / "<b>run-again").evaluate()
    assert again["loss"] == pytest.approx(run.results["test"]["loss"], rel=1e-5)


def test_a_report_of_ones_own_is_not_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(cnn_jax.UserError, match=r"holds report\.html"):
        cnn_jax.train(tiny_config(REPORT), tmp_path, data=digits())


@pytest.mark.parametrize("ends", [(0, 1), (0.3, 0.3), (0, 0), (-45.2, 44), (1e6, 1e6 + 3), (1e-9, 3e-9)])
def test_an_axis_holds_its_values_between_a_few_distinct_ticks(ends):
    axis = charts.Axis("", np.array(ends))
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8
    assert all(-1e-6 <= share <= 1 + 1e-6 for share in axis.share(ends))
