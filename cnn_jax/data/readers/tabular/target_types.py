"""Decides whether one target column contains numbers or class names."""

import collections
import re

from cnn_jax.data.labels import MAX_GRADE_COUNT
from cnn_jax.data.readers import column_names, multilabel
from cnn_jax.data.readers.column_names import name_matches
from cnn_jax.data.readers.tabular.cells import is_integer, is_number, normalize_number
from cnn_jax.errors import UserError

_MAX_LEVEL_COUNT = 5  # so few numbers may be the levels of a treatment, beside a class such as control
_NUMBER_WITH_UNIT = re.compile(r"[^\w\s]{0,2} ?[-+]?[.,]?\d[\d.,' ]*(\D{0,12}|\D{1,4}[23])")
_CODE = re.compile(r"0\d+|\d{16,}")  # float64 would lose its leading zeros or its last digits


def is_numeric_target(cells: list[str], name: str, task: str, source_name: str) -> bool:
    """Return whether a column is meant as numbers. If so, the parser rejects any stray text in it.

    Raises UserError for tag lists, and for cells that may be codes or fractions.
    """
    counts = collections.Counter(cells)
    if task == "regression":
        return True
    has_codes = any(map(_CODE.fullmatch, counts)) and not name_matches(name, column_names.QUANTITY_PATTERN)
    if task != "auto":  # 1.0 is the class 1, but a dose of 0.5 keeps its spelling
        return all(map(is_integer, counts)) and not has_codes

    numbers = list(filter(is_number, counts))
    _raise_for_tag_lists(counts, numbers, name, source_name)
    if has_codes:
        return _has_units(counts, name)
    if len(numbers) == len(counts):
        return not _has_decimal_codes(counts, name, source_name)
    return _has_stray_text(counts, numbers, name) or _has_units(counts, name)


def _raise_for_tag_lists(
    counts: collections.Counter[str], numbers: list[str], name: str, source_name: str
) -> None:
    has_plural_name = name_matches(name, column_names.LABEL_LIST_PATTERN)
    # 1,5 and 1 234 are numbers, unless the name or a cell such as 1,5,7 says otherwise.
    has_long_lists = any(re.fullmatch(r"\d+(,\d{1,2}){2,}", cell) for cell in numbers)
    is_numeric = len(numbers) == len(counts) or column_names.is_measurement_name(name)
    if is_numeric and not has_plural_name and not has_long_lists:
        return
    tag_list = multilabel.find_tag_list(counts, is_named_tags=name_matches(name, "tags"))
    if tag_list:
        raise multilabel.create_multilabel_error(
            f"{source_name} has lists of tags in {name}, such as {tag_list!r}",
            "To make each distinct list a class, set data.task=classification",
        )


def _has_decimal_codes(counts: collections.Counter[str], name: str, source_name: str) -> bool:
    """Return whether fractions such as 1.1 and 1.10 are the codes of classes."""
    fractions = [cell for cell in counts if re.fullmatch(r"\d+\.\d*[1-9]0*", cell)]
    if not fractions or column_names.is_measurement_name(name):
        return False
    spellings = collections.defaultdict(list)
    for cell in fractions:
        spellings[float(cell)].append(cell)
    collision = next((cells for cells in spellings.values() if len(cells) > 1), None)
    is_repeated = 2 * len(counts) <= counts.total()
    if _is_category_name(name):
        return is_repeated or collision is not None
    if collision and (is_repeated or name_matches(name, column_names.CLASS_PATTERN)):
        raise UserError(
            f"{source_name} has both {collision[0]} and {collision[1]} in {name}, which may be two codes or "
            "one number. Set data.task to classification or regression."
        )
    return False


def _is_category_name(name: str) -> bool:
    """Return whether `name` implies classes. A column called label may contain regression targets."""
    return name_matches(name, rf"{column_names.CLASS_PATTERN}|.*code") and not name_matches(name, "label")


def _has_stray_text(counts: collections.Counter[str], numbers: list[str], name: str) -> bool:
    """Return whether the column would be regressed without its few cells of text."""
    number_count = sum(counts[cell] for cell in numbers)
    is_mostly_numeric = 2 * len(numbers) > len(counts) or 2 * number_count > counts.total()
    if not is_mostly_numeric:
        return False
    if name_matches(name, column_names.QUANTITY_PATTERN):
        return True
    if len(counts) > MAX_GRADE_COUNT and 2 * len(numbers) > len(counts):
        return True
    if all(map(is_integer, numbers)) or _is_category_name(name):
        return False
    rarest_text_count = min(count for cell, count in counts.items() if not is_number(cell))
    return len(numbers) > _MAX_LEVEL_COUNT or rarest_text_count < max(2, counts.total() / 10)


def _has_units(counts: collections.Counter[str], name: str) -> bool:
    """Return whether the cells are measurements with units, such as 1.5 kg, and not classes such as 40x."""
    is_class_name = name_matches(name, column_names.CLASS_PATTERN)
    is_mostly_distinct = 2 * len(counts) > counts.total()
    if not is_class_name and is_mostly_distinct and all(re.match(r"\W*\d", cell) for cell in counts):
        return True
    measurements = [cell for cell in counts if _NUMBER_WITH_UNIT.fullmatch(normalize_number(cell))]
    units = {re.sub(r"[-+\d.,' ]", "", cell) for cell in measurements}
    if len(measurements) <= max(_MAX_LEVEL_COUNT, len(counts) / 2) or not any(units) or len(units) > 3:
        return False
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in measurements)
    if is_class_name:
        return has_fractions and not _is_category_name(name)
    return has_fractions or len(measurements) > MAX_GRADE_COUNT or column_names.is_measurement_name(name)
