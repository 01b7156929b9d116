"""IDs in file names become groups."""

import pytest
from layout_helpers import count_groups, read, write_images, write_masks, write_text

from cnn_jax import UserError
from cnn_jax.data import splits
from cnn_jax.settings import DataSettings

HASH_PREFIX = "0123456789abcdef0123456789abcde"


@pytest.mark.parametrize(
    ("patterns", "expected_sizes"),
    [
        (["{a,b}/patient{001..003}_img{0..1}.png"], [4] * 3),
        (["{a,b}/scan{0..1}_Mouse-{1..3}.png"], [4] * 3),
        (["a/img{1,2}_jpg.rf.HASH{0..2}.jpg", "b/img3_jpg.rf.HASH0.jpg"], [1, 3, 3]),
        (["CNV/CNV-{1010..1019}-{1,2}.png", "DME/DME-{1019..1028}-{1,2}.png"], [2] * 18 + [4]),
        (["a/{10..19}_{left,right}.png", "b/{20..29}_{left,right}.png"], [2] * 20),
    ],
)
def test_ids_in_file_names_are_groups(tmp_path, capsys, patterns, expected_sizes):
    write_images(tmp_path, *(pattern.replace("HASH", HASH_PREFIX) for pattern in patterns))
    assert sorted(count_groups(read(tmp_path)["train"]).values()) == expected_sizes
    assert f"Grouped by {len(expected_sizes)} IDs in the file names" in capsys.readouterr().err
    assert read(tmp_path, group_column="none")["train"].groups is None


@pytest.mark.parametrize(
    "pattern",
    [
        "{cat,dog}.{1..12}.jpg",
        "{a,b}/Training_{1..12}.jpg",
        "{train,test}/{a,b}/case_{1..12}.png",
        "{train,test}/{fish,mouse}_{1..12}.png",
        "{train,test}/{a,b}/{1..12}_small.png",
        "{a,b}/p{21,53}_{1..6}.png",
        "{a,b}/IMG_2020010{1..3}_{1..4}.png",
        "{a,b}/img{1..3}_jpg.rf.HASH0.jpg",
    ],
)
def test_counters_and_few_numbers_are_no_groups(tmp_path, capsys, pattern):
    write_images(tmp_path, pattern.replace("HASH", HASH_PREFIX))
    assert read(tmp_path)["train"].groups is None
    assert "Grouped" not in capsys.readouterr().err


def test_subject_id_in_two_splits_is_rejected(tmp_path):
    write_images(tmp_path, "train/{a,b}/patient{1..4}_{0,1}.png", "test/{a,b}/patient4_2.png")
    with pytest.raises(UserError, match=r"Data leakage.*patient4"):
        splits.assign(read(tmp_path), DataSettings())


def test_leading_number_in_two_splits_is_reported(tmp_path, capsys):
    write_images(tmp_path, "train/{a,b}/{10..19}-{0,1}.png", "test/{a,b}/10-2.png")
    assert len(splits.assign(read(tmp_path), DataSettings()).by_role["test"]) == 2
    assert "1 of these IDs recur in several given splits (10)" in capsys.readouterr().err


@pytest.mark.parametrize("has_masks", [False, True])
def test_subject_ids_beside_a_table_or_masks(tmp_path, has_masks):
    write_images(tmp_path, "images/patient{1,2}_{0,1}.png")
    if has_masks:
        write_masks(tmp_path, "masks/patient{1,2}_{0,1}.png")
    else:
        rows = [f"patient{subject}_{label}.png,{label}" for subject in (1, 2) for label in (0, 1)]
        write_text(tmp_path, "labels.csv", "file,label", *rows)
    assert count_groups(read(tmp_path)["train"]) == {"patient1": 2, "patient2": 2}
