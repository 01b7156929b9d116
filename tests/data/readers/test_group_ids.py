"""Spellings of one group ID form one group."""

import numpy as np
import pytest
from layout_helpers import count_groups, read, write_images, write_text

from cnn_jax import UserError
from cnn_jax.data import splits
from cnn_jax.data.readers import group_ids
from cnn_jax.settings import DataSettings

SPELLINGS = ["P1", "P001", "P 1", "p-1"]


def test_distinct_ids_keep_their_names(capsys):
    distinct_ids = ["p1", "p10", "p", "p0", "1-11", "11-1", "111", "a+", "a-", ""]
    assert group_ids.merge_spellings(distinct_ids) == distinct_ids
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("source_name", ["", "metadata.csv"])
def test_spellings_in_a_table_are_merged(tmp_path, capsys, source_name):
    write_images(tmp_path, "{a,b}/{0..3}.png")
    rows = [f"a/{index}.png,a,{name}" for index, name in enumerate(SPELLINGS)]
    rows += [f"b/{index}.png,b,P10" for index in range(4)]
    write_text(tmp_path, "metadata.csv", "file,label,patient", *rows)
    assert count_groups(read(tmp_path / source_name)["train"]) == {"p 1": 4, "p10": 4}
    assert "Merged group IDs" in capsys.readouterr().err


def test_spellings_in_arrays_and_directories_are_merged(tmp_path):
    arrays = {"x": np.zeros((4, 8, 8), np.uint8), "y": np.arange(4) % 2, "patient": np.array(SPELLINGS)}
    assert count_groups(read(arrays)["train"]) == {"P 1": 4}
    write_images(tmp_path, "a/mouse{1,2}/0.png", "b/Mouse_{01,02}/0.png")
    assert count_groups(read(tmp_path)["train"]) == {"mouse1": 2, "mouse2": 2}


def test_spellings_in_two_splits_are_data_leakage(tmp_path):
    write_images(tmp_path, "{0..3}.png")
    write_text(tmp_path, "train.csv", "file,label,patient", "0.png,a,P1", "1.png,b,P2")
    write_text(tmp_path, "test.csv", "file,label,patient", "2.png,a,P001", "3.png,b,P3")
    with pytest.raises(UserError, match="Data leakage"):
        splits.assign(read(tmp_path), DataSettings())
