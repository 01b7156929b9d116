"""CSV and TSV tables, and HDF5 files, as people save them."""

import h5py
import numpy as np
import pytest
from helpers import digits, discs, write_pairs
from PIL import Image

from cnn_jax import UserError
from cnn_jax.data import readers, splits
from cnn_jax.settings import DataSettings

DATA = digits(train=30, test=9)


@pytest.fixture
def read(tmp_path):
    """Reads a table beside img/a.png, img/b é.png and img/c.JPG, as {split: [(file, target)]}."""
    (tmp_path / "img").mkdir()
    for name in ("a.png", "b é.png", "c.JPG"):
        Image.new("L", (4, 4)).save(tmp_path / "img" / name)

    def read(text, encoding="utf-8", **settings):
        (tmp_path / "t.CSV").write_bytes(text.replace("ROOT", str(tmp_path)).encode(encoding))
        return {
            split: [
                (source.name(i).removeprefix(f"{tmp_path}/img/"), y.tolist() if y.ndim else source.classes[y])
                for i, y in enumerate(source.targets)
            ]
            for split, source in readers.read(tmp_path / "t.CSV", DataSettings(**settings)).items()
        }

    return read


CLEAN = "path,label\nimg/a.png,cat\nimg/b é.png,dog\nimg/c.JPG,cat\n"
CLASSES = {"train": [("a.png", "cat"), ("b é.png", "dog"), ("c.JPG", "cat")]}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        CLEAN.replace(",", " , ").replace("\n", "\n,\n\n"),
        "Mice of 2026\nMade by,the lab\n\n" + CLEAN + "Total,3\n# the end\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n"),
        CLEAN.partition("\n")[2],
        CLEAN.replace("path,label", "File Name,Diagnosis"),
        CLEAN.replace("path,label", "scan,group"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("img/", "img\\"),
        CLEAN.replace("img/", "ROOT/img/"),
        CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
        CLEAN.replace("c.JPG,cat", "C.jpg,Cat").replace("é", "e\u0301"),
        "image_id,dx\na,cat\nb é,dog\nc,cat\n",
        ',class,notes,file\n0,cat,"one, two",a.png\n1,dog,,b é.png\n2,cat,x,c.JPG\n',
        CLEAN + "path,label\nimg/d.png,NA\n",
        CLEAN.replace("label", "label\n-,[kind]"),
        "cat,a.png\ndog,b é.png\ncat,c.JPG\n",
    ],
)
def test_a_table_of_classes(read, text):
    assert read(text) == CLASSES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(CLEAN, encoding) == CLASSES


@pytest.mark.parametrize(
    "cells",
    [
        "1.5;-2;1234.25",
        "1,5;-2;1234,25",
        "1,5;\N{MINUS SIGN}2;1.234,25",
        "1.5;-2e0;1,234.25",
        "1,5;-2;1 234,25",
    ],
)
def test_numbers(read, cells):
    rows = (
        f"{name};{cell}" for name, cell in zip(("a.png", "b é.png", "c.JPG"), cells.split(";"), strict=True)
    )
    assert [y for _, y in read("\n".join(["file;mass", *rows]))["train"]] == [[1.5], [-2], [1234.25]]


def test_several_numbers_and_a_choice_among_them(read):
    text = "id,file,x,y\n1,a.png,0.5,2\n2,c.JPG,1,3\n"
    assert read(text)["train"] == [("a.png", [0.5, 2]), ("c.JPG", [1, 3])]
    assert read(text, target_columns="Y")["train"] == [("a.png", "2"), ("c.JPG", "3")]
    assert read(text, target_columns="y", task="regression")["train"] == [("a.png", [2]), ("c.JPG", [3])]
    assert read("file,cat,dog\na.png,1,0\nc.JPG,0,1")["train"] == [("a.png", "cat"), ("c.JPG", "dog")]


@pytest.mark.parametrize(
    ("column", "values", "kind"),
    [("age", 30, list), ("grade", 5, str), ("cell count", 5, list), ("class", 30, str)],
)
def test_whole_numbers_are_classes_when_few_or_called_so(read, column, values, kind):
    rows = (f"a.png,{i % values}" for i in range(90))
    assert type(read("\n".join([f"file,{column}", *rows]))["train"][0][1]) is kind


def test_genotypes_and_codes_stay_as_written(read):
    assert [y for _, y in read("file,label\na.png,AA\na.png,Aa\na.png,aa")["train"]] == ["AA", "Aa", "aa"]
    assert [y for _, y in read("file,label\na.png,007\na.png,7")["train"]] == ["007", "7"]


def test_the_split_column(read):
    assert read("file,arm\na.png,test\na.png,test\nc.JPG,control")["train"][0] == ("a.png", "test")
    found = read("file,label,Set\na.png,cat,Training\nb é.png,dog,VAL\nc.JPG,cat,test")
    assert found == dict(zip(splits.ROLES, ([row] for row in CLASSES["train"]), strict=True))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "no rows"),
        ("path,label\n", {}, "no rows"),
        ("a.png\nc.JPG", {}, "no rows with an image and its label"),
        ("who,what\nx,y\n", {}, "names image files"),
        ("file,sex,site\na.png,f,arm\n", {}, "data.target_columns to one of sex, site"),
        (CLEAN, {"target_columns": "lable"}, "Did you mean 'label'"),
        ("file,label,patient\na.png,,P1\n", {}, "no row with a value in label"),
        ("file,patient\na.png,P1\n", {}, "a column of labels, which it lacks"),
        ("file,label,site\n,cat,x\na.png,cat,x\nc.JPG,dog,x", {}, "line 2 names no image"),
        (CLEAN, {"task": "regression"}, "line 2: label is 'cat'"),
        (CLEAN, {"task": "segmentation"}, "needs masks"),
        (CLEAN + "a.png,cat,dog", {}, "line 5 has 3 cells"),
        ("file;mass\na.png;1,234\nc.JPG;12\n", {}, "line 2: the comma in 1,234"),
        (
            "file,mass\n" + "".join(f"a.png,{i}.5\n" for i in range(30)) + "c.JPG,oops",
            {},
            "line 32: mass is 'oops'",
        ),
        ("file,mass\na.png,1.5 kg\nc.JPG,2 kg\n", {}, "line 2: mass is '1.5 kg'"),
        ("file,label,split\na.png,cat,train\nc.JPG,dog,later", {}, "line 3: split is 'later'"),
        ("file,label,patient\na.png,cat,1\nc.JPG,dog,", {}, "line 3 has no patient"),
        ("label,pixels\n0," + "1 " * 16 + "\n0," + "1 " * 16 + "\n1," + "1 " * 17, {}, "line 4: pixels"),
    ],
)
def test_a_bad_table_is_explained(read, text, settings, message):
    with pytest.raises(UserError, match=message):
        read(text, **settings)


def test_a_name_that_fits_two_files_is_not_guessed(read, tmp_path):
    (tmp_path / "other").mkdir()
    Image.new("L", (4, 4), 9).save(tmp_path / "other" / "a.png")
    assert read(CLEAN) == CLASSES
    with pytest.raises(UserError, match="Add its directory"):
        read(CLEAN.replace("img/", ""))
    assert read("file,label\nother/c.JPG,cat")["train"][0][0] == f"{tmp_path}/other/c.JPG"


def test_a_folder_with_a_table_or_one_for_each_split(read, tmp_path):
    read(CLEAN)
    assert len(readers.read(tmp_path)["train"]) == 3
    (tmp_path / "t.CSV").rename(tmp_path / "train_labels.csv")
    (tmp_path / "Test.tsv").write_text("path\tlabel\nc.JPG\tdog")
    assert {split: s.classes for split, s in readers.read(tmp_path).items()} == {
        "train": ("cat", "dog"),
        "test": ("dog",),
    }


def test_fer2013s_pixel_strings(tmp_path):
    usage = ["Training"] * 26 + ["PublicTest", "PrivateTest"] * 2
    rows = (
        f"{y},{' '.join(map(str, x.flat))},{u}"
        for x, y, u in zip(*list(DATA.values())[:2], usage, strict=True)
    )
    (tmp_path / "fer2013.csv").write_text("\n".join(["emotion,pixels,Usage", *rows]))
    found = readers.read(tmp_path / "fer2013.csv")
    assert {split: len(source) for split, source in found.items()} == {
        "train": 26,
        "validation": 2,
        "test": 2,
    }
    pixels = found["train"].read(np.arange(26))
    assert pixels.dtype == np.uint8 and (pixels[..., 0] == DATA["x_train"][:26]).all()
    assert (found["train"].targets == DATA["y_train"][:26]).all()


@pytest.mark.parametrize(
    "header", ["", ",".join([*(f"t{i}" for i in range(12)), "label"]), ",".join(map(str, range(13)))]
)
def test_rows_of_numbers_are_signals(tmp_path, header):
    signals = np.random.default_rng(0).normal(size=(20, 12)).round(3)
    np.savetxt(
        tmp_path / "ecg.csv", np.c_[signals, np.arange(20) % 2], delimiter=",", header=header, comments=""
    )
    source = readers.read(tmp_path / "ecg.csv")["train"]
    np.testing.assert_allclose(source.read(np.arange(20))[..., 0], signals, atol=1e-6)
    assert source.classes == ("0", "1")


def test_a_table_of_masks(tmp_path):
    write_pairs(tmp_path, discs(3), ("a", "b"))
    (tmp_path / "t.csv").write_text("mask,image\n" + "".join(f"b/{i}.png,a/{i}.png\n" for i in range(3)))
    source = readers.read(tmp_path / "t.csv")["train"]
    assert (source.task, source.classes, source.mask(2)) == ("segmentation", ("0", "7"), tmp_path / "b/2.png")


def test_galaxy_mnists_pair_of_hdf5_files(tmp_path):
    for split in ("train", "test"):
        with h5py.File(tmp_path / f"{split}_dataset.hdf5", "w") as file:
            file["images"], file["labels"] = DATA[f"x_{split}"][:, None].repeat(3, 1), DATA[f"y_{split}"]
    found = readers.read(tmp_path)
    for split in ("train", "test"):
        np.testing.assert_array_equal(found[split].read(np.arange(9))[..., 2], DATA[f"x_{split}"][:9])
        np.testing.assert_array_equal(found[split].targets, DATA[f"y_{split}"])
    assert list(readers.read(tmp_path / "test_dataset.hdf5")) == ["train"]


def test_hdf5_groups_text_labels_and_damage(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for split in ("train", "test"):
            file[f"{split}/x"], file[f"{split}/y"] = (
                DATA[f"x_{split}"],
                ["éab"[y] for y in DATA[f"y_{split}"]],
            )
    assert readers.read(tmp_path / "d.h5")["test"].classes == ("a", "b", "é")
    (tmp_path / "d.h5").write_bytes((tmp_path / "d.h5").read_bytes()[:3000])
    with pytest.raises(UserError, match=r"Cannot read .*d\.h5"):
        readers.read(tmp_path / "d.h5")
