"""Images and masks, as public data sets arrange them."""

import numpy as np
import pytest
from layout_helpers import (
    SIZE,
    count_classes,
    count_groups,
    list_pairs,
    make_mask,
    read,
    write_images,
    write_masks,
    write_pixels,
    write_text,
    zip_patterns,
)

from cnn_jax import UserError
from cnn_jax.storage.origins import Origin
from cnn_jax.storage.outputs import OutputWriter


def write_pairs(root, image_pattern, mask_pattern):
    write_images(root, image_pattern)
    write_masks(root, mask_pattern)
    return zip_patterns(image_pattern, mask_pattern)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("Original/{0..11}.png", "Ground Truth/{0..11}.png"),
        ("images/{0..11}.png", "cells/{0..11}.png"),
        ("{0..11}.png", "masks/{0..11}.png"),
        ("{0..11}.png", "{0..11}_mask.png"),
        ("data/{0..11}_img.png", "data/{0..11}_masks.png"),
        ("data/{0..11}.jpg", "data/{0..11}.png"),
        ("raw/frame{0..11}.png", "seg/mask{0..11}.png"),
        ("ISIC_Training_Input/ISIC_{0..11}.jpg", "ISIC_Training_GroundTruth/ISIC_{0..11}_segmentation.png"),
        ("images/{0..11}.jpg", "annotations/trimaps/{0..11}.png"),
        ("images/part_{1,2}/{a,b}.jpg", "masks/part_{1,2}/{a,b}.png"),
    ],
)
def test_images_are_paired_in_natural_order(tmp_path, images, masks):
    expected = write_pairs(tmp_path, images, masks)
    assert list_pairs(tmp_path) == {"train": expected}


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("SPLIT/{0..3}.png", "SPLITannot/{0..3}.png"),
        ("SPLIT/{0..3}.png", "SPLIT_labels/{0..3}_L.png"),
        ("SPLIT_images/{0..3}.png", "SPLIT_masks/{0..3}.png"),
        ("ADE/images/SPLIT/ADE_{0..3}.jpg", "ADE/annotations/SPLIT/ADE_{0..3}.png"),
        ("SPLIT/{0..3}.jpg", "SPLIT/{0..3}_mask.png"),
        ("img_dir/SPLIT/{0..3}.jpg", "ann_dir/SPLIT/{0..3}.png"),
    ],
)
def test_each_split_is_paired_with_its_own_masks(tmp_path, images, masks):
    expected = {
        split_name: write_pairs(tmp_path, images.replace("SPLIT", name), masks.replace("SPLIT", name))
        for split_name, name in (("test", "test"), ("train", "train"), ("validation", "val"))
    }
    assert list(list_pairs(tmp_path).items()) == list(expected.items())


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}", "{split}_{kind}"])
def test_split_without_masks_is_unlabelled(tmp_path, capsys, layout):
    images, masks = (layout.format(split="train", kind=kind) + "/{0..3}.png" for kind in ("images", "masks"))
    expected = write_pairs(tmp_path, images, masks)
    write_images(tmp_path, layout.format(split="test", kind="images") + "/{0..2}.png")
    assert list_pairs(tmp_path) == {"train": expected}
    assert "Set aside unlabelled images (3)" in capsys.readouterr().err


def test_training_split_without_masks_is_rejected(tmp_path):
    write_pairs(tmp_path, "test/images/{0..3}.png", "test/masks/{0..3}.png")
    write_images(tmp_path, "train/images/{0..3}.png")
    with pytest.raises(UserError, match=r"training images .* have no classes or masks"):
        read(tmp_path)


def test_image_without_mask_is_rejected_unless_the_layout_is_given(tmp_path):
    expected = write_pairs(tmp_path, "images/{0..3}.png", "masks/{0..3}.png")
    write_images(tmp_path, "images/4.png")
    with pytest.raises(UserError, match=r"4\.png \(it has no mask.*data\.layout=masks"):
        read(tmp_path)
    assert list_pairs(tmp_path, layout="masks") == {"train": expected}


def test_unnamed_tree_of_masks_needs_the_key(tmp_path):
    expected = write_pairs(tmp_path, "a/{0..7}.png", "b/{0..7}.png")
    with pytest.raises(UserError, match=r"look like masks.*data\.mask_directory='b'"):
        read(tmp_path)
    assert list_pairs(tmp_path, mask_directory="b") == {"train": expected}


def test_masks_with_unrelated_names_are_not_a_class(tmp_path):
    write_pairs(tmp_path, "scans/{0..7}.png", "segmentations/{a,b,c,d,e,f,g,h}.png")
    with pytest.raises(UserError, match="look like masks, but their names match no images"):
        read(tmp_path)


def test_lgg_patients_are_groups(tmp_path):
    patients = ["TCGA_CS_4941_19960909", "TCGA_DU_5849_19950405", "TCGA_FG_5962_20000626"]
    for root in (tmp_path / "kaggle_3m", tmp_path / "lgg-mri-segmentation/kaggle_3m"):
        for patient in patients:
            write_pairs(root, f"{patient}/{patient}_{{1..11}}.tif", f"{patient}/{patient}_{{1..11}}_mask.tif")
        write_text(root, "data.csv", "Patient,RNASeqCluster", "TCGA_CS_4941,2")
    source = read(tmp_path)["train"]
    assert count_groups(source) == {patient.casefold(): 11 for patient in patients}
    assert all(
        str(source.mask(index)) == source.name(index).replace(".tif", "_mask.tif") for index in range(33)
    )


def test_extra_masks_of_one_image_are_merged(tmp_path):
    write_pairs(tmp_path, "benign/x{0..3}.png", "benign/x{0..3}_mask.png")
    write_masks(tmp_path, "benign/x1_mask_1.png")
    expected = make_mask("benign/x1_mask.png") | make_mask("benign/x1_mask_1.png")
    assert read(tmp_path)["train"].targets[1].tolist() == [
        SIZE**2 - np.count_nonzero(expected),
        np.count_nonzero(expected),
    ]


def test_carvana(tmp_path, capsys):
    expected = write_pairs(tmp_path, "train/0cdf_{01..04}.jpg", "train_masks/0cdf_{01..04}_mask.png")
    write_images(tmp_path, "train_hq/0cdf_{01..04}.jpg", "test/ffe1_{01..03}.jpg")
    write_text(
        tmp_path, "train_masks.csv", "img,rle_mask", *(f"0cdf_0{index}.jpg,1 2" for index in range(1, 5))
    )
    assert list_pairs(tmp_path) == {"train": expected}
    report = capsys.readouterr().err
    assert "unlabelled images (3): test/" in report
    assert "unused files (5): train_hq/, train_masks.csv" in report


def test_drive_field_of_view_masks_are_not_taken_for_targets(tmp_path):
    expected = write_pairs(
        tmp_path, "training/images/{21..24}_training.tif", "training/1st_manual/{21..24}_manual1.gif"
    )
    write_masks(tmp_path, "training/mask/{21..24}_training_mask.gif")
    write_pairs(tmp_path, "test/images/{01..04}_test.tif", "test/mask/{01..04}_test_mask.gif")
    with pytest.raises(UserError, match=r"contain masks of the same images\. Set data\.mask_directory"):
        read(tmp_path)
    assert list_pairs(tmp_path, mask_directory="1st_manual") == {"train": expected}


def test_cityscapes(tmp_path, capsys):
    expected = {}
    for split_name, name, city in (
        ("test", "test", "berlin"),
        ("train", "train", "ulm"),
        ("validation", "val", "lindau"),
    ):
        stem = f"{name}/{city}/{city}_00000{{0..3}}_000019"
        mask_stem = f"gtFine_trainvaltest/gtFine/{stem}_gtFine"
        expected[split_name] = write_pairs(
            tmp_path,
            f"leftImg8bit_trainvaltest/leftImg8bit/{stem}_leftImg8bit.png",
            f"{mask_stem}_labelIds.png",
        )
        write_masks(tmp_path, mask_stem + "_{color,instanceIds}.png")
    write_pixels(
        tmp_path, [mask for _, mask in expected.pop("test")], lambda _: np.zeros((SIZE, SIZE), np.uint8)
    )
    assert list_pairs(tmp_path) == expected
    assert "unlabelled images (4)" in capsys.readouterr().err


def test_several_masks_for_each_image_need_a_pattern(tmp_path):
    expected = write_pairs(tmp_path, "images/{0..3}.png", "masks/{0..3}_disc.png")
    write_masks(tmp_path, "masks/{0..3}_cup.png")
    with pytest.raises(UserError, match=r"several masks.*data\.mask_directory"):
        read(tmp_path)
    assert list_pairs(tmp_path, mask_directory="masks/*_disc.png") == {"train": expected}


def test_pascal_voc_segmentation(tmp_path, capsys):
    root = tmp_path / "VOCdevkit/VOC2012"
    pairs = write_pairs(root, "JPEGImages/2007_{0..5}.jpg", "SegmentationClass/2007_{0..5}.png")
    write_images(root, "JPEGImages/2008_{0..9}.jpg")
    write_masks(root, "SegmentationObject/2007_{0..5}.png")
    write_text(root, "Annotations/2007_{0..5}.xml", "<annotation><bndbox></bndbox></annotation>")
    write_text(root, "ImageSets/Main/train.txt", "2007_0", "2007_1", "2008_0", "2008_1")
    write_text(root, "ImageSets/Main/val.txt", "2007_2", "2007_3", "2007_4", "2007_5", "2008_2")
    write_text(root, "ImageSets/Segmentation/train.txt", "2007_0", "2007_1", "2007_2", "2007_3")
    write_text(root, "ImageSets/Segmentation/val.txt", "2007_4", "2007_5")
    assert list_pairs(root) == {"train": pairs[:4], "validation": pairs[4:]}
    assert "unlabelled images (10)" in capsys.readouterr().err
    assert len(read(tmp_path)["train"]) == 4


def test_oxford_pets_have_both_tasks(tmp_path):
    pairs = write_pairs(
        tmp_path, "images/{Bengal,pug}_{1..4}.jpg", "annotations/trimaps/{Bengal,pug}_{1..4}.png"
    )
    write_text(tmp_path, "annotations/xmls/pug_1.xml", "<annotation><bndbox></bndbox></annotation>")
    write_text(
        tmp_path,
        "annotations/trainval.txt",
        *(f"{name}_{index} 1 1 1" for name in ("Bengal", "pug") for index in (1, 2, 3)),
    )
    write_text(tmp_path, "annotations/test.txt", "Bengal_4 1 1 1", "pug_4 2 2 1")
    assert list_pairs(tmp_path)["test"] == [pairs[3], pairs[7]]
    expected = {"train": {"Bengal": 3, "pug": 3}, "test": {"Bengal": 1, "pug": 1}}
    assert count_classes(tmp_path, task="classification") == expected


def test_masks_alone_are_not_classification_labels(tmp_path):
    write_pairs(tmp_path, "images/{0..3}.png", "masks/{0..3}.png")
    with pytest.raises(UserError, match="for segmentation"):
        read(tmp_path, task="classification")


def test_predicted_masks_are_targets_only_for_training(tmp_path):
    expected = write_pairs(tmp_path, "train/images/{0..3}.png", "train/masks/{0..3}.png")
    write_pairs(tmp_path, "test/images/{0..3}.png", "test/masks/{0..3}.png")
    write_masks(tmp_path, "train/predicted_masks/{0..3}.png")
    contents = {path: path.read_bytes() for path in tmp_path.glob("*/*masks/*.png")}
    for path in contents:
        path.unlink()
    OutputWriter(Origin("predict")).write_files(contents)
    assert list_pairs(tmp_path) == {"train": expected}


@pytest.mark.parametrize("other_images", ["figures/plot.png", "unlabelled/{0..11}.png", "test/{0..11}.png"])
def test_other_directories_do_not_make_the_masked_one_a_class(tmp_path, other_images):
    expected = write_pairs(tmp_path, "cells/{0..11}.png", "cells/{0..11}_mask.png")
    write_images(tmp_path, other_images)
    assert list_pairs(tmp_path) == {"train": expected}


def test_mask_of_a_missing_image_is_not_given_to_another(tmp_path):
    write_pairs(tmp_path, "images/{0..3}.png", "masks/{0,1,2,3_5}.png")
    with pytest.raises(UserError, match=r"3_5\.png \(it has no image"):
        read(tmp_path)


def test_many_subject_directories_share_one_mask_directory(tmp_path):
    for index in range(14):
        write_pairs(tmp_path, f"case{index}/{index}_{{a,b}}.png", f"masks/{index}_{{a,b}}.png")
    assert count_groups(read(tmp_path)["train"]) == {f"case{index}": 2 for index in range(14)}


def test_directory_around_all_the_data_is_neither_subject_nor_split(tmp_path):
    write_pairs(
        tmp_path / "training_data/case7", "{train,val}/images/{0..3}.png", "{train,val}/masks/{0..3}.png"
    )
    assert {name: source.groups for name, source in read(tmp_path).items()} == {
        "train": None,
        "validation": None,
    }


@pytest.mark.parametrize("other_name", ["masks_old", "preds"])
def test_conventional_mask_directory_is_preferred(tmp_path, capsys, other_name):
    expected = write_pairs(tmp_path, "images/{0..3}.png", "masks/{0..3}.png")
    write_masks(tmp_path, other_name + "/{0..3}.png")
    assert list_pairs(tmp_path) == {"train": expected}
    assert capsys.readouterr().err == f"Set aside unused masks (4): {other_name}/\n"


def test_split_words_in_some_directory_names_drop_no_images(tmp_path):
    expected = write_pairs(
        tmp_path, "images/{bus,steam_train,test_tube}/0.png", "masks/{bus,steam_train,test_tube}/0.png"
    )
    assert list_pairs(tmp_path) == {"train": expected}


@pytest.mark.parametrize("layout", ["SPLIT/KIND", "KIND/SPLIT"])
def test_holdout_directory_with_masks_is_the_test_split(tmp_path, layout):
    pattern = layout.replace("SPLIT", "{train,holdout}") + "/{0..2}.png"
    write_images(tmp_path, pattern.replace("KIND", "images"))
    write_masks(tmp_path, pattern.replace("KIND", "masks"))
    assert {name: len(source) for name, source in read(tmp_path).items()} == {"train": 3, "test": 3}
    assert list(read(tmp_path, split_column="none")) == ["train"]
