import functools
import json

import numpy as np
import pytest
from helpers import digits

import cnn_jax
from cnn_jax.api import augmentation_check
from cnn_jax.api.augmentation_check.features import compute_random_features
from cnn_jax.api.augmentation_check.samples import Sample
from cnn_jax.settings import AugmentSettings, Settings
from cnn_jax.specs import InputSpec

SPEC = InputSpec((28, 28, 1), "uint8", 255.0, (0.3,), (0.3,))
SMALL_RUN = {"train.epochs": 3, "model.widths": (8,), "train.report": False}
LABELS = np.arange(240) % 2
ROWS, COLUMNS = np.indices((28, 28))


def render(shapes):
    noise = np.random.default_rng(0).normal(0, 10, np.shape(shapes))
    return np.clip(40 + 150 * np.array(shapes) + noise, 0, 255).astype(np.uint8)


def create_discs_labelled_by_position():
    rng = np.random.default_rng(0)
    return render([np.hypot(ROWS - rng.uniform(8, 20), COLUMNS - 13 - 2 * label) < 5 for label in LABELS])


def create_stripes_labelled_by_direction(count=240):
    phases = np.random.default_rng(0).uniform(0, 7, count)
    return [
        np.sin(ROWS + (2 * label - 1) * COLUMNS + phase) > 0
        for label, phase in zip(LABELS, phases, strict=False)
    ]


def get_verdicts(images, labels, **proposals):
    sample = Sample(images[..., None], labels, np.arange(len(labels)))
    extract_features = functools.partial(compute_random_features, spec=SPEC)
    checks = augmentation_check.validate_proposals(proposals, sample, SPEC, extract_features, 4)
    return [(check["key"], check["value"], check["kept"]) for check in checks]


def test_only_the_augmentation_that_changes_the_label_is_rejected():
    images = render(create_stripes_labelled_by_direction())
    assert get_verdicts(images, LABELS, flip=True, shift=0.1) == [("flip", True, False), ("shift", 0.1, True)]


def test_a_rejected_full_rotation_falls_back_to_a_small_one():
    data = digits(train=4000, classes=10)
    rows = np.flatnonzero(np.isin(data["y_train"], (6, 9)))[:240]
    verdicts = get_verdicts(data["x_train"][rows], 1 * (data["y_train"][rows] == 9), rotation=180.0)
    assert verdicts == [("rotation", 180.0, False), ("rotation", 10.0, True)]


def test_nothing_is_kept_without_evidence():
    assert get_verdicts(render(np.zeros((240, 28, 28))), LABELS, shift=0.1) == [("shift", 0.1, False)]


def test_the_users_own_value_is_never_changed():
    settings = Settings(augment=AugmentSettings(shift=0.2))
    checks = [{"key": "shift", "value": 0.1, "kept": False}]
    assert augmentation_check.apply_checks(settings, {"augment.shift": 0.2}, checks) == settings


def test_a_run_drops_shifts_when_position_is_the_label_and_resumes_with_that_choice(tmp_path, capsys):
    data = create_discs_labelled_by_position(), LABELS
    run = cnn_jax.train("auto", tmp_path, data=data, overrides=SMALL_RUN)
    assert "Dropped shift 0.1" in capsys.readouterr().err
    assert json.loads((tmp_path / "config.json").read_text())["augment"]["shift"] == 0
    assert cnn_jax.train("auto", tmp_path, data=data, overrides=SMALL_RUN).results == run.results


@pytest.mark.parametrize("direction_is_label", [True, False])
def test_masks_are_flipped_only_if_their_classes_survive(tmp_path, direction_is_label):
    stripes = np.array(create_stripes_labelled_by_direction(40))
    masks = np.broadcast_to(LABELS[:40, None, None], stripes.shape) if direction_is_label else stripes
    overrides = {"train.epochs": 1, "model.width": 4, "model.stages": 2, "train.report": False}
    cnn_jax.train("auto", tmp_path, data={"x": render(stripes), "masks": masks}, overrides=overrides)
    assert json.loads((tmp_path / "config.json").read_text())["augment"]["flip"] != direction_is_label
