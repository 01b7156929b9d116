"""The Python API. The command line is a thin layer over it."""

from cnn_jax.api.arrays import load_data
from cnn_jax.api.cluster import join
from cnn_jax.api.comparison import Comparison, compare
from cnn_jax.api.explanation import Explanation, explain
from cnn_jax.api.inspection import Inspection, inspect
from cnn_jax.api.model import Model, load
from cnn_jax.api.results import Embeddings, Estimates, Masks, Predictions
from cnn_jax.api.run import Run, train
from cnn_jax.api.summarize import Summary, summary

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
    "compare",
    "explain",
    "inspect",
    "join",
    "load",
    "load_data",
    "summary",
    "train",
]
