"""The config for a run that names none. docs/own-data.md gives the rules."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnn_jax.config import get_config, read_settings
from cnn_jax.data import crops, masks, preprocess, symmetry
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings, Settings
from cnn_jax.specs import InputSpec

Changes = dict[str, Any]

_SMALL, _SMALL_GREY = 16, 32  # images up to these sides have little in common with photographs
_PLENTY, _PLENTY_SIDE = 20_000, 64  # so many images up to this side teach a network enough on their own
_STARVED = 20  # examples of a class
_THINNEST = 8  # pixels, that a mask's thinnest class should stay across when the images are shrunk
_TESTED, _MOST_CLASSES_TESTED = 250, 20  # images of each class, for whether the data has an up
_LEAST_STEPS, _LEAST_EPOCHS, _VALIDATIONS = 330, 4, 2


def choose(train: Source, data: DataSettings, overrides: Mapping[str, Any], own_module: bool) -> Settings:
    """A built-in config, changed to suit the data, and then by the overrides."""
    found = preprocess.infer(train, dataclasses.replace(data, image_size=0), rough=True)
    pretrained = _pretrained(train, found, overrides, own_module)
    if train.task == "segmentation":
        unet = overrides.get("model.name", "unet") == "unet" and not own_module
        name, changes = "unet", _for_masks(train, found, pretrained, unet)
    elif pretrained and "transfer.mode" not in overrides and _starved(train):
        name, changes = "probe", {}
    elif pretrained:
        name, changes = overrides.get("transfer.mode", "finetune"), _for_finetuning(train, found)
    else:
        name, changes = "scratch", _from_scratch(train, found)
    if "train.optimizer" in overrides and name in ("unet", "scratch"):  # their rates are Muon's
        plain = dataclasses.asdict(Settings().train)
        changes |= {
            f"train.{key}": plain[key] for key in ("muon_step", "learning_rate", "momentum", "warmup")
        }
    return read_settings(get_config(name, {"data.task": train.task} | changes | dict(overrides)))


def with_epochs(settings: Settings, train: Source, spec: InputSpec) -> Settings:
    """`train.epochs=0` is enough for a few hundred steps, with only a few validations among them."""
    if settings.train.epochs:
        return settings
    size = crops.crop_counts(train.targets, spec.shape).sum() if train.task == "segmentation" else len(train)
    epochs = max(_LEAST_EPOCHS, round(_LEAST_STEPS / math.ceil(size / settings.train.batch_size)))
    every = max(settings.train.eval_every_epochs, math.ceil(epochs / _VALIDATIONS))
    return dataclasses.replace(
        settings, train=dataclasses.replace(settings.train, epochs=epochs, eval_every_epochs=every)
    )


def _pretrained(train: Source, found: InputSpec, overrides: Mapping[str, Any], own_module: bool) -> bool:
    source, mode = overrides.get("transfer.source"), overrides.get("transfer.mode")
    if source is not None or mode is not None:
        return source != "" and mode != "none"
    # With masks, an option such as model.width is the decoder's.
    options = train.task != "segmentation" and any(key.startswith("model.") for key in overrides)
    if own_module or "model.name" in overrides or options or len(found.shape) == 2:
        return False
    side = max(found.shape[:2])
    if train.task == "segmentation":
        return side > _PLENTY_SIDE
    small = side <= (_SMALL_GREY if found.shape[-1] == 1 else _SMALL)
    return not small and not (side <= _PLENTY_SIDE and len(train) >= _PLENTY)


def _starved(train: Source) -> bool:
    """Whether half of the classes are rare and so small that fine-tuning would learn them by heart."""
    if train.task != "classification":
        return False
    sizes = train.class_sizes
    return bool(np.mean((sizes < _STARVED) & (5 * sizes < sizes.max())) >= 0.5)


def _for_finetuning(train: Source, found: InputSpec) -> Changes:
    changes = _epochs(len(train), examples=15_000, least=2, most=12) | {"augment.shift": 0.0}
    changes["transfer.min_image_size"] = max(128, math.ceil(max(found.shape[:-1]) / 32) * 32)  # rounded up
    # A flip can turn a b into a d, and any change can move a number, so those are the user's to ask for.
    if train.task == "classification" and len(found.shape) == 3:
        changes |= {"augment.crop": 0.6, "augment.rotation": 180.0 if _has_no_up(train, found) else 10.0}
    return changes


def _from_scratch(train: Source, found: InputSpec) -> Changes:
    changes = _epochs(len(train), examples=60_000, least=8, most=60) | {"train.label_smoothing": 0.0}
    changes |= {"train.keep": "last", "data.max_image_size": 64 if len(train) >= _PLENTY else 128}
    if len(found.shape) == 2:
        changes |= {"model.name": "signal_cnn", "train.learning_rate": 0.01}
    # Where a signal has its peaks is often what tells the classes apart.
    return changes | ({"augment.shift": 0.0} if train.task == "regression" or len(found.shape) == 2 else {})


def _for_masks(train: Source, found: InputSpec, pretrained: bool, unet: bool) -> Changes:
    """Only the built-in `unet` can be told to shrink its images."""
    sample = []
    for index in np.random.default_rng(0).permutation(len(train))[:16]:
        try:
            sample.append(masks.load_class_indices(train.mask(index), train.classes, train.labels.colors))
        except UserError:  # the loader names them all
            continue
    changes: Changes = {"transfer.source": get_config("probe").transfer.source} if pretrained else {}
    if not sample:
        return changes
    shape, room = found.shape, int(np.median([min(mask.shape) for mask in sample])) // preprocess.CROP_SIDE
    if unet and (shrink := min(int(_thinnest(sample) / _THINNEST), room, 8)) > 1:
        shape = (shrink * preprocess.CROP_SIDE,) * 2
        changes |= {"model.shrink": shrink, "data.image_size": shape[0]}
    changes |= _epochs(crops.crop_counts(train.targets, shape).sum(), examples=5000, least=4, most=100)
    return changes | {"train.batch_size": 8, "augment.flip": symmetry.has_no_side(sample, len(train.classes))}


def _epochs(size: int, examples: int, least: int, most: int) -> Changes:
    epochs = int(np.clip(round(examples / size), least, most))
    return {"train.epochs": epochs, "train.eval_every_epochs": math.ceil(epochs / 6)}


def _has_no_up(train: Source, found: InputSpec) -> bool:
    if len(train.classes) > _MOST_CLASSES_TESTED or max(found.shape[:2]) > 1.4 * min(found.shape[:2]):
        return False
    order = np.random.default_rng(0).permutation(len(train))
    rows = np.concatenate(
        [order[train.targets[order] == label][:_TESTED] for label in range(len(train.classes))]
    )
    small = dataclasses.replace(found, shape=(48, 48, found.shape[-1]), pad=False)
    pictures, failures = preprocess.prepare_all(train.read(rows), small)
    return not failures and symmetry.has_no_up(pictures.mean(-1) / (pictures.std() or 1), train.targets[rows])


def _thinnest(sample: list[np.ndarray]) -> float:
    """The least, over the classes, of the mean length of their unbroken runs along rows and columns."""
    size = max(mask.max() for mask in sample) + 2
    pixels = sum(np.bincount(mask.ravel() + 1, minlength=size) for mask in sample)
    runs = sum(
        np.bincount(lines[np.diff(lines, prepend=-2) != 0] + 1, minlength=size)
        for mask in sample
        for lines in (mask, mask.T)
    )
    return min((2 * n / count for n, count in zip(pixels[1:], runs[1:], strict=True) if count), default=0)  # type: ignore[index]
