"""Class directories and classes in file names, and what lies beside them."""

import shutil
import zlib

import numpy as np
import pytest
from layout_helpers import (
    count_classes,
    make_photograph,
    read,
    write_images,
    write_masks,
    write_pixels,
    write_text,
)
from PIL import Image, PngImagePlugin

from cnn_jax import UserError
from cnn_jax.storage.origins import Origin
from cnn_jax.storage.outputs import OutputWriter

PETS = {"cat": 8, "dog": 8}


@pytest.fixture
def pets(tmp_path):
    write_images(tmp_path, "{cat,dog}/{0..7}.png")
    return tmp_path


def test_same_file_names_in_each_class_are_read_silently(pets, capsys):
    write_text(pets, "{LICENSE.txt,README.md}", "text")
    assert count_classes(pets) == {"train": PETS}
    assert capsys.readouterr().err == ""


def test_examples_are_ordered_by_the_checksum_of_their_relative_paths(pets, monkeypatch):
    monkeypatch.chdir(pets)
    source = read(".")["train"]
    expected = [f"{name}/{index}.png" for name in PETS for index in range(8)]
    assert list(map(source.name, range(16))) == sorted(expected, key=lambda path: zlib.crc32(path.encode()))


def test_other_files_are_reported_as_unused(pets, capsys):
    write_text(pets, "{cat/notes.txt,scripts/a.py,scripts/b.py}", "text")
    write_images(pets, "preview.png")
    assert count_classes(pets) == {"train": PETS}
    assert capsys.readouterr().err == "Set aside unused files (4): cat/notes.txt, scripts/, preview.png\n"


def test_empty_class_directory_is_reported(pets, capsys):
    (pets / "bird").mkdir()
    assert count_classes(pets) == {"train": PETS}
    assert capsys.readouterr().err == "Set aside unused empty directories (1): bird/\n"


def test_links_are_followed_unless_they_form_a_cycle(pets, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    write_images(elsewhere, "{0..7}.png")
    (pets / "cat/loop").symlink_to(pets)
    (pets / "wolf").symlink_to(elsewhere)
    assert count_classes(pets) == {"train": PETS | {"wolf": 8}}


@pytest.mark.parametrize(
    "unlabelled", ["test", "test1/test1", "test/unknown", "test/images", "unlabeled", "to_predict"]
)
def test_unlabelled_images_beside_the_training_split_are_set_aside(tmp_path, capsys, unlabelled):
    write_images(tmp_path, "train/{cat,dog}/{0..7}.png", unlabelled + "/{0..4}.png")
    assert count_classes(tmp_path) == {"train": PETS}
    assert capsys.readouterr().err == f"Set aside unlabelled images (5): {unlabelled.partition('/')[0]}/\n"


@pytest.mark.parametrize("unlabelled", ["test", "Unlabelled"])
def test_unlabelled_images_beside_classes_are_not_a_class(pets, capsys, unlabelled):
    write_images(pets, unlabelled + "/{0..4}.png")
    assert count_classes(pets) == {"train": PETS}
    assert "unlabelled images (5)" in capsys.readouterr().err
    assert count_classes(pets, layout="class_directories") == {"train": PETS | {unlabelled: 5}}


@pytest.mark.parametrize(
    "names",
    [
        "control,test",
        "pred,prey",
        "valid,invalid",
        "mask,no_mask",
        "steam_train,test_tube",
        "bus,car,train",
        "part1,part2",
    ],
)
def test_classes_may_resemble_reserved_names(tmp_path, names):
    write_images(tmp_path, f"{{{names}}}/{{0..7}}.png")
    assert count_classes(tmp_path) == {"train": dict.fromkeys(names.split(","), 8)}


def test_class_named_test_inside_split_directories(tmp_path):
    write_images(tmp_path, "{train,val}/{blank,control,test}/0.png")
    assert count_classes(tmp_path)["train"] == {"blank": 1, "control": 1, "test": 1}


def test_class_named_train_may_have_subject_directories(tmp_path):
    write_images(tmp_path, "{bus,car,train}/video{1..3}/{0..1}.png")
    assert count_classes(tmp_path) == {"train": {"bus": 6, "car": 6, "train": 6}}


def test_intel_scenes(tmp_path, capsys):
    write_images(tmp_path, "seg_train/seg_train/{cat,dog}/{0..7}.jpg", "seg_test/seg_test/{cat,dog}/9.jpg")
    write_images(tmp_path, "seg_pred/seg_pred/{0..7}.jpg")
    assert list(count_classes(tmp_path).items()) == [("test", {"cat": 1, "dog": 1}), ("train", PETS)]
    assert capsys.readouterr().err == "Set aside unlabelled images (8): seg_pred/\n"


@pytest.mark.parametrize(
    ("pattern", "copy_name"),
    [("{cat,dog}", "data"), ("{cat,dog}", "backup/old"), ("{train,test}/{cat,dog}", "data")],
)
def test_nested_copy_of_the_root_is_unused(tmp_path, capsys, pattern, copy_name):
    write_images(tmp_path / "data", pattern + "/{0..7}.png")
    write_images(tmp_path / "data" / copy_name, pattern + "/{0..7}.png")
    write_text(tmp_path, "data/__MACOSX/cat/._1.png", "resource fork")
    assert count_classes(tmp_path)["train"] == PETS
    assert "Set aside unused copies" in capsys.readouterr().err


def test_directory_that_repeats_the_class_names_is_not_a_class(pets, capsys):
    write_images(pets, "resized/{cat,dog}/{0..7}.jpg")
    assert count_classes(pets) == {"train": PETS}
    assert "unused files (16): resized/" in capsys.readouterr().err


def test_sibling_copy_of_the_data_set_is_unused(tmp_path):
    write_images(tmp_path, "PlantVillage/{cat,dog}/{0..7}.png")
    shutil.copytree(tmp_path / "PlantVillage", tmp_path / "download/PlantVillage")
    assert count_classes(tmp_path) == {"train": PETS}


def test_test_directory_beside_the_classes_is_a_split(pets):
    write_images(pets, "test/{cat,dog}/9.png")
    assert count_classes(pets) == {"train": PETS, "test": {"cat": 1, "dog": 1}}


def test_splits_below_the_classes(tmp_path):
    write_images(tmp_path, "{cat,dog}/train/{0..7}.png", "{cat,dog}/test/9.png")
    assert count_classes(tmp_path) == {"test": {"cat": 1, "dog": 1}, "train": PETS}
    assert count_classes(tmp_path, split_column="none") == {"train": {"cat": 9, "dog": 9}}


def test_several_data_sets_are_not_classes(tmp_path):
    write_images(tmp_path, "{small,large}/{train,test}/{cat,dog}/{0..1}.png")
    with pytest.raises(UserError, match="several data sets"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("cat/{0..7}.png", {"train": {"cat": 8}}),
        ("cat/images/{0..7}.png", {"train": {"cat": 8}}),
        ("cat/{tabby,siamese}_{0..3}.png", {"train": {"cat": 8}}),
        ("test/cat/{0..7}.png", {"test": {"cat": 8}}),
        ("wrapper/test/{cat,dog}/{0..7}.png", {"test": PETS}),
        ("test/cat.{0..7}.png", {"test": {"cat": 8}}),
    ],
)
def test_evaluation_data_may_have_one_class_or_one_split(tmp_path, pattern, expected):
    write_images(tmp_path, pattern)
    assert count_classes(tmp_path, task="classification") == expected


@pytest.mark.parametrize(
    "pattern",
    [
        "{train,test}/{0..7}.png",
        "stage1_{train,test}/{0..7}.png",
        "images/{0..7}.png",
        "{IMG,DSC}_{0..7}.jpg",
        "{train,test}_{0..7}.png",
    ],
)
def test_images_without_labels_are_rejected(tmp_path, pattern):
    write_images(tmp_path, pattern)
    with pytest.raises(UserError, match="Found no labelled images"):
        read(tmp_path)


def test_unlabelled_training_split_is_rejected(tmp_path):
    write_images(tmp_path, "train/{0..7}.png", "test/{cat,dog}/{0..7}.png")
    with pytest.raises(UserError, match="train"):
        read(tmp_path)


def test_directory_named_images_is_not_a_class(tmp_path):
    write_images(tmp_path, "images/{cat,dog}/{0..7}.png", "figures/plot.png")
    with pytest.raises(UserError, match=r"not named as classes.*data\.image_directory"):
        read(tmp_path)
    assert count_classes(tmp_path, image_directory="images") == {"train": PETS}


def test_dogs_vs_cats(tmp_path, capsys):
    write_images(tmp_path, "train/train/{cat,dog}.{0..7}.jpg", "test1/test1/{1..5}.jpg")
    write_text(tmp_path, "sampleSubmission.csv", "id,label", *(f"{index},0" for index in range(1, 6)))
    assert count_classes(tmp_path) == {"train": PETS}
    report = capsys.readouterr().err
    assert "unlabelled images (5): test1/" in report
    assert "unused files (1): sampleSubmission.csv" in report


@pytest.mark.parametrize("pattern", ["{}_{{0..7}}.jpg", "images/{} ({{0..7}}).jpg", "{}{{0..7}}.jpg"])
def test_classes_in_file_names(tmp_path, pattern):
    write_images(tmp_path, pattern.format("{Bengal,great_pyrenees}"))
    assert count_classes(tmp_path) == {"train": {"Bengal": 8, "great_pyrenees": 8}}


def test_file_name_classes_with_digits_need_the_layout_key(tmp_path):
    write_images(tmp_path, "dose{1,5}_{0..7}.png")
    with pytest.raises(UserError, match="Found no labelled images"):
        read(tmp_path)
    assert count_classes(tmp_path, layout="file_names") == {"train": {"dose1": 8, "dose5": 8}}


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{cat,dog}/x ({0..7}).png", ["{cat,dog}/x ({0..7})_mask.png", "cat/x (1)_mask_1.png"]),
        ("{cat,dog}/images/{0..7}.png", ["{cat,dog}/masks/{0..7}.png"]),
        ("{cat,dog}/{0..7}.png", ["{cat,dog}/masks/{0..7}.png"]),
        ("{cat,dog}/{0..7}.png", ["dog/mask_{0..2}.png"]),
        ("{cat,dog}/{0..7}.jpg", ["{cat,dog}/{0..7}.png"]),
        ("train/{cat,dog}/{0..7}.png", ["train/{cat,dog}/{0..7}_L.png"]),
        ("{cat,dog}/{0..7}.png", ["{cat,dog}_masks/{0..7}.png"]),
        ("{cat,dog}/{0..7}.png", ["masks/{cat,dog}/{0..7}.png"]),
    ],
)
def test_masks_among_classes_are_unused_unless_the_task_is_segmentation(tmp_path, capsys, images, masks):
    write_images(tmp_path, images)
    write_masks(tmp_path, *masks)
    assert count_classes(tmp_path) == {"train": PETS}
    assert "Set aside unused masks" in capsys.readouterr().err
    assert count_classes(tmp_path, task="classification") == {"train": PETS}
    if len(masks) > 1 or "dog}" in masks[0]:
        source = read(tmp_path, task="segmentation")["train"]
        assert (len(source), source.classes, source.groups) == (16, ("0", "255"), None)


def test_photographs_of_face_masks_are_not_masks(pets):
    write_images(pets, "dog/{0..7}_mask.png")
    assert count_classes(pets) == {"train": {"cat": 8, "dog": 16}}


def test_classes_of_binary_drawings_are_not_masks(tmp_path):
    write_masks(tmp_path, "{label,square}/{0..7}.png")
    assert count_classes(tmp_path) == {"train": {"label": 8, "square": 8}}


def test_parallel_trees_of_the_same_scenes_are_rejected(tmp_path):
    write_pixels(tmp_path, ["clean/{0..7}.png"], lambda name: make_photograph(name[-5:]))
    write_pixels(
        tmp_path,
        ["noisy/{0..7}.png"],
        lambda name: make_photograph(name[-5:]) // 2 + make_photograph(name) // 8,
    )
    with pytest.raises(UserError, match=r"Image-to-image.*data\.layout=class_directories"):
        read(tmp_path)
    assert count_classes(tmp_path, layout="class_directories") == {"train": {"clean": 8, "noisy": 8}}


def test_own_outputs_are_unused(pets, capsys):
    write_text(
        pets, "runs/first/config.json", '{"seed": 0, "model": {}, "data": {}, "augment": {}, "train": {}}'
    )
    write_images(pets, "runs/first/curves.png")
    write_text(
        pets, "predictions.csv", "path,label,probability", *(f"cat/{index}.png,dog,0.9" for index in range(8))
    )
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "Drawn by cnn-jax")
    (pets / "explained/0").mkdir(parents=True)
    Image.fromarray(np.zeros((4, 4), np.uint8)).save(pets / "explained/0/grad_cam.png", pnginfo=metadata)
    OutputWriter(Origin("explain")).write_files({pets / "cat/3a.png": (pets / "cat/3.png").read_bytes()})
    assert count_classes(pets) == {"train": PETS}
    expected = "Set aside unused outputs of cnn-jax (5): cat/3a.png, explained/, runs/ and 1 more\n"
    assert capsys.readouterr().err == expected


@pytest.mark.parametrize("parent", ["training_data", "train"])
def test_splits_below_a_training_directory(tmp_path, parent):
    write_images(tmp_path / parent, "train/{cat,dog}/{0..7}.png", "val/{cat,dog}/9.png")
    assert count_classes(tmp_path) == {"train": PETS, "validation": {"cat": 1, "dog": 1}}


@pytest.mark.parametrize("pattern", ["{A,B}{1..8}.png", "patient_{A,B}_{1..8}.png"])
def test_wells_and_subjects_in_file_names_are_not_classes(tmp_path, pattern):
    write_images(tmp_path, pattern)
    with pytest.raises(UserError, match="Found no labelled images"):
        read(tmp_path)


def test_input_and_target_directories_are_not_classes(tmp_path):
    write_images(tmp_path, "{input,target}/{0..7}.png")
    with pytest.raises(UserError, match="Image-to-image"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["holdout", "Held_Out", "evaluation", "eval_set"])
def test_holdout_directory_is_the_test_split(tmp_path, name):
    write_images(tmp_path, "training/{a,b}/{0..2}.png", name + "/{a,b}/3.png")
    training_counts = {"train": {"a": 3, "b": 3}}
    assert count_classes(tmp_path) == training_counts | {"test": {"a": 1, "b": 1}}
    assert count_classes(tmp_path, layout="class_directories", split_column="none") == training_counts
    write_images(tmp_path, "test/{a,b}/{4,5}.png")
    assert count_classes(tmp_path) == training_counts | {"test": {"a": 2, "b": 2}}


@pytest.mark.parametrize("name", ["to_label", "ToBeLabelled", "images_to_annotate", "not_labeled"])
def test_directory_of_images_to_label_is_no_class(tmp_path, capsys, name):
    write_images(tmp_path, "{a,b}/{0..2}.png", name + "/{3,4}.png")
    assert count_classes(tmp_path) == {"train": {"a": 3, "b": 3}}
    assert f"Set aside unlabelled images (2): {name}/" in capsys.readouterr().err
    assert name in count_classes(tmp_path, layout="class_directories")["train"]


def test_error_for_joined_split_and_class_names_keeps_each_class(tmp_path):
    write_images(tmp_path, "{train_pa,train_supine,test_pa}/{0..2}.png")
    with pytest.raises(UserError, match=r"If they are classes, move each to .*train.CLASS"):
        count_classes(tmp_path)
