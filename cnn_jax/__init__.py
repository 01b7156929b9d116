"""From images to a trained, measured and explained convolutional network.

import cnn_jax

run = cnn_jax.train("mnist_sample", "runs/demo")
model = cnn_jax.load("runs/demo")
model.predict("digit.png").labels
"""

import importlib
from typing import TYPE_CHECKING, Any

from cnn_jax.errors import UserError

if TYPE_CHECKING:
    from cnn_jax import interpret, layers, models, plots
    from cnn_jax.api import (
        Comparison,
        Embeddings,
        Estimates,
        Explanation,
        Inspection,
        Masks,
        Model,
        Predictions,
        Run,
        Summary,
        compare,
        explain,
        inspect,
        join,
        load,
        load_data,
        summary,
        train,
    )
    from cnn_jax.config import get_config

__all__ = [
    "Comparison",
    "Embeddings",
    "Estimates",
    "Explanation",
    "Inspection",
    "Masks",
    "Model",
    "Predictions",
    "Run",
    "Summary",
    "UserError",
    "compare",
    "explain",
    "get_config",
    "inspect",
    "interpret",
    "join",
    "layers",
    "load",
    "load_data",
    "models",
    "plots",
    "summary",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `cnn-jax --help` does not wait for JAX.
    if name not in __all__:
        raise AttributeError(f"module 'cnn_jax' has no attribute {name!r}")
    if name in ("interpret", "layers", "models", "plots"):
        return importlib.import_module(f"cnn_jax.{name}")
    return getattr(importlib.import_module("cnn_jax.config" if name == "get_config" else "cnn_jax.api"), name)


def __dir__() -> list[str]:
    return __all__
