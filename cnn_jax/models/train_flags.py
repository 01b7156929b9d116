"""The call arguments and fields by which a Linen module is told whether it is training."""

import dataclasses
import enum
import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any

from flax import linen as nn

NO_DEFAULT = inspect.Parameter.empty

# Names without their filler words, so that "train" also stands for is_train, trainMode and phase_train.
_FILLER_WORDS = {"is", "in", "use", "mode", "phase", "flag"}
_TRUE_IN_TRAINING = {"train", "training", "update_stats", "update_batch_stats", "enable_dropout"}
_TRUE_IN_INFERENCE = {
    "deterministic",
    "running_average",
    "running_stats",
    "inference",
    "eval",
    "evaluate",
    "evaluating",
    "evaluation",
    "test",
    "testing",
}
_MODE_WORDS = _TRUE_IN_TRAINING | _TRUE_IN_INFERENCE


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a snake_case or camelCase name."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@functools.cache
def get_training_value(name: str) -> bool | None:
    """Return the value that the flag `name` has in training, or None if `name` is not a known train flag."""
    stem = "_".join(word for word in split_words(name) if word not in _FILLER_WORDS)
    return stem in _TRUE_IN_TRAINING if stem in _MODE_WORDS else None


def assign_flags(names: Iterable[str], train: bool) -> dict[str, bool]:
    """Return the value, in the mode `train`, of each of `names` that is a known train flag."""
    return {name: train == get_training_value(name) for name in names if get_training_value(name) is not None}


def get_flag_arguments(module: nn.Module, train: bool) -> dict[str, Any]:
    """Return the keyword arguments that put `module` in training or inference mode."""
    names = [name for name, default in get_call_options(module).items() if not _is_text(default)]
    return assign_flags(names, train)


def get_flag_fields(module: nn.Module, train: bool) -> dict[str, bool]:
    """Return the field values that set the mode of a module whose `__call__` takes no train flag."""
    if get_flag_arguments(module, train):
        return {}
    names = [name for name, value in get_fields(module).items() if value is None or isinstance(value, bool)]
    return assign_flags(names, train)


def set_flag_fields(module: nn.Module, train: bool) -> nn.Module:
    """Return an unbound `module` with its train flag fields set, or those of its backbone if it is cut."""
    backbone = get_backbone(module)
    values = get_flag_fields(backbone, train)
    if not values:
        return module
    updated = backbone.clone(**values)  # type: ignore[arg-type]
    return updated if backbone is module else module.clone(backbone=updated)


def get_backbone(module: nn.Module) -> nn.Module:
    """Return the network that `module` cuts for transfer learning, or else `module`."""
    return module.backbone if getattr(module, "cuts_backbone", False) else module


def get_fields(module: nn.Module) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(module) if field.init]
    return {name: getattr(module, name) for name in names if name not in ("name", "parent")}


def get_call_options(module: nn.Module) -> dict[str, Any]:
    """Return the default of each named argument of `module.__call__` after the input.

    A `**kwargs` stands for the string constants in the method, which are the keys that it can look up, and
    for the arguments of the base class's method, to which it can forward them.
    """
    options: dict[str, Any] = {}
    for cls in type(module).__mro__:
        method = vars(cls).get("__call__")
        if method is None:
            continue
        _, *parameters = inspect.signature(method).parameters.values()
        for parameter in parameters[1:]:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                options.setdefault(parameter.name, parameter.default)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
        options = _find_keyword_lookups(method) | options
    return options


def find_ambiguous_flags(module: nn.Module) -> list[str]:
    """Return the arguments and fields that look like a train flag, but whose values cannot be inferred."""
    arguments = get_flag_arguments(module, True)
    names = [
        name
        for name, default in get_call_options(module).items()
        if name not in arguments and _may_be_flag_argument(name, default)
    ]
    for name, value in get_fields(module).items():
        # Beside a flag argument, a field such as use_running_average may be a second flag or a fixed option.
        is_second_flag = isinstance(value, bool) and get_training_value(name) is not None
        if name not in arguments and (_names_a_mode(value) or (arguments and is_second_flag)):
            names.append(name)
    return names


def _find_keyword_lookups(method: Any) -> dict[str, Any]:
    """Return the options that `method` appears to read from its `**kwargs`."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    strings = [constant for constant in getattr(code, "co_consts", ()) if isinstance(constant, str)]
    flags = [text for text in strings if text.isidentifier() and get_training_value(text) is not None]
    selectors = [text for text in strings if text in ("mode", "phase", "stage", "split")]
    if flags and selectors:  # as in kwargs.get("mode") == "train", where "train" is a value and not a key
        return {selectors[0]: flags[0]}
    return dict.fromkeys(flags)


def _may_be_flag_argument(name: str, default: Any) -> bool:
    if _is_text(default):
        return _names_a_mode(default)
    words = set(split_words(name))
    if words <= _FILLER_WORDS and words & {"mode", "phase"}:
        return True
    return bool(words & _MODE_WORDS) and (default is NO_DEFAULT or isinstance(default, bool | None))


def _is_text(value: Any) -> bool:
    return isinstance(value, str | enum.Enum)


def _names_a_mode(value: Any) -> bool:
    """Return whether `value` is a string such as "train", or an enum member such as Mode.EVAL."""
    text = value.name if isinstance(value, enum.Enum) else value
    return isinstance(text, str) and text.lower() in _MODE_WORDS - {"deterministic"}
