"""Evaluation and prediction."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import linen as nn
from helpers import digits, tiny_config, write_folders
from PIL import Image
from sklearn import metrics

import cnn_jax
from cnn_jax import UserError
from cnn_jax.models import network
from cnn_jax.tasks import Classification, outcomes


@pytest.mark.parametrize("batch_size", [1, 32, 200])
def test_each_example_counts_once(trained, batch_size):
    result, stored = trained.model.evaluate(batch_size=batch_size), trained.results["test"]
    assert result["count"] == 103
    assert result == stored | {"loss": pytest.approx(stored["loss"], rel=1e-5)}


@pytest.mark.parametrize(
    ("train", "chosen", "exact"), [(False, None, True), (True, None, False), (False, "bfloat16", False)]
)
def test_only_training_lets_an_accelerator_round_its_products(train, chosen, exact):
    module, x = nn.Conv(2, (3, 3)), np.zeros((1, 4, 4, 1), np.float32)
    variables = jax.eval_shape(module.init, jax.random.key(0), x)
    with jax.default_matmul_precision(chosen):
        program = jax.make_jaxpr(lambda v: network.apply(module, v, x, train))(variables)
    assert ("HIGHEST" in str(program)) == exact


def test_metrics_agree_with_scikit_learn():
    rng, task = np.random.default_rng(0), Classification(tuple("abcdefgh"))
    logits, targets = rng.normal(size=(90, 8)).astype(np.float32), rng.integers(0, 7, 90)
    logits[:, 2] -= 20  # never predicted, while class 7 never occurs
    ours = task.metrics(
        outcomes.join(task.outcomes(logits[i : i + 11], targets[i : i + 11]) for i in range(0, 77, 11))
    )

    logits, targets, labels = logits[:77].astype(float), targets[:77], list(range(8))
    odds, predicted = np.exp(logits) / np.exp(logits).sum(1, keepdims=True), logits.argmax(1)
    assert ours["loss"] == pytest.approx(metrics.log_loss(targets, odds, labels=labels), rel=1e-5)
    assert ours["accuracy"] == metrics.accuracy_score(targets, predicted)
    assert ours["top5_accuracy"] == metrics.top_k_accuracy_score(targets, odds, k=5, labels=labels)
    assert ours["confusion_matrix"] == metrics.confusion_matrix(targets, predicted, labels=labels).tolist()
    assert ours["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(targets, predicted))
    each = [metrics.roc_auc_score(targets == k, odds[:, k]) for k in range(7)]
    assert ours["auc"] == pytest.approx(np.mean(each))
    scores = metrics.precision_recall_fscore_support(targets, predicted, labels=labels, zero_division=0)
    for key, theirs in zip(("precision", "recall", "f1", "count"), scores, strict=True):
        assert [row[key] for row in ours["per_class"].values()] == pytest.approx(theirs)


def test_predict_and_evaluate_preprocess_alike(trained, digit_folders, tmp_path):
    for file in sorted((digit_folders / "test").rglob("*.png"))[::9]:
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        Image.open(file).convert("RGB").resize((70, 45)).save(
            tmp_path / file.parent.name / f"{file.stem}.jpg"
        )
    model = trained.model
    predictions = model.predict(tmp_path)
    truth = [model.classes.index(path.split("/")[-2]) for path in predictions.paths]
    loss = metrics.log_loss(truth, predictions.probabilities, labels=range(3))
    assert model.evaluate(tmp_path)["loss"] == pytest.approx(loss, rel=1e-4)


def test_an_image_gives_the_same_logits_in_any_form(trained, digit_folders):
    file = next((digit_folders / "test" / "two").iterdir())
    x = np.asarray(Image.open(file))
    rgb = np.stack([x] * 3, -1)
    expected = trained.model.logits(file)
    forms = [
        str(file),
        [file],
        file.read_bytes(),
        Image.open(file),
        x,
        [x],
        x[None],
        x[..., None],
        x[None, None],
    ]
    for form in (*forms, x / 255, x.astype(float), rgb, rgb[None]):
        np.testing.assert_allclose(trained.model.logits(form), expected, atol=1e-5)


def test_rows_stay_with_their_files_after_an_unreadable_one(trained, digit_folders, tmp_path):
    files = [str(file) for file in sorted((digit_folders / "test").rglob("*.png"))[::15]]
    (tmp_path / "bad.png").write_text("no")
    given = [*files[:2], tmp_path / "bad.png", *files[2:]]
    with pytest.raises(UserError, match=r"bad\.png"):
        trained.model.predict(given)
    predictions = trained.model.predict(given, batch_size=4, skip_unreadable=True)
    assert (predictions.paths, list(predictions.unreadable)) == (files, [str(tmp_path / "bad.png")])
    np.testing.assert_allclose(
        predictions.probabilities, trained.model.predict(files).probabilities, atol=1e-5
    )


def test_activations_by_name(trained):
    model, x = trained.model, digits()["x_test"][:5]
    found = model.activations(x)
    assert {k: v.shape for k, v in found.items()} == {
        "stage1": (5, 28, 28, 8),
        "stage2": (5, 14, 14, 16),
        "features": (5, 16),
    }
    head = model.variables["params"]["head"]
    logits = model.spec.calibration.apply(found["features"] @ head["kernel"] + head["bias"])
    np.testing.assert_allclose(logits, model.logits(x), atol=1e-5)
    with pytest.raises(UserError, match="Did you mean 'features'"):
        model.activations(x, "feature")


def test_other_data_is_labelled_by_name(trained, digit_folders, tmp_path):
    shutil.copytree(digit_folders / "test" / "zero", tmp_path / "zero")
    scores, stored = trained.model.evaluate(tmp_path), trained.results["test"]
    assert scores["confusion_matrix"] == [[0, 0, 0], [0, 0, 0], stored["confusion_matrix"][2]]
    shutil.copytree(digit_folders / "test" / "one", tmp_path / "nine")
    with pytest.raises(UserError, match="training lacks: 'nine'"):
        trained.model.evaluate(tmp_path)


def test_a_carved_test_split_never_takes_in_training_examples(tmp_path):
    data = digits(train=100)
    folder = write_folders(tmp_path / "data", data["x_train"], data["y_train"])
    run = cnn_jax.train(tiny_config(), tmp_path / "run", data=folder)
    shutil.copytree(folder, tmp_path / "copy")
    for given in (None, folder, tmp_path / "copy"):
        assert run.model.evaluate(given)["count"] == run.results["test"]["count"] == 15
    Path(run.model.examples(split="train").name(0)).unlink()
    assert run.model.evaluate() == run.model.evaluate(tmp_path / "copy")
    assert run.model.evaluate(split="all")["count"] == 99
