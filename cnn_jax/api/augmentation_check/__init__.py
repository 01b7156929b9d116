"""Validation of the augmentations that the automatic config proposes.

A linear classifier on fixed features is fitted to augmented images and scored on held-out, unchanged ones. An
augmentation that changes labels makes it worse than the same classifier fitted to unchanged images. The check
uses no test example, and does not depend on the run's seed.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnn_jax import hosts
from cnn_jax.api.augmentation_check import features, samples
from cnn_jax.api.augmentation_check.ridge import Accuracy, cross_validate
from cnn_jax.api.design import Design
from cnn_jax.data.source import Source
from cnn_jax.models import network
from cnn_jax.settings import AugmentSettings, Settings
from cnn_jax.specs import InputSpec
from cnn_jax.training.devices import Devices

# As config.json records it: key, value, kept, and the accuracy with and without the augmentation.
Check = dict[str, Any]

CHECKED_KEYS = ("flip", "shift", "crop", "rotation")
FALLBACK_VALUES = {("rotation", 180.0): 10.0}  # tried when the proposed value is rejected
# An augmentation is rejected if, by more than so many standard errors, it multiplies the error rate by more
# than MAX_ERROR_RATIO, takes more than MAX_RELATIVE_DROP of the accuracy's margin over chance, or lowers one
# class's recall by more than MAX_RECALL_DROP. Added variance alone costs a linear classifier less than that.
MAX_ERROR_RATIO = 2.0
MAX_RELATIVE_DROP = 0.25
MAX_RECALL_DROP = 0.25
Z_SCORE = 2.0
RECALL_Z_SCORE = 3.5


def check_augmentations(
    settings: Settings,
    overrides: Mapping[str, Any],
    train: Source,
    net: Design,
    backbone: network.Variables,
    devices: Devices,
) -> list[Check]:
    """Return a check for each augmentation in `settings` that the user did not set in `overrides`."""
    proposals = {
        key: getattr(settings.augment, key)
        for key in CHECKED_KEYS
        if getattr(settings.augment, key) != getattr(AugmentSettings(), key)
        and f"augment.{key}" not in overrides
    }
    is_segmentation = train.task == "segmentation"
    if not proposals or (settings.transfer.mode == "probe" and not is_segmentation):
        return []
    spec = net.spec.input
    if is_segmentation:
        sample = samples.sample_patches(train, spec, settings.model.get("shrink", 1))
        spec = dataclasses.replace(spec, shape=(samples.PATCH_SIZE, samples.PATCH_SIZE, spec.shape[-1]))
    else:
        sample = samples.sample_images(train, spec)
    if len(np.unique(sample.targets)) < 2:  # the loader reports the unreadable files
        return []
    if backbone and not is_segmentation:
        checks = validate_proposals(
            proposals, sample, spec, features.create_backbone_extractor(net, backbone, devices), 1
        )
    else:
        extract_features = functools.partial(features.compute_random_features, spec=spec)
        checks = validate_proposals(proposals, sample, spec, extract_features, features.RANDOM_FEATURE_COPIES)
    return hosts.from_leader(lambda: checks)


def apply_checks(settings: Settings, overrides: Mapping[str, Any], checks: list[Check]) -> Settings:
    """Return `settings` with each checked augmentation at the value that was kept, or else turned off."""
    values = {
        check["key"]: check["value"] if check["kept"] else getattr(AugmentSettings(), check["key"])
        for check in checks
        if f"augment.{check['key']}" not in overrides
    }
    return dataclasses.replace(settings, augment=dataclasses.replace(settings.augment, **values))


def validate_proposals(
    proposals: Mapping[str, Any],
    sample: samples.Sample,
    spec: InputSpec,
    extract_features: features.FeatureExtractor,
    copy_count: int,
) -> list[Check]:
    """Check all `proposals` together, and if that fails each alone. They are fields of `AugmentSettings`."""
    clean_features = extract_features(sample.images)
    baseline_scores = cross_validate(clean_features[None], clean_features, sample.targets, sample.units)
    baseline = Accuracy.from_scores(baseline_scores, sample.targets)
    margin = baseline.value - 1 / len(np.unique(sample.targets))
    max_drop = min((MAX_ERROR_RATIO - 1) * (1 - baseline.value), MAX_RELATIVE_DROP * margin)

    def create_check(key: str, value: Any, kept: bool, accuracy: float | None) -> Check:
        accuracies = {"accuracy": accuracy, "baseline_accuracy": round(baseline.value, 4)}
        return {"key": key, "value": value, "kept": kept, **accuracies}

    def validate(values: Mapping[str, Any]) -> list[Check]:
        settings = AugmentSettings(**values)
        copies = [
            extract_features(features.augment_images(sample.images, settings, spec, seed))
            for seed in range(copy_count)
        ]
        scores = cross_validate(np.stack(copies), clean_features, sample.targets, sample.units)
        kept = not _is_harmful(baseline_scores.astype(int) - scores, sample.targets, max_drop)
        accuracy = round(Accuracy.from_scores(scores, sample.targets).value, 4)
        return [create_check(key, value, kept, accuracy) for key, value in values.items()]

    if margin <= Z_SCORE * baseline.standard_error:  # at chance, the classifier cannot vouch for anything
        return [create_check(key, value, False, None) for key, value in proposals.items()]
    joint_checks = validate(proposals)
    if joint_checks[0]["kept"]:
        return joint_checks
    checks = []
    for key, value in proposals.items():
        checks += validate({key: value}) if len(proposals) > 1 else joint_checks
        if not checks[-1]["kept"] and (key, value) in FALLBACK_VALUES:
            checks += validate({key: FALLBACK_VALUES[key, value]})
    return checks


def _is_harmful(drops: np.ndarray, targets: np.ndarray, max_drop: float) -> bool:
    """`drops` holds 1 where only the baseline is right, and -1 where only the baseline is wrong."""
    drop = Accuracy.from_scores(drops, targets)
    if drop.value > max(max_drop, Z_SCORE * drop.standard_error):
        return True
    class_sizes = np.maximum(np.bincount(targets), 1)
    net_drops = np.bincount(targets, drops)
    is_significant = net_drops > RECALL_Z_SCORE * np.sqrt(
        np.bincount(targets, np.abs(drops))
    )  # McNemar's test
    return bool((is_significant & (net_drops > MAX_RECALL_DROP * class_sizes)).any() and drop.value > 0)
