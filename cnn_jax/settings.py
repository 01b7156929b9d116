"""Every config key, with its type, default and range. docs/config.md says what each one does."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cnn_jax.errors import UserError, nearest, unknown


def _number(default: Any, low: float = 0, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _choice(default: str, *others: str) -> Any:
    return field(default=default, metadata={"choices": (default, *others)})


@dataclass(frozen=True)
class DataSettings:
    source: str = ""
    task: str = _choice("auto", "classification", "regression", "segmentation")
    layout: str = _choice("auto", "class_directories", "subject_directories", "file_names", "masks", "table")
    image_directory: str = ""
    mask_directory: str = ""
    sheet_name: str = ""
    decimal_mark: str = _choice("auto", "point", "comma")
    label_case: str = _choice("auto", "merge", "keep")
    array_axes: str = ""
    path_column: str = ""
    target_columns: str = ""
    split_column: str = ""
    group_column: str = ""
    ignore_label: int = _number(-1, low=-1, high=65535)
    mask_values: str = _choice("auto", "classes", "binary")
    background_class: str = ""
    drop_copies: bool = True
    normalization: str = _choice("auto", "dataset", "percentile")
    legacy_decoding: bool = False
    white_level: float = _number(0.0)
    resize: str = _choice("auto", "stretch", "pad")
    image_size: int = _number(0, high=8192)
    max_image_size: int = _number(224, low=1, high=8192)
    train_split: str = ""
    validation_split: str = ""
    test_split: str = ""
    shuffle_slices: bool = True
    validation_fraction: float = _number(0.1, high=0.5)
    test_fraction: float = _number(0.15, low=0.001, high=0.5)
    split_seed: int = _number(0, high=2**31 - 1)
    tfds_dir: str = ""
    resident_gb: float = _number(2.0)
    random_crop: float = _number(0.0, high=1)
    cache_side: int = _number(0, high=8192)


@dataclass(frozen=True)
class AugmentSettings:
    flip: bool = False
    flip_vertical: bool = False
    shift: float = _number(0.0)
    crop: float = _number(1.0, low=0.01, high=1)
    rotation: float = _number(0.0, high=180)
    brightness: float = _number(0.0, high=1)
    contrast: float = _number(0.0, high=1)
    saturation: float = _number(0.0, high=1)
    hue: float = _number(0.0, high=0.5)
    cutout: float = _number(0.0)
    mixup: float = _number(0.0)
    test_flip: bool = False
    test_shift: int = _number(0)


@dataclass(frozen=True)
class TrainSettings:
    epochs: int = _number(10)
    batch_size: int = _number(64, low=1)
    accumulate: int = _number(1, low=1)
    remat: bool = False
    optimizer: str = _choice("adamw", "sgd", "muon")
    learning_rate: float = _number(1e-3, low=1e-12)
    momentum: float = _number(0.9, high=0.9999)
    muon_step: float = _number(0.0, high=1)
    weight_decay: float = _number(0.0)
    schedule: str = _choice("cosine", "linear", "constant")
    warmup: float = _number(0.1, high=1)
    label_smoothing: float = _number(0.0, high=1)
    balance: bool = True
    calibrate: bool = True
    clip_norm: float = _number(0.0)
    start_scale: float = _number(1.0, low=0.1, high=1)
    start_share: float = _number(0.5, high=0.95)
    precision: str = _choice("float32", "bfloat16")
    parallel: str = _choice("jit", "pmap")
    eval_every_epochs: int = _number(1, low=1)
    keep: str = _choice("best", "last")
    log_every_steps: int = _number(50, low=1)
    checkpoint_every_seconds: float = _number(300.0)
    report: bool = True


@dataclass(frozen=True)
class TransferSettings:
    source: str = ""
    mode: str = _choice("none", "probe", "finetune", "lora")
    min_image_size: int = _number(128, low=1, high=8192)
    layer: str = "features"
    grid: int = _number(1, high=8192)
    penalty: float = _number(0.0)
    stages: int = _number(0)
    backbone_rate: float = _number(1.0, low=1e-6, high=1)
    rate_decay: float = _number(0.8, low=0.01, high=1)
    update_statistics: bool = False
    probe_fallback: bool = True
    rank: int = _number(0, high=1024)


@dataclass(frozen=True)
class Settings:
    """A checked config. `model` holds `name` and that model's own options, which the model checks."""

    seed: int = _number(0, high=2**31 - 1)
    model: dict[str, Any] = field(default_factory=lambda: {"name": "vgg"})
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    transfer: TransferSettings = TransferSettings()

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> "Settings":
        """Check `config`, which may leave keys out, and may give them dotted."""
        config = {key: value for key, value in config.items() if key != "found"}  # config.json's notes
        nested = {key: value for key, value in config.items() if "." not in key}
        for key in [key for key in config if key not in nested]:
            check_key(key)
            section, _, name = key.partition(".")
            nested[section] = {**nested.get(section, {}), name: config[key]}
        return _section(cls, nested, "")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one dictionary with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


KEYS = tuple(flatten(dataclasses.asdict(Settings())))


def check_key(key: str) -> None:
    """Refuse a dotted key that is neither a setting nor a model's option."""
    if key in KEYS or (key.startswith("model.") and key.count(".") == 1):
        return
    # The right name in the wrong section is as likely as a slip of the finger.
    by_name = {known.rpartition(".")[2]: known for known in reversed(KEYS)} | {"lr": "train.learning_rate"}
    if name := nearest(key.rpartition(".")[2], by_name):
        raise UserError(f"Unknown config key {key!r}. Did you mean {by_name[name]!r}?")
    raise unknown("config key", key, KEYS)


def _section(cls: Any, values: Any, prefix: str) -> Any:
    if not isinstance(values, Mapping):
        raise UserError(f"Config key {prefix[:-1]} is a section: set one of its keys, not {values!r}.")
    fields = {known.name: known for known in dataclasses.fields(cls)}
    for key in flatten({name: value for name, value in values.items() if name not in fields}, prefix):
        check_key(key)
    return cls(
        **{name: _value(fields[name], values[name], prefix + name) for name in fields if name in values}
    )


def _value(known: dataclasses.Field, value: Any, key: str) -> Any:
    kind: Any = known.type
    if dataclasses.is_dataclass(kind):
        return _section(kind, value, f"{key}.")
    if key == "model":
        if not isinstance(value, Mapping):
            raise UserError(f"Config key model is a section: set model.name to {value!r}.")
        return Settings().model | dict(value)

    accepted, wanted = _TYPES[kind]
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise UserError(f"Config key {key} takes {wanted}, not {value!r}.")
    if "choices" in known.metadata and value not in known.metadata["choices"]:
        raise unknown(key, value, known.metadata["choices"])
    if "range" in known.metadata:
        low, high = known.metadata["range"]
        if not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UserError(f"Config key {key} must be {allowed}, not {value}.")
    return kind(value)


_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "text"),
}
