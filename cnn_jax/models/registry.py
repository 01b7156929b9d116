"""From a model's name and options to a Linen module, and back."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import linen as nn

from cnn_jax.errors import UserError, unknown
from cnn_jax.models import module_checks, train_flags
from cnn_jax.models.new_head import NewHead
from cnn_jax.models.unet import UNetOn
from cnn_jax.specs import Architecture, Presets, frozen

OwnModule = nn.Module | type[nn.Module]

# Every file in this folder that defines MODELS adds its names.
MODELS: Presets = {
    name: preset
    for file in pkgutil.iter_modules([str(Path(__file__).parent)])
    if file.name != "registry"
    for name, preset in getattr(importlib.import_module(f"cnn_jax.models.{file.name}"), "MODELS", {}).items()
}

_OPAQUE = "python:"  # marks an option that JSON cannot hold, such as a function


def create(
    section: Mapping[str, Any], input_shape: tuple[int, ...], outputs: int
) -> tuple[nn.Module, Architecture]:
    """The network that a config's `model` section asks for, sized for the data."""
    options = frozen(dict(section))
    name, own = str(options.pop("name")), options.pop("module", None)
    if own is None:
        cls, preset = _preset(name)
        fitted = cls.options_for(input_shape) if hasattr(cls, "options_for") else {}
        preset = fitted | preset
    else:
        cls, preset = _take_apart(own)
        name = cls.__name__

    options = checked_options(name, options, own)
    if "num_classes" in _fields(cls):
        options["num_classes"] = outputs
    try:
        module = cls(**_get_required_flags(cls) | preset | options)
    except TypeError as error:
        raise UserError(f"Cannot build {name}: {error}. Pass an instance, or set the option.") from error
    module_checks.check_trainable(module, input_shape)
    return module, Architecture(name, _options(module), custom=own is not None)


def checked_options(name: str, options: Mapping[str, Any], own: OwnModule | None = None) -> dict[str, Any]:
    """Refuses an option that the model lacks, and for a built-in model a value of the wrong kind."""
    fields = _fields(_preset(name)[0] if own is None else _take_apart(own)[0])
    fields.pop("num_classes", None)
    if strangers := [key for key in options if key not in fields]:
        raise unknown(
            f"{name} option", f"model.{strangers[0]}", [f"model.{key}" for key in ("name", *fields)]
        )
    if own is not None:
        return dict(options)
    return {key: _like_default(key, frozen(value), fields[key].default) for key, value in options.items()}


def rebuild(architecture: Architecture, own: OwnModule | None = None) -> nn.Module:
    """The network of a checkpoint. Code is never taken from a file, so a user's module must be passed in."""
    if architecture.head:
        cut = UNetOn if "taps" in architecture.head else NewHead
        return cut(backbone=rebuild(dataclasses.replace(architecture, head={}), own), **architecture.head)
    name, options = architecture.name, frozen(architecture.options)
    if not architecture.custom:
        return _preset(name)[0](**options)
    if own is None:
        raise UserError(
            f"This run trained your own module {name}, and checkpoints hold no code. Load it with "
            f"cnn_jax.load(workdir, module={name}), or add --config=FILE.py, the config that defines it."
        )

    cls, given = _take_apart(own)
    plain = {key: value for key, value in options.items() if _OPAQUE not in repr(value)}
    try:
        module = cls(**plain | given | {key: plain[key] for key in plain.keys() & {"num_classes"}})
    except TypeError as error:
        raise UserError(f"This run trained {name}, which {cls.__name__} does not fit: {error}.") from error
    found = _options(module)
    flag_fields = train_flags.get_flag_fields(module, False)  # set for each call, so any value will do
    if changed := [key for key in options if key not in flag_fields and found.get(key) != options[key]]:
        raise UserError(
            f"This run trained {name} with {changed[0]}={options[changed[0]]!r}, not "
            f"{found.get(changed[0])!r}. Pass an instance built as it was for training."
        )
    return module


def segments(architecture: Architecture) -> bool:
    """Whether a built-in network gives a class for each pixel."""
    if architecture.head:
        return "taps" in architecture.head
    return not architecture.custom and getattr(_preset(architecture.name)[0], "segments", False)


def describe(name: str) -> str:
    """A built-in model in one line: its class, with the options that the name stands for."""
    cls, preset = _preset(name)
    options = {key: preset.get(key, f.default) for key, f in _fields(cls).items() if key != "num_classes"}
    return f"{cls.__name__}({', '.join(f'{key}={value}' for key, value in options.items())})"


def option_names(model: str | OwnModule) -> set[str]:
    """The options of a user's module, or of a built-in model by its name."""
    if isinstance(model, str):
        return set(_fields(MODELS[model][0])) if model in MODELS else set()
    return set(_fields(_take_apart(model)[0]))


def _preset(name: str) -> tuple[Any, dict[str, Any]]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def _take_apart(own: OwnModule) -> tuple[Any, dict[str, Any]]:
    if isinstance(own, nn.Module):
        return type(own), {key: getattr(own, key) for key in _fields(own)}
    if isinstance(own, type) and issubclass(own, nn.Module):
        return own, {}
    raise UserError(f"A model of your own must be a flax.linen.Module, class or instance, not {own!r}.")


def _fields(module: Any) -> dict[str, dataclasses.Field]:
    return {f.name: f for f in dataclasses.fields(module) if f.init and f.name not in ("name", "parent")}


def _get_required_flags(cls: Any) -> dict[str, bool]:
    """Return the inference value of each train flag field that has no default."""
    required_names = [
        name for name, f in _fields(cls).items() if f.default is f.default_factory is dataclasses.MISSING
    ]
    return train_flags.assign_flags(required_names, False)


def _options(module: nn.Module) -> dict[str, Any]:
    # All of them, so that a stored run is unaffected when a default changes.
    return {key: _plain(getattr(module, key)) for key in _fields(module)}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return tuple(_plain(item) for item in value)
    if isinstance(value, nn.Module):
        return f"{_OPAQUE}{type(value).__name__}{_options(value)}"
    return _OPAQUE + getattr(value, "__name__", type(value).__name__)


def _like_default(key: str, value: Any, default: Any) -> Any:
    """Check a built-in model's option. Its whole numbers are all sizes, so they are positive."""

    def is_size(item: Any) -> bool:
        return type(item) is int and item > 0

    if isinstance(default, tuple):
        value = value if isinstance(value, tuple) else (value,)
        fits, wanted = all(map(is_size, value)), "positive whole numbers, such as 32,64"
    elif type(default) is int:
        fits, wanted = is_size(value), "a positive whole number"
    else:
        fits = type(value) is type(default) or (type(default), type(value)) == (float, int)
        wanted = f"a value like {default!r}"
    if not fits:
        raise UserError(f"Config key model.{key} takes {wanted}, not {value!r}.")
    return value
