"""Formats and tasks that are not supported are rejected by name."""

import pytest
from layout_helpers import count_classes, read, write_images, write_masks, write_text

from cnn_jax import UserError

FORMATS = {
    "dcm": "DICOM",
    "nii.gz": "NIfTI",
    "fits": "FITS",
    "czi": "CZI",
    "nd2": "ND2",
    "lif": "LIF",
    "svs": "Whole-slide",
    "mp4": "Video",
    "HEIC": "HEIC",
}


@pytest.mark.parametrize(
    ("suffix", "name"), [*FORMATS.items(), ("parquet", "Parquet"), ("tar.gz", "Archive"), ("npy", "array")]
)
def test_format_is_named(tmp_path, suffix, name):
    write_text(tmp_path, f"{{a,b}}/{{0..2}}.{suffix}", "content")
    with pytest.raises(UserError, match=f"{name}.* files are not supported"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["dcm", "zip"])
def test_format_of_a_single_file_is_named(tmp_path, suffix):
    write_text(tmp_path, f"data.{suffix}", "content")
    with pytest.raises(UserError, match=r"(DICOM|Archive) files are not supported"):
        read(tmp_path / f"data.{suffix}")


@pytest.mark.parametrize("pattern", ["a/x{0..2}", "c/{0..5}"])
@pytest.mark.parametrize("suffix", ["HEIC", "dcm"])
def test_substantial_part_of_the_classes_is_not_dropped(tmp_path, pattern, suffix):
    write_images(tmp_path, "{a,b}/{0..7}.png")
    write_text(tmp_path, f"{pattern}.{suffix}", "content")
    with pytest.raises(UserError, match=rf"{FORMATS[suffix]}.*data\.layout=class_directories"):
        read(tmp_path)
    assert count_classes(tmp_path, layout="class_directories") == {"train": {"a": 8, "b": 8}}


@pytest.mark.parametrize("pattern", ["a/clip.mp4", "{a,b}/{0..7}.HEIC", "originals/{a,b}/{0..7}.dcm"])
def test_stray_files_and_converted_originals_are_unused(tmp_path, capsys, pattern):
    write_images(tmp_path, "{a,b}/{0..7}.png")
    write_text(tmp_path, pattern, "content")
    assert count_classes(tmp_path) == {"train": {"a": 8, "b": 8}}
    assert "unused files" in capsys.readouterr().err


def test_dicom_without_suffix_is_named_beside_its_table(tmp_path):
    write_text(tmp_path, "train/IM{0..5}", "\0" * 128 + "DICM")
    write_text(tmp_path, "train.csv", "image_id,target", *(f"IM{index},{index % 2}" for index in range(6)))
    with pytest.raises(UserError, match="DICOM files"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("images", "labels", "lines", "name"),
    [
        (
            "JPEGImages/cell_{0..5}.jpg",
            "Annotations/cell_{0..5}.xml",
            ["<object><bndbox/><bndbox>"],
            "Object detection .Pascal VOC",
        ),
        (
            "{train,valid}/images/{cat,dog}_{0..3}.jpg",
            "{train,valid}/labels/{cat,dog}_{0..3}.txt",
            ["0 0.5 0.5 0.1 0.2"],
            "Object detection .YOLO",
        ),
        (
            "images/{train,val}/{0..3}.jpg",
            "labels/{train,val}/{0..3}.txt",
            ["0 0.5 0.5 0.1 0.2"],
            "Object detection .YOLO",
        ),
        (
            "{train,val}2017/{0..3}.jpg",
            "annotations/instances_train2017.json",
            ['{"annotations": [{"bbox": []}]}'],
            "Object detection .COCO",
        ),
        (
            "train/{0..1}.jpg",
            "train/_annotations.csv",
            ["filename,class,xmin,ymin,xmax,ymax", "0.jpg,a,1,1,5,5", "1.jpg,b,1,1,5,5"],
            "bounding boxes",
        ),
    ],
)
def test_object_detection_is_named(tmp_path, images, labels, lines, name):
    write_images(tmp_path, images)
    write_text(tmp_path, labels, *lines)
    with pytest.raises(UserError, match=name):
        read(tmp_path)


def test_boxes_beside_class_directories_are_unused(tmp_path):
    write_images(tmp_path, "Images/{a,b}/{0..3}.jpg")
    write_text(tmp_path, "Annotation/{a,b}/{0..3}.xml", "<bndbox>")
    assert count_classes(tmp_path) == {"train": {"a": 4, "b": 4}}


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (
            ["stage1_train/{00ae,0a7d,0b2e}/images/x.png", "stage1_test/1f6b/images/x.png"],
            ["stage1_train/{00ae,0a7d,0b2e}/masks/{9f,c3,e1}.png"],
        ),
        (["images/{a,b}.png"], ["masks/a/{0..2}.png", "masks/b/{0..1}.png"]),
        (["images/{a,b}.png"], ["masks/a_{0..2}.png", "masks/b_{0..1}.png"]),
    ],
)
def test_mask_for_each_object_is_instance_segmentation(tmp_path, images, masks):
    write_images(tmp_path, *images)
    write_masks(tmp_path, *masks)
    with pytest.raises(UserError, match="Instance segmentation"):
        read(tmp_path)


@pytest.mark.parametrize("category", ["", "bottle"])
def test_mvtec_is_anomaly_detection(tmp_path, category):
    write_images(tmp_path, "{bottle,cable}/{train/good,test/good,test/broken}/00{0..2}.png")
    write_masks(tmp_path, "{bottle,cable}/ground_truth/broken/00{0..2}_mask.png")
    with pytest.raises(UserError, match="Anomaly detection"):
        read(tmp_path / category)
