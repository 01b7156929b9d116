"""Tables and text lists beside directories of images."""

import shutil

import pytest
from layout_helpers import count_classes, count_groups, read, write_images, write_masks, write_text

from cnn_jax import UserError

PETS = {"cat": 6, "dog": 6}
ROWS = [(name, index) for name in PETS for index in range(6)]


@pytest.fixture
def pets(tmp_path):
    write_images(tmp_path, "{cat,dog}/{0..5}.png")
    return tmp_path


def list_names(root, **settings):
    source = read(root, **settings)["train"]
    return list(map(source.name, range(len(source))))


@pytest.mark.parametrize("table_name", ["HAM10000_metadata.csv", "metadata/labels.csv"])
def test_table_labels_the_images_of_several_directories(tmp_path, table_name):
    write_images(tmp_path, "part_1/ISIC_{0..5}.jpg", "part_2/ISIC_{6..11}.jpg")
    if not (tmp_path / "PART_1").exists():  # Kaggle's archive repeats each part in another letter case
        shutil.copytree(tmp_path / "part_1", tmp_path / "PART_1")
    rows = [f"HAM_{index // 2},ISIC_{index},{['nv', 'mel', 'bcc'][index // 2 % 3]},40" for index in range(12)]
    write_text(tmp_path, table_name, "lesion_id,image_id,dx,age", *rows)
    write_text(tmp_path, "hmnist_8_8_L.csv", "pixel0,pixel1,label", "172,182,2", "98,149,1")
    assert count_classes(tmp_path) == {"train": {"nv": 4, "mel": 4, "bcc": 4}}
    assert len(count_groups(read(tmp_path)["train"])) == 6


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("file,label", "{name}/{index}.png,{name}"),
        ("file,label", "{index}.png,{name}"),
        ("file,target", "{name}/{index}.png,{is_dog}"),
        ("file,animal_kind,sharpness", "C:\\data\\{name}\\{index}.png,{name},0.{index}"),
        ("file,target", "{index}.png,{is_dog}"),
        ("file,kind,type", "{name}/{index}.png,{name},t{index}"),
        ("file,group", "{name}/{index}.png,{name}"),
        ("file,cat,dog", "{name}/{index}.png,{is_cat},{is_dog}"),
        ("file,width,height,license", "{name}/{index}.png,24,24,CC0"),
    ],
)
def test_table_that_agrees_with_the_directories_changes_nothing(pets, header, row_format):
    expected = list_names(pets)
    rows = [
        row_format.format(name=name, index=index, is_cat=int(name == "cat"), is_dog=int(name == "dog"))
        for name, index in ROWS
    ]
    write_text(pets, "metadata.csv", header, *rows)
    assert list_names(pets) == expected
    assert count_classes(pets) == {"train": PETS}
    assert read(pets)["train"].groups is None


def test_group_column_beside_class_directories(pets):
    expected = list_names(pets)
    write_text(
        pets,
        "info.csv",
        "file,label,patient",
        *(f"{name}/{index}.png,{name},P{index // 2}" for name, index in ROWS),
    )
    assert list_names(pets) == expected
    assert read(pets)["train"].groups.tolist() == [f"p{int(path[-5]) // 2}" for path in expected]
    assert read(pets, group_column="none")["train"].groups is None


def test_incomplete_group_column_is_rejected(pets):
    write_text(
        pets, "info.csv", "file,patient", *(f"{name}/{index}.png,P{index}" for name, index in ROWS[1:])
    )
    with pytest.raises(UserError, match=r"no group for .*cat/0\.png"):
        read(pets)


def test_absent_group_column_is_rejected(pets):
    with pytest.raises(UserError, match="no table of the images"):
        read(pets, group_column="patient")


def test_split_column_beside_class_directories(pets):
    rows = [f"{name}/{index}.png,{'test' if index == 5 else 'train'}" for name, index in ROWS]
    write_text(pets, "info.csv", "file,split", *rows)
    assert count_classes(pets) == {"train": {"cat": 5, "dog": 5}, "test": {"cat": 1, "dog": 1}}
    assert count_classes(pets, split_column="none") == {"train": PETS}


def test_label_column_overrides_the_directories(pets, capsys):
    write_text(
        pets,
        "info.csv",
        "file,label",
        *(f"{name}/{index}.png,{name if index else 'dog'}" for name, index in ROWS),
    )
    assert count_classes(pets) == {"train": {"cat": 5, "dog": 7}}
    assert "data.layout=class_directories" in capsys.readouterr().err
    assert count_classes(pets, layout="class_directories") == {"train": PETS}


def test_column_that_may_be_the_target_needs_a_key(pets):
    write_text(pets, "info.csv", "file,weight", *(f"{name}/{index}.png,{index}.5" for name, index in ROWS))
    with pytest.raises(UserError, match=r"data\.layout=class_directories or data\.target_columns"):
        read(pets)
    assert read(pets, target_columns="weight")["train"].task == "regression"


def test_table_labels_patient_directories(tmp_path):
    write_images(tmp_path, "P{0..3}/{0..2}.png")
    rows = [f"P{patient}/{index}.png,{'ab'[patient % 2]}" for patient in range(4) for index in range(3)]
    write_text(tmp_path, "info.csv", "file,outcome", *rows)
    assert count_classes(tmp_path) == {"train": {"a": 6, "b": 6}}
    assert count_groups(read(tmp_path)["train"]) == {"p0": 3, "p1": 3, "p2": 3, "p3": 3}


def test_table_of_subjects_is_not_ignored(tmp_path):
    write_images(tmp_path, "P{0..3}/slice{0..2}.png")
    write_text(tmp_path, "labels.csv", "patient,diagnosis", "P0,a", "P1,b", "P2,a", "P3,b")
    with pytest.raises(UserError, match="one row for each image"):
        read(tmp_path)


def test_aptos(tmp_path, capsys):
    write_images(tmp_path, "train_images/a{0..5}.png", "test_images/b{0..2}.png")
    write_text(tmp_path, "train.csv", "id_code,diagnosis", *(f"a{index},{index % 2}" for index in range(6)))
    write_text(tmp_path, "test.csv", "id_code", "b0", "b1", "b2")
    write_text(tmp_path, "sample_submission.csv", "id_code,diagnosis", "b0,0", "b1,0", "b2,0")
    assert count_classes(tmp_path) == {"train": {"0": 3, "1": 3}}
    assert "unlabelled images (3): test_images/" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table_name", "lines"),
    [
        ("_classes.csv", ["filename, ok, rust", "0.jpg, 1, 0", "1.jpg, 0, 1", "2.jpg, 0, 1"]),
        ("metadata.csv", ["file_name,label", "0.jpg,ok", "1.jpg,rust", "2.jpg,rust"]),
    ],
)
def test_table_in_each_split_directory(tmp_path, table_name, lines):
    write_images(tmp_path, "{train,valid,test}/{0..2}.jpg")
    write_text(tmp_path, "{train,valid,test}/" + table_name, *lines)
    assert count_classes(tmp_path) == {name: {"ok": 1, "rust": 2} for name in ("train", "validation", "test")}
    assert read(tmp_path)["validation"].name(0).startswith(str(tmp_path / "valid"))


def test_one_table_of_several_split_directories(tmp_path):
    write_images(tmp_path, "train/{0..3}.png", "test/{4..5}.png")
    write_text(
        tmp_path, "labels.csv", "file,label", *(f"{index}.png,{'ab'[index % 2]}" for index in range(6))
    )
    assert count_classes(tmp_path) == {"train": {"a": 2, "b": 2}, "test": {"a": 1, "b": 1}}
    assert count_classes(tmp_path, split_column="none") == {"train": {"a": 3, "b": 3}}


def test_tiny_imagenet(tmp_path, capsys):
    for name in ("n01", "n02"):
        write_images(tmp_path, f"train/{name}/images/{name}_{{0..3}}.JPEG")
        write_text(
            tmp_path,
            f"train/{name}/{name}_boxes.txt",
            *(f"{name}_{index}.JPEG\t0\t1\t9\t9" for index in range(4)),
        )
    write_images(tmp_path, "val/images/val_{0..2}.JPEG", "test/images/test_{0..4}.JPEG")
    write_text(
        tmp_path,
        "val/val_annotations.txt",
        *(f"val_{index}.JPEG\tn0{1 + index % 2}\t0\t1" for index in range(3)),
    )
    assert count_classes(tmp_path) == {"train": {"n01": 4, "n02": 4}, "validation": {"n01": 2, "n02": 1}}
    assert "unlabelled images (5): test/" in capsys.readouterr().err


def test_gtsrb(tmp_path):
    write_images(tmp_path, "Train/{0,1}/0000{0..3}.png", "Test/0000{0..2}.png", "Meta/{0,1}.png")
    header = "Width,Height,Roi.X1,Roi.Y1,ClassId,Path"
    write_text(
        tmp_path,
        "Train.csv",
        header,
        *(f"24,24,1,0,{name},Train/{name}/0000{index}.png" for name in "01" for index in range(4)),
    )
    write_text(
        tmp_path, "Test.csv", header, *(f"24,24,1,0,{index % 2},Test/0000{index}.png" for index in range(3))
    )
    write_text(tmp_path, "Meta.csv", "Path,ClassId,ShapeId", "Meta/0.png,0,1", "Meta/1.png,1,1")
    assert count_classes(tmp_path) == {"train": {"0": 4, "1": 4}, "test": {"0": 2, "1": 1}}


def test_food_101(tmp_path):
    write_images(tmp_path, "food-101/images/{cat,dog}/{0..5}.jpg")
    write_text(tmp_path, "food-101/meta/train.txt", *(f"{name}/{index}" for name, index in ROWS if index))
    write_text(tmp_path, "food-101/meta/test.txt", "cat/0", "dog/0")
    write_text(tmp_path, "food-101/meta/classes.txt", "cat", "dog")
    assert count_classes(tmp_path) == {"train": {"cat": 5, "dog": 5}, "test": {"cat": 1, "dog": 1}}


def test_cub(tmp_path):
    write_images(tmp_path, "CUB/images/{001.Albatross,002.Auklet}/bird_{0..2}.jpg")
    paths = [f"{name}/bird_{index}.jpg" for name in ("001.Albatross", "002.Auklet") for index in range(3)]
    write_text(tmp_path, "CUB/images.txt", *(f"{number} {path}" for number, path in enumerate(paths, 1)))
    write_text(tmp_path, "CUB/bounding_boxes.txt", *(f"{number} 1.0 2.0 9.0 9.0" for number in range(1, 7)))
    assert count_classes(tmp_path) == {"train": {"001.Albatross": 3, "002.Auklet": 3}}


def test_table_of_each_class_is_metadata(tmp_path):
    for name in ("COVID", "Normal"):
        write_images(tmp_path, f"{name}/images/{name}-{{1..3}}.png")
        write_masks(tmp_path, f"{name}/masks/{name}-{{1..3}}.png")
        write_text(
            tmp_path,
            f"{name}.metadata.csv",
            "FILE NAME,FORMAT,SIZE,URL",
            *(f"{name}-{index},PNG,24*24,x" for index in (1, 2, 3)),
        )
    assert count_classes(tmp_path) == {"train": {"COVID": 3, "Normal": 3}}


def test_group_column_beside_masks(tmp_path):
    write_images(tmp_path, "images/{0..3}.png")
    write_masks(tmp_path, "masks/{0..3}.png")
    write_text(
        tmp_path,
        "info.csv",
        "file,patient,diagnosis",
        *(f"{index}.png,P{index // 2},{'ab'[index % 2]}" for index in range(4)),
    )
    source = read(tmp_path)["train"]
    assert (source.task, source.groups.tolist()) == ("segmentation", ["p0", "p0", "p1", "p1"])


@pytest.mark.parametrize(
    ("labelled", "others"),
    [("", "{plots,examples}/x.png"), ("selected/", "pool/x{0..19}.png"), ("part_1/", "part_2/x.png")],
)
def test_table_labels_its_images_beside_other_directories(tmp_path, labelled, others):
    write_images(tmp_path, labelled + "{0..5}.png", others)
    write_text(tmp_path, "info.csv", "file,label", *(f"{index}.png,{'ab'[index % 2]}" for index in range(6)))
    assert count_classes(tmp_path) == {"train": {"a": 3, "b": 3}}


def test_group_column_labels_the_images_of_partitions(tmp_path):
    write_images(tmp_path, "part_1/{0..2}.png", "part_2/{3..5}.png")
    write_text(tmp_path, "info.csv", "file,group", *(f"{index}.png,{'ab'[index % 2]}" for index in range(6)))
    assert count_classes(tmp_path) == {"train": {"a": 3, "b": 3}}


def test_measurements_inside_class_directories_are_unused(pets, capsys):
    write_text(pets, "{cat,dog}/Results.csv", "file,Area", *(f"{index}.png,{index}.5" for index in range(6)))
    assert count_classes(pets) == {"train": PETS}
    assert "unused files (2)" in capsys.readouterr().err


def test_table_outside_the_image_directory_keeps_its_row_order(tmp_path):
    write_images(tmp_path, "images/{cat,dog}/{0..5}.png")
    paths = [f"images/{name}/{index}.png" for name, index in ROWS]
    write_text(tmp_path, "labels.csv", "file,label", *(f"{path},{path.split('/')[1]}" for path in paths))
    assert list_names(tmp_path) == list_names(tmp_path / "labels.csv")


def test_table_of_class_names_is_not_a_table_of_subjects(tmp_path):
    write_images(tmp_path, "n0144{1..3}/x{0..1}.png")
    write_text(tmp_path, "synsets.csv", "id,name", "n01441,tench", "n01442,goldfish", "n01443,shark")
    assert count_classes(tmp_path) == {"train": {"n01441": 2, "n01442": 2, "n01443": 2}}


def test_test_table_may_name_images_outside_the_root(tmp_path):
    write_images(tmp_path, "data/{0..1}.png", "elsewhere/{2..3}.png")
    write_text(tmp_path, "data/train.csv", "file,label", "0.png,a", "1.png,b")
    write_text(tmp_path, "data/test.csv", "file,label", "../elsewhere/2.png,a", "../elsewhere/3.png,b")
    assert list(count_classes(tmp_path / "data").items()) == [
        (name, {"a": 1, "b": 1}) for name in ("test", "train")
    ]


def test_table_outranks_classes_in_file_names(tmp_path):
    write_images(tmp_path, "{cat,dog}_{0..5}.png")
    write_text(
        tmp_path, "info.csv", "file,height", *(f"{name}_{index}.png,{index}.5" for name, index in ROWS)
    )
    assert read(tmp_path)["train"].classes == ("height",)


@pytest.mark.parametrize(
    ("name", "message"),
    [("2.nii.gz", r"NIfTI files are not supported yet: .*2\.nii\.gz"), ("2.png", r"2\.png \(No such file")],
)
def test_reader_names_unsupported_and_missing_files(tmp_path, name, message):
    write_images(tmp_path, "images/{10..29}.png")
    rows = [f"{index}.png,{index % 2}" for index in range(10, 30)]
    write_text(tmp_path, "labels.csv", "file,label", *rows, f"{name},0")
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_split_without_its_files_does_not_block_another(tmp_path):
    write_images(tmp_path, "1.png")
    write_text(tmp_path, "labels.csv", "file,label,split", "0.png,a,train", "1.png,b,test")
    assert len(read(tmp_path / "labels.csv")["test"]) == 1
