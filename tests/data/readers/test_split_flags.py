"""Boolean columns such as is_valid give the splits."""

import pytest
from layout_helpers import read, write_images, write_text

from cnn_jax import UserError


def write_table(root, columns):
    write_images(root, "{a,b}/{0..2}.png")
    paths = [f"{name}/{index}.png" for index in range(3) for name in "ab"]
    rows = map(",".join, zip(paths, *columns.values(), strict=True))
    write_text(root, "metadata.csv", ",".join(["file", *columns]), *rows)


def count_examples(source, **settings):
    return {name: len(split) for name, split in read(source, **settings).items()}


@pytest.mark.parametrize("source_name", ["", "metadata.csv"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"is_valid": ["False"] * 4 + ["True"] * 2}, {"train": 4, "validation": 2}),
        ({"is_test": "000011"}, {"train": 4, "test": 2}),
        ({"is_training_image": "111100"}, {"train": 4, "test": 2}),
        ({"train": "111100"}, {"train": 4, "test": 2}),
        ({"is_valid": "001100", "is_test": "000011"}, {"train": 2, "validation": 2, "test": 2}),
        ({"is_valid": "111111"}, {"train": 6}),
    ],
)
def test_flags_give_the_splits(tmp_path, source_name, flags, expected):
    write_table(tmp_path, {"label": "ababab", **flags})
    assert count_examples(tmp_path / source_name) == expected
    assert count_examples(tmp_path / source_name, split_column="none") == {"train": 6}


def test_mostly_true_is_valid_needs_the_key(tmp_path):
    write_table(tmp_path, {"label": "ababab", "is_valid": "001111"})
    with pytest.raises(UserError, match=r"data\.split_column to is_valid or none"):
        read(tmp_path / "metadata.csv")
    assert count_examples(tmp_path / "metadata.csv", split_column="is_valid") == {"train": 2, "validation": 4}


@pytest.mark.parametrize(
    ("columns", "expected_classes"),
    [
        ({"is_valid": "000011"}, ("0", "1")),
        ({"bus": "111100", "train": "000011"}, ("bus", "train")),
        ({"age": "123456", "is_valid": "000011"}, ("age",)),
    ],
)
def test_flag_is_a_target_only_without_another(tmp_path, columns, expected_classes):
    write_table(tmp_path, columns)
    assert read(tmp_path / "metadata.csv")["train"].classes == expected_classes
