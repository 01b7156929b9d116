"""Which columns of a table become targets, and with which task and values."""

import numpy as np
import pytest

from cnn_jax import UserError
from cnn_jax.data import readers
from cnn_jax.settings import DataSettings

ROW_COUNT = 60
AGES = [20.5 + index // 5 for index in range(ROW_COUNT)]
WEIGHTS = [950.5 + index % 10 for index in range(ROW_COUNT)]
SHUFFLED = np.random.default_rng(0).permutation(ROW_COUNT)


@pytest.fixture
def read_columns(tmp_path):
    """Return a function that reads a table of the given columns and a column of file names."""

    def read_table(columns, delimiter=",", **settings):
        rows = [("file", *columns)]
        rows += [(f"{index}.png", *row) for index, row in enumerate(zip(*columns.values(), strict=True))]
        lines = (delimiter.join(f'"{cell}"' for cell in row) for row in rows)
        (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
        return readers.read(tmp_path / "labels.csv", DataSettings(**settings))["train"]

    return read_table


def list_labels(source):
    if source.task == "regression":
        return source.targets[:, 0].tolist()
    return [source.classes[index] for index in source.targets]


@pytest.mark.parametrize(
    "name",
    ["patient_nr", "PatientID", "Patient No.", "pat_id", "subj", "id_patient", "anon_patient_id", "StudyID"],
)
def test_group_column_is_a_group_and_no_target(read_columns, name):
    patients = [100 + index // 5 for index in range(ROW_COUNT)]
    source = read_columns({"age": AGES, name: patients})
    assert (source.classes, list_labels(source)) == (("age",), AGES)
    assert source.groups.tolist() == list(map(str, patients))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, SHUFFLED % 5) for name in ("fold", "kfold", "CV_Fold", "fold_id", "scanner_id", "plateNo")),
        ("Unnamed: 0.1", SHUFFLED),
        ("lfd", range(1, ROW_COUNT + 1)),
        ("entry", SHUFFLED + 5000),
        ("token", [f"{'abcdef'[index % 6]}{index:x}" for index in range(ROW_COUNT)]),
    ],
)
def test_identifier_or_fold_column_is_no_target(read_columns, name, values):
    source = read_columns({name: values, "age": AGES})
    assert (source.classes, list_labels(source), source.groups) == (("age",), AGES, None)


@pytest.mark.parametrize(
    "values",
    [
        SHUFFLED * 977,
        SHUFFLED % 5,
        np.arange(ROW_COUNT) // 7,
        100 + SHUFFLED // 7,
        48000 + SHUFFLED // 4 * 31,
    ],
)
def test_possible_identifier_beside_a_target_requires_target_columns(read_columns, values):
    with pytest.raises(UserError, match=r"pnum in .* may be an identifier .* data\.target_columns"):
        read_columns({"age": AGES, "pnum": values})
    assert read_columns({"age": AGES, "pnum": values}, target_columns="age,pnum").classes == ("age", "pnum")


@pytest.mark.parametrize("name", ["kfold", "scan_id", "counter"])
def test_identifier_is_no_target_even_as_the_only_column(read_columns, name):
    with pytest.raises(UserError, match=f"data.target_columns to one of {name}"):
        read_columns({name: range(ROW_COUNT)})


@pytest.mark.parametrize("name", ["refractive_index", "fold_change", "lipid", "patient_age"])
def test_measurement_with_an_identifier_like_name_is_a_target(read_columns, name):
    assert read_columns({"age": AGES, name: WEIGHTS}).classes == ("age", name)


def test_unique_integer_measurements_are_targets(read_columns):
    assert read_columns({"x": SHUFFLED, "y": SHUFFLED * 3}).classes == ("x", "y")
    assert list_labels(read_columns({"luminosity": SHUFFLED * 977})) == (SHUFFLED * 977).tolist()
    assert read_columns({"breed_id": SHUFFLED % 3}).classes == ("0", "1", "2")


@pytest.mark.parametrize(
    "cell",
    ["#DIV/0!", "#VALUE!", "#NAME?", "#WERT!", "#¡DIV/0!", "#ДЕЛ/0!", "#GETTING_DATA", "Err:502", "####"],
)
@pytest.mark.parametrize("values", [WEIGHTS, [0, 1, 2] * 20, ["cat", "dog"] * 30])
def test_error_value_is_rejected_with_its_line(read_columns, cell, values):
    with pytest.raises(UserError, match="line 2: result is the spreadsheet error"):
        read_columns({"result": [cell, *values[1:]]})


@pytest.mark.parametrize("cell", ["#N/A", "#NV", "#N/D", "NA", ""])
def test_missing_value_drops_its_row(read_columns, cell, capsys):
    assert list_labels(read_columns({"weight": [cell, *WEIGHTS[1:]]})) == WEIGHTS[1:]
    assert "line 2" in capsys.readouterr().err


@pytest.mark.parametrize("cell", ["n.d.", "-", "<0.5", "950.5 g", "12%", "1-May", "95O.5", "1_000", "inf"])
@pytest.mark.parametrize("name", ["weight", "result", "label"])
def test_stray_text_among_numbers_is_rejected_with_its_line(read_columns, cell, name):
    with pytest.raises(UserError, match=f"line 61: {name} is '{cell}'"):
        read_columns({name: [*WEIGHTS[1:], cell]})


@pytest.mark.parametrize("template", ["{} g", "{}%", "${}", "{} µm²"])
def test_numbers_with_units_are_not_classes(read_columns, template):
    with pytest.raises(UserError, match=r"line 2: result is .* not a plain number"):
        read_columns({"result": list(map(template.format, WEIGHTS))})


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("zoom", ["10x", "20x", "40x"]),
        ("dose", ["0.5", "1.5", "control"]),
        ("score", ["0", "1", "2", "3+"]),
        ("age", ["0-9", "10-19", "20+"]),
        ("label", ["#ff0000", "#00ff00", "Na"]),
        ("label", ["007", "7", "08"]),
        ("class", ["1.1", "1.10", "1.2"]),
        ("diagnosis", ["250.1", "401.9"]),
        ("label", ["12345678901234567", "12345678901234568"]),
        ("label", ["a", "A", "AaBb", "aabb"]),
        ("label", ["golden retriever", "golden eagle", "eagle", "bald eagle"]),
        ("labels", ["apple", "green apple", "banana"]),
        ("genotype", ["wt/wt", "wt/ko", "ko/ko"]),
        ("label", ["red circle", "red square", "blue circle", "blue square"]),
        ("finding", ["Pneumonia", "Pneumonia/Viral", "Pneumonia/Viral/SARS", "No Finding"]),
        ("label", ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"]),
    ],
)
def test_class_names_stay_as_written(read_columns, name, classes):
    assert list_labels(read_columns({name: classes * 10})) == classes * 10


def test_codes_with_equal_values_require_the_task(read_columns):
    codes = ["1.1", "1.10", "1.2"] * 5
    with pytest.raises(UserError, match=r"both 1\.1 and 1\.10 .* data\.task"):
        read_columns({"section": codes})
    assert list_labels(read_columns({"section": codes}, task="classification")) == codes
    assert list_labels(read_columns({"weight": codes})) == [1.1, 1.1, 1.2] * 5


@pytest.mark.parametrize(
    ("cells", "delimiter", "with_point", "with_comma"),
    [
        (["1,234", "987"], ",", [1234, 987], [1.234, 987]),
        (["1.234", "987"], ";", [1.234, 987], [1234, 987]),
        (["12.500", "987"], "\t", [12.5, 987], [12500, 987]),
        (["1,000", "2,000"], ";", [1000, 2000], [1, 2]),
    ],
)
def test_ambiguous_separator_requires_decimal_mark(read_columns, cells, delimiter, with_point, with_comma):
    with pytest.raises(UserError, match=r"line 2: .* data\.decimal_mark"):
        read_columns({"mass": cells}, delimiter)
    assert list_labels(read_columns({"mass": cells}, delimiter, decimal_mark="point")) == with_point
    assert list_labels(read_columns({"mass": cells}, delimiter, decimal_mark="comma")) == with_comma


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.234", "2.5"], ";", [1.234, 2.5]),
        (["1.234", "2,5"], ";", [1234, 2.5]),
        (["1.234", "1.234.567"], ";", [1234, 1234567]),
        (["1,234", "0,125"], ";", [1.234, 0.125]),
        (["1,234", "12,34,567"], ",", [1234, 1234567]),
        (["1.234", "2.500"], ",", [1.234, 2.5]),
        (["1'234", "1\N{RIGHT SINGLE QUOTATION MARK}234.5"], ";", [1234, 1234.5]),
        (["1 234", "12\N{NARROW NO-BREAK SPACE}345,5"], ";", [1234, 12345.5]),
    ],
)
def test_unambiguous_cells_determine_the_decimal_mark(read_columns, cells, delimiter, expected):
    assert list_labels(read_columns({"mass": cells}, delimiter)) == expected


def test_other_target_columns_determine_the_decimal_mark(read_columns):
    source = read_columns({"mass": ["1.234", "987"], "length": ["0,5", "2"]}, ";")
    assert source.targets.tolist() == [[1234, 0.5], [987, 2]]


def test_decimal_mark_rejects_the_other_mark(read_columns):
    with pytest.raises(UserError, match=r"'1\.5', .* data\.decimal_mark=comma"):
        read_columns({"mass": ["1.5", "2"]}, decimal_mark="comma")


def test_words_that_differ_in_case_merge(read_columns):
    cells = ["No Finding", "No Finding", "no finding", "cat", "cat", "CAT"]
    assert list_labels(read_columns({"label": cells})) == ["No Finding"] * 3 + ["cat"] * 3
    assert list_labels(read_columns({"label": cells}, label_case="keep")) == cells


@pytest.mark.parametrize(
    "cells", [["Co", "CO"], ["Sox2", "SOX2"], ["letter_a", "letter_A"], ["5 mM", "5 mm"]]
)
def test_symbols_that_differ_in_case_require_label_case(read_columns, cells):
    with pytest.raises(UserError, match=r"data\.label_case"):
        read_columns({"label": cells * 3})
    assert list_labels(read_columns({"label": cells * 3}, label_case="keep")) == cells * 3
    assert read_columns({"label": cells * 3}, label_case="merge").classes == (cells[0],)


@pytest.mark.parametrize("separator", [" ", ",", ", ", "|", ";", "/"])
@pytest.mark.parametrize("tags", [("rust", "scab", "mildew"), ("0", "16", "7")])
def test_tag_lists_are_rejected_as_multilabel(read_columns, separator, tags):
    cells = [*tags, separator.join(tags[:2]), separator.join(tags)] * 4
    with pytest.raises(UserError, match="multi-label classification"):
        read_columns({"label": cells})
    assert list_labels(read_columns({"label": cells}, task="classification")) == cells


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Finding Labels", ["No Finding", "Effusion|Mass", "Hernia"]),
        ("tags", ["clear primary", "haze primary water", "cloudy", "primary water"]),
        ("label", ["['rust']", "['rust', 'scab']"]),
    ],
)
def test_tags_that_never_occur_alone_are_rejected(read_columns, name, cells):
    with pytest.raises(UserError, match="multi-label classification"):
        read_columns({name: cells * 3})


def test_overlapping_indicator_columns_are_rejected_as_multilabel(read_columns):
    columns = {"rust": [1, 0, 1, 0], "scab": [0, 1, 1, 0]}
    with pytest.raises(UserError, match="line 4 has a 1 in rust, scab, and multi-label classification"):
        read_columns(columns)
    assert list_labels(read_columns(columns, task="classification")) == ["rust", "scab", "rust+scab", "none"]


@pytest.mark.parametrize("names", [("cat", "mouse"), ("patient", "control"), ("0", "1"), ("yes", "no")])
def test_one_hot_columns_may_have_names_of_other_roles(read_columns, names):
    source = read_columns({names[0]: [1, 0, 0], names[1]: [0, 1, 1]})
    assert (source.classes, source.targets.tolist(), source.groups) == (names, [0, 1, 1], None)


@pytest.mark.parametrize(
    "names",
    ["xmin ymin xmax ymax", "x y width height", "bbox_x1 bbox_y1 bbox_x2 bbox_y2", "XMin XMax YMin YMax"],
)
def test_boxes_are_rejected_as_object_detection(read_columns, names):
    columns = {name: [1.5, 20] for name in names.split()}
    for extra_columns in ({}, {"class": ["cat", "dog"]}):
        with pytest.raises(UserError, match="object detection"):
            read_columns(columns | extra_columns)
    assert read_columns(columns, task="regression").classes == tuple(columns)


def test_keypoints_and_region_metadata_are_not_boxes(read_columns):
    keypoints = {name: [1.5, 20] for name in ("x1", "y1", "x2", "y2", "x3", "y3")}
    assert read_columns(keypoints).classes == tuple(keypoints)
    regions = {f"Roi.{name}": [5, 20] for name in ("X1", "Y1", "X2", "Y2")}
    assert read_columns(regions | {"ClassId": [3, 4]}).classes == ("3", "4")


@pytest.mark.parametrize("name", ["EncodedPixels", "annotation"])
def test_run_length_masks_are_rejected_by_name(read_columns, name):
    with pytest.raises(UserError, match="run-length encoded segmentation masks"):
        read_columns({"ClassId": [1, 2, 1], name: ["1 3 10 5 40 2", "", "7 2"]})


def test_stray_text_in_a_one_hot_column_is_rejected(read_columns):
    with pytest.raises(UserError, match="line 2: cat is 'maybe'"):
        read_columns({"cat": ["maybe", 1, 0, 0], "mouse": [1, 0, 1, 1]})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "1", "FALSE", "0"], ["TRUE", "TRUE", "FALSE", "FALSE"]),
        (["True", "1.0", "0"], ["True", "True", "0"]),
        (["pa", "-", "supine"], ["pa", "supine"]),
        (["0", "-", "1"], ["0", "1"]),
        (["+", "-"], ["+", "-"]),
        (["-", "1+", "2+"], ["-", "1+", "2+"]),
    ],
)
def test_boolean_spellings_and_dashes(read_columns, cells, expected):
    assert list_labels(read_columns({"label": cells * 10})) == expected * 10


def test_dash_among_measurements_is_rejected(read_columns):
    with pytest.raises(UserError, match="line 2"):
        read_columns({"weight": ["-", *WEIGHTS[1:]]})


@pytest.mark.parametrize("name", ["width", "ImageHeight", "year"])
def test_covariate_beside_another_number_needs_the_key(read_columns, name):
    columns = {name: 64 + 2 * (SHUFFLED % 3), "score": AGES}
    with pytest.raises(UserError, match=rf"data\.target_columns to one or more of {name}, score"):
        read_columns(columns)
    assert read_columns(columns, target_columns=f"{name},score").classes == (name, "score")


def test_boolean_spellings_can_be_kept(read_columns):
    assert read_columns({"label": ["TRUE", "1", "0"] * 10}, label_case="keep").classes == ("0", "1", "TRUE")
