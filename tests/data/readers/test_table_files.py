"""Workbooks, tables for several splits, and the lookup of the images that they name."""

import datetime

import numpy as np
import openpyxl
import pytest

from cnn_jax import UserError
from cnn_jax.data import readers
from cnn_jax.data.readers import tables
from cnn_jax.data.readers.tabular import image_lookup
from cnn_jax.settings import DataSettings


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


def list_examples(sources, root):
    """Return (relative path, class name or first number) for each example, by split."""
    return {
        split_name: [
            (
                source.name(index).removeprefix(f"{root}/"),
                target[0] if source.task == "regression" else source.classes[target],
            )
            for index, target in enumerate(source.targets.tolist())
        ]
        for split_name, source in sources.items()
    }


def read_examples(path, **settings):
    return list_examples(readers.read(path, DataSettings(**settings)), path if path.is_dir() else path.parent)


def test_each_split_has_its_own_one_hot_table(tmp_path):
    table_texts = {
        "train": "filename, Unlabeled, rust, ok\na.jpg, 0, 1, 0\nb.jpg, 0, 0, 1\nc.jpg, 1, 0, 0",
        "validation": "filename, ok, rust\na.jpg, 1, 0",
        "test": "filename, rust\na.jpg, 1",
    }
    for name, text in table_texts.items():
        write_files(tmp_path / name, {"_classes.csv": text, "a.jpg": "", "b.jpg": ""})
    paths = {name: tmp_path / name / "_classes.csv" for name in table_texts}
    sources = tables.read_tables(paths, tmp_path, DataSettings())
    assert sources["train"].classes == ("rust", "ok")
    assert list_examples(sources, tmp_path) == {
        "train": [("train/a.jpg", "rust"), ("train/b.jpg", "ok")],
        "validation": [("validation/a.jpg", "ok")],
        "test": [("test/a.jpg", "rust")],
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.csv", "id_code\nc\n"),
        ("test.csv", "id_code,sex\nc,f\n"),
        ("test.csv", "id_code,width,height\nc,3,4\n"),
        ("test.csv", "id_code,diagnosis\nc,\n"),
        ("test.csv", "id_code,diagnosis\nc,-1\n"),
        ("sample_submission.csv", "id_code,diagnosis\nc,0\n"),
        ("test_sample_submission.csv", "id_code,diagnosis\nc,0\n"),
    ],
)
def test_unlabelled_table_is_set_aside_and_reported(tmp_path, capsys, name, text):
    write_files(tmp_path, {"images/a.png": "", "images/b.png": "", "images/c.png": ""})
    write_files(tmp_path, {"train.csv": "id_code,sex,diagnosis\na,f,0\nb,m,1\n", name: text})
    assert list_examples(tables.read(tmp_path, DataSettings()), tmp_path) == {
        "train": [("images/a.png", "0"), ("images/b.png", "1")]
    }
    assert any("unlabelled" in line and name in line for line in capsys.readouterr().err.splitlines())


def test_minus_one_is_a_placeholder_unless_training_uses_it(tmp_path):
    text = "file,label,split\na.png,{},train\nb.png,1,train\nc.png,-1,test\nd.png,1,test\ne.png,,test"
    write_files(tmp_path, {"zero.csv": text.format(0), "signed.csv": text.format(-1)})
    assert read_examples(tmp_path / "zero.csv")["test"] == [("d.png", "1")]
    assert read_examples(tmp_path / "signed.csv")["test"] == [("c.png", "-1"), ("d.png", "1")]


def test_tables_with_different_targets_are_rejected(tmp_path):
    write_files(tmp_path, {"train.csv": "file,mass\na.png,1.5", "test.csv": "file,weight\nb.png,2.5"})
    with pytest.raises(UserError, match=r"mass in .* but weight in"):
        tables.read(tmp_path, DataSettings())


@pytest.mark.parametrize(("name", "settings"), [("patient", {}), ("plate", {"group_column": "plate"})])
def test_only_the_table_without_the_group_column_has_no_groups(tmp_path, name, settings):
    write_files(tmp_path, {"train.csv": f"file,label,{name}\na.png,x,P1", "test.csv": "file,label\nb.png,x"})
    sources = tables.read(tmp_path, DataSettings(**settings))
    assert (sources["train"].groups.tolist(), sources["test"].groups) == (["p1"], None)


def test_space_separated_table_without_a_header(tmp_path):
    write_files(tmp_path, {"labels.csv": "images/a.png  1.0    mono \nimages/b.png  0.25   poly\n"})
    expected = {"train": [("images/a.png", 1.0), ("images/b.png", 0.25)]}
    assert read_examples(tmp_path / "labels.csv", target_columns="2") == expected


@pytest.mark.parametrize("index_name", ["", "id", "Unnamed: 0", "patient_nr"])
def test_index_column_is_not_part_of_a_signal(tmp_path, index_name):
    signals = np.random.default_rng(0).normal(size=(12, 10)).round(2)
    lines = [",".join([index_name, *map(str, range(10)), "label"])]
    lines += [",".join(map(str, [index, *row, index % 2])) for index, row in enumerate(signals)]
    write_files(tmp_path, {"signals.csv": "\n".join(lines)})
    source = readers.read(tmp_path / "signals.csv")["train"]
    np.testing.assert_allclose(source.read(np.arange(12))[..., 0], signals, atol=1e-6)


def test_relocated_paths_resolve_with_linear_work(tmp_path, monkeypatch):
    names = [f"scan{index}/frame.png" for index in range(300)]
    write_files(tmp_path, dict.fromkeys([*names, "frame.png"], ""))
    rows = (f"/home/other/{name},{index % 2}" for index, name in enumerate(names))
    write_files(tmp_path, {"labels.csv": "\n".join(["file,label", *rows])})
    calls = []
    split_path = image_lookup._split_path
    monkeypatch.setattr(image_lookup, "_split_path", lambda path: calls.append(path) or split_path(path))
    assert [name for name, _ in read_examples(tmp_path / "labels.csv")["train"]] == names
    assert len(calls) < 3 * len(names)


def test_repeated_names_resolve_by_split_directory_column_or_setting(tmp_path):
    write_files(tmp_path, {"train_images/a.png": "1", "test_images/a.png": "2", "extra/a.png": "3"})
    write_files(tmp_path, {"split.csv": "id,label,split\na,x,train\na,y,test"})
    assert read_examples(tmp_path / "split.csv") == {
        "train": [("train_images/a.png", "x")],
        "test": [("test_images/a.png", "y")],
    }
    expected = {"train": [("extra/a.png", "x")]}
    write_files(tmp_path, {"a.csv": "folder,file,label\nextra,a.png,x", "b.csv": "file,label\na.png,x"})
    assert read_examples(tmp_path / "a.csv") == expected
    assert read_examples(tmp_path / "b.csv", image_directory="extra") == expected


def test_identical_duplicates_resolve_to_the_first(tmp_path):
    write_files(tmp_path, {"part/a.png": "1", "part_copy/a.png": "1", "t.csv": "isic_id,dx\na,x"})
    assert read_examples(tmp_path / "t.csv") == {"train": [("part/a.png", "x")]}


def test_directory_prefers_the_table_that_names_images(tmp_path):
    write_files(tmp_path, {"a.png": "", "log.csv": "epoch,loss\n1,0.5", "broken.xlsx": "x"})
    write_files(tmp_path, {"t.csv": "file,label\na.png,x"})
    assert list_examples(tables.read(tmp_path, DataSettings()), tmp_path) == {"train": [("a.png", "x")]}


@pytest.mark.parametrize(
    "header", ["image_id,grade", "Scan,Result\nimage_id,grade", "Study 7\nimage_id,grade,,"]
)
def test_header_above_names_without_extensions(tmp_path, capsys, header):
    write_files(tmp_path, {"s1.png": "", "s2.png": "", "t.csv": f"{header}\ns1,0\ns2,1\ns3,"})
    assert read_examples(tmp_path / "t.csv") == {"train": [("s1.png", "0"), ("s2.png", "1")]}
    assert "unlabelled (no grade)" in capsys.readouterr().err


def test_header_of_wavelengths_is_no_signal(tmp_path):
    lines = [",".join([*map(str, range(400, 420, 2)), "class"]), "0.5," * 10 + "oak", "0.25," * 10 + "ash"]
    write_files(tmp_path, {"spectra.csv": "\n".join(lines)})
    source = readers.read(tmp_path / "spectra.csv")["train"]
    assert source.classes == ("ash", "oak")
    assert source.read(np.arange(2))[..., 0].tolist() == [[0.5] * 10, [0.25] * 10]


def test_text_column_inside_a_signal_is_rejected(tmp_path):
    header = ",".join([*(f"t{index}" for index in range(10)), "label"])
    write_files(tmp_path, {"t.csv": header + ("\n(0.5)," + "0.5," * 9 + "oak") * 2})
    with pytest.raises(UserError, match="line 2: t0 is"):
        readers.read(tmp_path / "t.csv")


@pytest.mark.parametrize("decimal_mark", ["auto", "comma"])
def test_workbook_numbers_do_not_depend_on_the_decimal_mark(tmp_path, decimal_mark):
    rows = [["Study of 2026"], [], ["file", "mass", "date"]]
    rows += [["a.png", 1.234, datetime.date(2026, 1, 2)], ["b.png", "2,5", "=TODAY()"]]
    write_workbook(tmp_path / "t.xlsx", notes=[["Measured by", "the lab"]], data=rows)
    expected = {"train": [("a.png", 1.234), ("b.png", 2.5)]}
    assert read_examples(tmp_path / "t.xlsx", decimal_mark=decimal_mark) == expected


def test_workbook_merged_cells_and_zero_padding(tmp_path):
    write_files(tmp_path, {"001.png": "", "002.png": "", "003.png": ""})
    workbook = write_workbook(tmp_path / "t.xlsx", data=[["id", "label"], [1, "cat"], [2], [3, True]])
    workbook["data"].merge_cells("B2:B3")
    for cell in workbook["data"]["A"]:
        cell.number_format = "000"
    workbook.save(tmp_path / "t.xlsx")
    expected = {"train": [("001.png", "cat"), ("002.png", "cat"), ("003.png", "TRUE")]}
    assert list_examples(tables.read(tmp_path, DataSettings()), tmp_path) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("=B2*2", "row 4: mass is a formula without a stored result"),
        ("#DIV/0!", "row 4: mass is the spreadsheet error"),
        (datetime.date(2026, 5, 1), "row 4: mass is '2026-05-01'"),
        ("1.234", r"row 4: .* data\.decimal_mark"),
    ],
)
def test_workbook_cell_that_is_no_number_is_rejected(tmp_path, value, message):
    write_workbook(
        tmp_path / "t.xlsx", data=[["file", "mass"], ["a.png", 1.5], ["b.png", 2], ["c.png", value]]
    )
    with pytest.raises(UserError, match=message):
        readers.read(tmp_path / "t.xlsx")


def test_several_data_sheets_require_sheet_name(tmp_path):
    header = ["file", "label"]
    write_workbook(tmp_path / "t.xlsx", old=[header, ["a.png", "x"]], new=[header, ["a.png", "y"]])
    with pytest.raises(UserError, match=r"data\.sheet_name to one of old, new"):
        readers.read(tmp_path / "t.xlsx")
    assert read_examples(tmp_path / "t.xlsx", sheet_name="New") == {"train": [("a.png", "y")]}


@pytest.mark.parametrize("name", ["t.xls", "t.ods", "t.xlsx"])
def test_unreadable_spreadsheet_names_the_supported_formats(tmp_path, name):
    write_files(tmp_path, {name: "not a workbook"})
    with pytest.raises(UserError, match=r"Save it .*\.xlsx.* CSV"):
        readers.read(tmp_path / name)
