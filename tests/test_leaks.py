"""Nothing of the test split may reach training: no copy of an image, and no other image of a patient."""

import json
import shutil

import numpy as np
import pytest
from helpers import digits, tiny_config
from PIL import Image

import cnn_jax
from cnn_jax import UserError
from cnn_jax.data import readers, splits
from cnn_jax.settings import DataSettings


@pytest.mark.parametrize("resident_gb", [1, 0])
@pytest.mark.thorough(every=2)
def test_copies_in_any_format_are_kept_out_and_reported(digit_folders, tmp_path, capsys, resident_gb):
    data = shutil.copytree(digit_folders, tmp_path / "d")
    originals = sorted((data / "test/one").iterdir())[:20]
    for file in originals:
        Image.open(file).convert("RGB").save(data / "train/two" / f"copy{file.stem}.bmp")
    run = cnn_jax.train(tiny_config({"data.resident_gb": resident_gb}), tmp_path / "run", data=data)
    pairs = {(copy["left_out"], copy["same_as"]) for copy in run.results["copies"]}
    assert pairs == {(f"{data}/train/two/copy{file.stem}.bmp", str(file)) for file in originals}
    assert "of train, as identical" in capsys.readouterr().err
    counts = [run.model.evaluate(split=role)["count"] for role in splits.ROLES]
    assert (counts[0] + counts[1], counts[2]) == (150, 103)
    assert run.results["steps"] == 2 * -(-counts[0] // 16)
    assert json.loads((tmp_path / "run/results.json").read_text())["copies"] == run.results["copies"]


def test_a_test_split_that_repeats_training_is_refused_unless_asked_for(tmp_path):
    data = digits()
    data |= {"x_test": data["x_train"], "y_test": data["y_train"]}
    with pytest.raises(UserError, match="Every training image is identical"):
        cnn_jax.train(tiny_config(), tmp_path / "a", data=data)
    assert (
        cnn_jax.train(tiny_config({"data.drop_copies": False}), tmp_path / "b", data=data).results["copies"]
        == []
    )


@pytest.mark.parametrize("seed", range(6))
def test_no_group_spans_splits_and_a_rare_class_is_in_each(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(40).repeat(rng.integers(1, 9, 40)))
    labels = rng.normal(size=len(groups)) if seed % 2 else 1 * (groups < 4)
    found = readers.read(
        {
            "x": rng.normal(size=(len(groups), 8)),
            "y": labels,
            "slide_id": np.arange(len(groups)),
            "patient_ids": groups,
        }
    )
    by_role = splits.assign(found, DataSettings(split_seed=seed)).by_role
    assert sorted(group for split in by_role.values() for group in set(groups[split.rows])) == list(range(40))
    assert sum(map(len, by_role.values())) == len(groups)
    assert 5 <= len(set(by_role["test"].groups)) <= 8
    assert seed % 2 or all(split.targets.any() for split in by_role.values())


def test_a_table_whose_own_split_divides_a_patient_is_refused(tmp_path):
    rows = (f"{i}.png,{i % 2},P{i // 4},s{i // 2},{'test' if i > 29 else 'train'}" for i in range(40))
    (tmp_path / "t.csv").write_text("\n".join(["file,label,Patient ID,slide,split", *rows]))

    def assign(**settings):
        return splits.assign(
            readers.read(tmp_path / "t.csv", DataSettings(**settings)), DataSettings(**settings)
        )

    with pytest.raises(UserError, match="train and test splits both have examples of the group p7"):
        assign()
    assert all(len(split) % 4 == 0 for split in assign(split_column="none").by_role.values())
    assert (
        len(assign(group_column="slide").by_role["test"])
        == len(assign(group_column="none").by_role["test"])
        == 10
    )


def test_sorted_numbers_are_carved_across_their_range():
    found = readers.read((np.zeros((200, 8)), np.arange(200) + 0.5))
    test = splits.assign(found, DataSettings()).by_role["test"].targets
    assert np.bincount(test.ravel().astype(int) // 20).tolist() == [3] * 10

    numbers = np.random.default_rng(0).uniform(0, 10, 2000)  # from the stream that carves classes
    test = splits.assign(readers.read((np.zeros((2000, 8)), numbers)), DataSettings()).by_role["test"].targets
    assert np.histogram(test % 1, 4)[0].min() > 50
