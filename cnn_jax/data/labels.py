"""Converts label values to class indices or to regression targets."""

import numpy as np

from cnn_jax.data.source import Labels, natural_order
from cnn_jax.errors import UserError

MAX_GRADE_COUNT = 20  # integers with at most this many distinct values are classes, as grades 0 to 4 are
# These mark a held-out example as unlabelled, unless training examples have them too.
PLACEHOLDER_LABELS = ("", "-1", "-", "nan", "none", "unknown")


def guess_task(values: np.ndarray, quantity: bool = False) -> str:
    """Infer the task from the labels of all splits. `quantity` says that their name implies no classes."""
    if values.dtype.kind not in "iuf" or is_one_hot(values):
        return "classification"
    if values.size > len(values) or (values != values.round())[np.isfinite(values)].any():
        return "regression"
    distinct_count = len(np.unique(values))
    # Class indices are not below -1, and most classes have more than one example.
    is_measurement = quantity or values.min() < -1 or 2 * distinct_count > len(values)
    return "regression" if distinct_count > MAX_GRADE_COUNT and is_measurement else "classification"


def interpret(values: np.ndarray, task: str, what: str, names: list[str] | None = None) -> Labels:
    """Return the labels for `task`. `names` are those of the class indices, or of the columns of numbers."""
    if task == "segmentation":
        raise UserError(
            f"Segmentation needs masks, and {what} has none. Put the images in images/ and their masks, "
            "under the same names, in masks/."
        )
    return (_encode_numbers if task == "regression" else _encode_classes)(values, what, names)


def find_placeholders(values: np.ndarray, train_values: np.ndarray) -> np.ndarray:
    """Return whether each held-out example in `values` has a placeholder instead of a label."""
    rows = values.reshape(len(values), -1)
    if values.dtype.kind in "USO":
        placeholders = np.setdiff1d(PLACEHOLDER_LABELS, _to_lowercase(train_values))
        return np.asarray(np.isin(_to_lowercase(rows), placeholders).all(1))
    is_placeholder = np.isnan(rows).all(1)
    if is_one_hot(train_values) and values.shape[1:] == train_values.shape[1:]:
        is_placeholder |= ~rows.any(1)
    is_minus_one = (rows == -1).all(1)
    if is_minus_one.any() and train_values.dtype.kind in "biuf":
        # Among negative targets, a single -1 is an ordinary value.
        is_constant = len(rows) > 1 and is_minus_one.all() and not (train_values == -1).any()
        is_placeholder |= is_minus_one & (is_constant or not (train_values < 0).any())
    return is_placeholder


def is_indicator_matrix(values: np.ndarray) -> bool:
    """Return whether `values` has several columns, all of 0 and 1."""
    is_matrix = values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf"
    return is_matrix and bool(np.isin(values, (0, 1)).all())


def is_one_hot(values: np.ndarray) -> bool:
    return is_indicator_matrix(values) and bool((values.sum(1) == 1).all())


def _to_lowercase(values: np.ndarray) -> np.ndarray:
    return np.strings.lower(
        np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    )


def _encode_numbers(values: np.ndarray, source_name: str, names: list[str] | None) -> Labels:
    try:
        numbers = values.astype(np.float64).reshape(len(values), -1)
    except ValueError as error:
        raise UserError(f"Regression needs numbers, and {source_name} has text ({error}).") from None
    is_finite = np.isfinite(numbers).all(1)
    if not is_finite.all():
        raise UserError(
            f"{source_name} has a label that is NaN or infinite, first in example {is_finite.argmin()}. "
            "Drop it."
        )
    count = numbers.shape[1]
    if not names or len(names) != count:
        names = ["value"] if count == 1 else [f"value_{index + 1}" for index in range(count)]
    return Labels("regression", tuple(names), numbers)


def _encode_classes(values: np.ndarray, source_name: str, names: list[str] | None) -> Labels:
    values = values.argmax(1) if is_one_hot(values) else values
    if values.size != len(values):
        raise UserError(
            f"{source_name} has labels of shape {values.shape}. Give each example one class, or one-hot rows."
        )
    values = values.reshape(-1)
    if values.dtype.kind == "f":
        is_integer = np.isfinite(values) & (values == values.round())
        if not is_integer.all():
            raise UserError(
                f"{source_name} has the label {values[~is_integer][0]}. Classes must be whole numbers or "
                "text."
            )
        values = values.astype(np.int64)

    if names and values.dtype.kind in "iu":
        if values.min() < 0 or values.max() >= len(names) or len(set(names)) < len(names):
            raise UserError(
                f"{source_name} has labels from {values.min()} to {values.max()} for {len(set(names))} "
                "different class names. Labels must count from 0, with one name for each."
            )
        return Labels("classification", tuple(names), values.astype(np.int32))
    distinct, inverse = np.unique(
        values.astype(str) if values.dtype.kind == "O" else values, return_inverse=True
    )
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct.tolist()]
    class_indices = {name: index for index, name in enumerate(natural_order(texts))}
    targets = np.array([class_indices[text] for text in texts], np.int32)[inverse]
    return Labels("classification", tuple(class_indices), targets)
