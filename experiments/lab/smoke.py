"""The smoke scale: a few small examples, and a few plain steps of a tiny network."""

from typing import Any

import cnn_jax

_MOST_SIDE = 16
_TRAINING = {"epochs": 1, "batch_size": 8, "optimizer": "sgd", "muon_step": 0.0}
_MODEL = {
    "widths": lambda widths: (4,) * len(widths[:1]),
    "width": lambda _: 8,
    "depths": lambda _: (1,),
    "depth": lambda _: 1,
}


def data_options(options: dict[str, Any]) -> dict[str, Any]:
    side = min(options.get("image_size", 0), _MOST_SIDE)
    return options | {"train": 40, "validation": 20, "test": 20, "image_size": side}


def shrunk(config: Any) -> Any:
    keys: dict[str, Any] = {f"train.{key}": value for key, value in _TRAINING.items()}
    keys |= {f"model.{key}": _MODEL[key](config.model[key]) for key in _MODEL if key in config.model}
    return cnn_jax.get_config(config, keys | {"data.image_size": min(config.data.image_size, _MOST_SIDE)})
