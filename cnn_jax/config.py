"""Finding configs by name or path. A config is a Python file whose `get_config()` returns a ConfigDict."""

import ast
import dataclasses
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from cnn_jax.errors import UserError, missing, unknown
from cnn_jax.settings import Settings, check_key
from cnn_jax.storage import migrations

ConfigLike: TypeAlias = str | os.PathLike[str] | ConfigDict | Mapping[str, Any]

AUTO = "auto"  # stands for the config that `train` chooses from the data

# A wheel holds the configs and the experiments inside the package; a clone holds them beside it.
_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent


def get_config(config: ConfigLike | None = None, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A complete config that is yours to edit.

    Args:
        config: a built-in name, a Python file, a run's config.json, or nested values. Keys that it leaves
            out get their defaults.
        overrides: dotted keys to change, as in `{"train.epochs": 3}`.
    """
    if isinstance(config, str | os.PathLike):
        path = _find(os.fspath(config))
        config = _run(path) if path.suffix == ".py" else _recorded(path)
    for key in overrides or {}:
        check_key(key)
    values = _as_dict(read_settings(config or {})) | dict(overrides or {})
    result = ConfigDict(_as_dict(Settings.from_dict(values))).lock()
    result.model.unlock()  # its keys depend on the model
    return result


def read_settings(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """The checked, typed form of a config."""
    return Settings.from_dict(config.to_dict() if isinstance(config, ConfigDict) else config)


def built_in(kind: str = "configs") -> dict[str, str]:
    """The name of each of the `configs` or `experiments`, with the first line of its description."""
    return {
        path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for path in sorted((_ROOT / kind).glob("[!_]*.py"))
    }


def _as_dict(settings: Settings) -> dict[str, Any]:
    # `asdict` would take a user's Linen module apart, since that is a dataclass too.
    return dataclasses.asdict(dataclasses.replace(settings, model={})) | {"model": dict(settings.model)}


def _find(name: str) -> Path:
    if name in built_in():
        return _ROOT / "configs" / f"{name}.py"
    if name == AUTO:
        raise UserError(
            "auto is chosen from the data, by train. In Python, change it with train(overrides=...)."
        )
    path = Path(name).expanduser()
    if not path.suffix and len(path.parts) <= 1:
        raise unknown("config", name, built_in())
    if not path.exists():
        raise missing("config file", path, built_in())
    if path.suffix not in (".py", ".json"):
        raise UserError(
            f"{path} is not a config: give a Python file, a run's config.json, "
            f"or a name from `cnn-jax list configs`."
        )
    return path.resolve()


def _recorded(path: Path) -> Mapping[str, Any]:
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a run's config.json ({error}).") from error
    if "found" not in config:  # written by hand
        return config
    return config | migrations.find_implied_values(config)


def _run(path: Path) -> ConfigDict | Mapping[str, Any]:
    spec = importlib.util.spec_from_file_location(f"cnn_jax_config_{path.stem}", path)
    assert spec and spec.loader
    # Linen modules are dataclasses, which look their defining module up in sys.modules.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        config = module.get_config() if hasattr(module, "get_config") else None
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{place}: {type(error).__name__}: {' '.join(str(error).split())}") from error
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(f"{path} must define get_config(), which returns a config.")
    return config
