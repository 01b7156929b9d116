"""Subject directories become groups."""

import pytest
from layout_helpers import count_classes, count_groups, read, write_images, write_masks

from cnn_jax import UserError
from cnn_jax.data import splits
from cnn_jax.settings import DataSettings


def test_each_subject_stays_in_one_split(tmp_path, capsys):
    write_images(tmp_path, "control/mouse{01..06}/{0..2}.png", "treated/mouse{07..12}/day{1,2}/0.png")
    dataset = splits.assign(read(tmp_path), DataSettings())
    subjects = [
        {split.name(index).split("/mouse")[1][:2] for index in range(len(split))}
        for split in dataset.by_role.values()
    ]
    assert len(subjects) == 3
    assert sum(map(len, subjects)) == len(set().union(*subjects)) == 12
    assert "Grouped by 12 subject directories" in capsys.readouterr().err


def test_grouping_can_be_turned_off(tmp_path, capsys):
    write_images(tmp_path, "{control,treated}/mouse{1..4}/{0..2}.png")
    source = read(tmp_path, group_column="none")["train"]
    assert (len(source), source.groups, capsys.readouterr().err) == (24, None, "")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{a,b}/mouse{1,2}/{0..1}.png", {"mouse1": 4, "mouse2": 4}),
        ("{a,b}/site{A,B}/mouse{1,2}/0.png", {"mouse1": 4, "mouse2": 4}),
        ("{a,b}/{101..103}/{0..1}.png", {"101": 4, "102": 4, "103": 4}),
        ("{a,b}/images/{left,right}/{101..103}/0.png", {"101": 4, "102": 4, "103": 4}),
        ("{a,b}/images/{ann,bob,cy,di,ed}/0.png", dict.fromkeys(["ann", "bob", "cy", "di", "ed"], 2)),
        ("train/{a,b}/Patient_{A,B}/{0..1}.png", {"patient_a": 4, "patient_b": 4}),
        ("{a,b}/images/{0..3}.png", None),
        ("{a,b}/batch1/{0..3}.png", None),
    ],
)
def test_groups_of_subdirectories(tmp_path, pattern, expected):
    write_images(tmp_path, pattern)
    assert count_groups(read(tmp_path)["train"]) == expected


def test_one_image_in_each_directory_needs_no_groups(tmp_path):
    write_images(tmp_path, "a/case{1..4}/scan.png", "b/case{5..8}/scan.png")
    assert read(tmp_path)["train"].groups is None


def test_image_outside_subject_directories_is_its_own_group(tmp_path):
    write_images(tmp_path, "a/mouse1/{0..1}.png", "b/{0..1}.png")
    assert sorted(count_groups(read(tmp_path)["train"]).values()) == [1, 1, 2]


def test_too_few_subdirectories_are_reported_and_can_be_forced(tmp_path, capsys):
    write_images(tmp_path, "{a,b}/images/{indoor,outdoor}/{0..2}.png")
    assert read(tmp_path)["train"].groups is None
    assert "Not grouped: the subdirectories (indoor, outdoor) are too few" in capsys.readouterr().err
    assert count_groups(read(tmp_path, group_column="directory")["train"]) == {"indoor": 6, "outdoor": 6}


def test_one_subject_for_each_class_cannot_be_split(tmp_path):
    write_images(tmp_path, "a/mouse1/{0..5}.png", "b/mouse2/{0..5}.png")
    with pytest.raises(UserError, match="group_column=none"):
        splits.assign(read(tmp_path), DataSettings())


def test_subject_in_two_splits_is_rejected(tmp_path):
    write_images(tmp_path, "train/{a,b}/mouse{1..4}/{0..1}.png", "test/{a,b}/mouse4/{2..3}.png")
    with pytest.raises(UserError, match="mouse4"):
        splits.assign(read(tmp_path), DataSettings())


def test_subcategories_in_every_split_are_not_subjects(tmp_path, capsys):
    write_images(tmp_path, "{train,test}/{a,b}/{red,green,blue,black,white}/{0..1}.png")
    assert read(tmp_path, layout="class_directories")["train"].groups is None
    assert "recur in several splits" in capsys.readouterr().err


@pytest.mark.parametrize("layout", ["KIND/scan{1..3}", "patient{1..3}/KIND", "train/KIND/scan{1..3}"])
def test_subjects_in_mask_layouts(tmp_path, layout):
    write_images(tmp_path, layout.replace("KIND", "images") + "/{0..1}.png")
    write_masks(tmp_path, layout.replace("KIND", "masks") + "/{0..1}.png")
    source = read(tmp_path)["train"]
    assert source.task == "segmentation"
    assert [group[-1] for group in source.groups] == list("112233")


def test_classes_below_subjects(tmp_path):
    write_images(tmp_path, "patient{1..3}/{benign,malignant}/{0..1}.png")
    assert count_classes(tmp_path) == {"train": {"benign": 6, "malignant": 6}}
    assert count_groups(read(tmp_path)["train"]) == {"patient1": 4, "patient2": 4, "patient3": 4}


def test_numbered_directories_above_repeated_names_need_the_key(tmp_path):
    write_images(tmp_path, "{10253..10256}/{0,1}/{0..1}.png")
    with pytest.raises(UserError, match=r"data\.layout=subject_directories"):
        read(tmp_path)
    assert count_classes(tmp_path, layout="subject_directories") == {"train": {"0": 8, "1": 8}}
    assert len(count_classes(tmp_path, layout="class_directories")["train"]) == 4


@pytest.mark.parametrize("outer", ["{Berlin,Paris,Rome}", "{Original,Augmented}", "{2020,2021}"])
def test_same_subdirectories_in_each_directory_need_the_key(tmp_path, outer):
    write_images(tmp_path, outer + "/{pa,supine}/{0..1}.png")
    with pytest.raises(UserError, match=r"The classes are either .* pa, supine\. Set data\.layout"):
        read(tmp_path)
    assert read(tmp_path, layout="subject_directories")["train"].classes == ("pa", "supine")
    for settings in ({"layout": "class_directories"}, {"group_column": "directory"}):
        assert set(read(tmp_path, **settings)["train"].classes) == set(outer.strip("{}").split(","))


def test_site_that_lacks_a_class_needs_the_key(tmp_path):
    write_images(tmp_path, "{Berlin,Paris}/{pa,supine}/{0..1}.png", "Rome/pa/{0..1}.png")
    with pytest.raises(UserError, match="The classes are either"):
        read(tmp_path)


def test_subject_directories_as_classes_need_the_key(tmp_path):
    write_images(tmp_path, "patient{00..02}/{pa,supine}_{0..1}.png")
    with pytest.raises(UserError, match=r"named as subjects.*data\.layout=file_names"):
        read(tmp_path)
    source = read(tmp_path, layout="file_names")["train"]
    assert (source.classes, len(count_groups(source))) == (("pa", "supine"), 3)
    assert len(read(tmp_path, layout="class_directories")["train"].classes) == 3
