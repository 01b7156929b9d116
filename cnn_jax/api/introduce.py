"""What a run found in its data and what it chose, for the console, config.json and the report."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from cnn_jax import tasks
from cnn_jax.api.run_plan import RunPlan
from cnn_jax.data import preprocess
from cnn_jax.data.splits import Splits
from cnn_jax.errors import listing
from cnn_jax.models import network
from cnn_jax.settings import AugmentSettings, Settings
from cnn_jax.specs import format_shape


def create_config_notes(plan: RunPlan, dataset: Splits) -> dict[str, Any]:
    """Return `found` of config.json: what follows from the data and the code, and is no key."""
    optional_notes = {"augmentation_checks": plan.augmentation_checks, "implied": plan.implied_values}
    return {
        "task": dataset.task,
        "classes": dataset.classes,
        "input_shape": plan.net.spec.input.shape,
        "splits": {role: len(split) for role, split in dataset.by_role.items()},
        "columns": dict(dataset.by_role["train"].columns),
        "code": plan.provenance["code"],
        **{key: value for key, value in optional_notes.items() if value},
    }


def describe_run(plan: RunPlan, dataset: Splits) -> dict[str, str]:
    """Return a line for each heading."""
    source, net, settings, devices = plan.source, plan.net, plan.settings, plan.devices
    duplicate_count = plan.data.duplicate_count
    spec, train, transfer = net.spec, settings.train, settings.transfer
    columns = (
        f"{name!r} as the {key.partition('_')[0]}" for key, name in dataset.by_role["train"].columns.items()
    )
    sizes = (
        f"{len(split):,} {role}" + (f" ({dataset.origins[role]})" if role in dataset.origins else "")
        for role, split in dataset.by_role.items()
    )
    start = f"pretrained: {transfer.mode} from {transfer.source}" if transfer.source else "from scratch"
    decoder = "U-Net on " if "taps" in net.architecture.head else ""
    size, off = network.count(net.shapes["params"]), dataclasses.asdict(AugmentSettings())
    changes = [
        key if value is True else f"{key} {value:g}"
        for key, value in dataclasses.asdict(settings.augment).items()
        if value != off[key]
    ]
    ignored = settings.data.ignore_label if spec.task == "segmentation" else -1
    epochs = f"{train.epochs} epoch{'s' * (train.epochs > 1)}"
    input_shape = ("crops of " if spec.task == "segmentation" else "") + format_shape(spec.input.shape)
    background = f"; background {spec.background_class}" if spec.background_class else ""
    told = {
        "Data": str(source) if isinstance(source, str | Path) else "arrays",
        "Columns": ", ".join(columns),
        "Task": _task(dataset) + (f", ignoring {ignored}" if ignored >= 0 else "") + background,
        "Splits": ", ".join(sizes),
        "Groups": _describe_groups(dataset),
        "Copies": _describe_duplicates(duplicate_count),
        "Note": _untested(dataset),
        "Input": ", ".join(filter(None, (input_shape, preprocess.describe_input(spec.input)))),
        "Model": f"{decoder}{net.architecture.name}, {size:,} parameters, {start}",
        "Train": f"{epochs} in batches of {train.batch_size}, on {devices}",
        "Augment": ", ".join(changes) or "none",
        "Dropped": _describe_rejected_augmentations(plan.augmentation_checks),
        "Labels": _describe_decision_rule(dataset, settings),
    }
    if transfer.mode == "probe" and spec.task != "segmentation":
        told |= {"Train": f"a linear head, on {devices}", "Augment": "none"}
    return {heading: text for heading, text in told.items() if text}


def _describe_rejected_augmentations(checks: list[dict[str, Any]]) -> str:
    def format_name(check: dict[str, Any]) -> str:
        return check["key"] if check["value"] is True else f"{check['key']} {check['value']:g}"

    rejected = [check for check in checks if not check["kept"]]
    if rejected and rejected[0]["accuracy"] is None:
        names = ", ".join(map(format_name, rejected))
        return f"{names} (not validated, since a linear classifier is at chance on this data)"
    return ", ".join(
        f"{format_name(check)} (it takes a linear classifier's held-out accuracy from "
        f"{check['baseline_accuracy']:.0%} to {check['accuracy']:.0%})"
        for check in rejected
    )


def _describe_decision_rule(dataset: Splits, settings: Settings) -> str:
    """Empty if the label is the most probable class."""
    if dataset.task != "classification" or not (settings.train.balance and settings.train.calibrate):
        return ""
    targets = dataset.by_role["train"].targets
    calibration = tasks.Classification.of(dataset.classes, targets).calibrate(None, targets)
    return tasks.format_decision_rule(dataset.classes, calibration.decision_weights)


def _describe_duplicates(duplicate_count: int) -> str:
    return f"{duplicate_count:,} found, each kept in the split of its original" if duplicate_count else ""


def _describe_groups(dataset: Splits) -> str:
    groups = {role: split.groups for role, split in dataset.by_role.items() if split.groups is not None}
    if not groups:
        return ""
    counts = ", ".join(f"{len(np.unique(names)):,} {role}" for role, names in groups.items())
    ungrouped_roles = [role for role in dataset.by_role if role not in groups]
    if ungrouped_roles:
        return f"{counts}; {' and '.join(ungrouped_roles)} has none, so it is not checked for shared groups"
    return counts


def _untested(dataset: Splits) -> str:
    if dataset.task == "regression":
        return ""
    counts = dataset.by_role["test"].class_sizes
    absent = [name for name, count in zip(dataset.classes, counts, strict=True) if not count]
    return f"the test split has no {listing(absent, 5)}, of which its scores say nothing" if absent else ""


def _task(dataset: Splits) -> str:
    classes, train = dataset.classes, dataset.by_role["train"]
    if dataset.task == "regression":
        spans = (
            f"{name} ({min(x):g} to {max(x):g})" for name, x in zip(classes, train.targets.T, strict=True)
        )
        return f"regression of {listing(spans, 5)}"
    if dataset.task == "segmentation":
        shares = train.class_sizes / train.targets.sum()
        sizes = [f"{100 * share:.2g}%" if share < 0.995 else ">99%" for share in shares]
    else:
        sizes = [f"{count:,}" for count in train.class_sizes]
    each = (f"{name} ({size})" for name, size in zip(classes, sizes, strict=True))
    return f"{dataset.task}, {len(classes):,} classes: {listing(each, 10)}"
