import collections

import numpy as np
import pytest
from helpers import create_scenes

from cnn_jax import UserError
from cnn_jax.data import leakage, readers, splits
from cnn_jax.settings import DataSettings


def create_splits(data, prior=None, **keys):
    settings = DataSettings(**keys)
    return leakage.create_splits(readers.read(data, settings), settings, prior)


def create_noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 16, 16), np.uint8)


def get_rows(prepared, role):
    return set(prepared.splits.by_role[role].rows.tolist())


def test_recompressed_and_resized_copies_share_a_split(tmp_path):
    for index, scene in enumerate(create_scenes(60)):
        directory = tmp_path / "ab"[index % 2]
        directory.mkdir(exist_ok=True)
        scene.save(directory / f"original {index}.jpg", quality=95)
        scene.save(directory / f"copy {index}.jpg", quality=75)
        scene.resize((80, 80)).save(directory / f"small {index}.jpg")
    prepared = create_splits(tmp_path)
    scene_counts = {}
    for role, split in prepared.splits.by_role.items():
        counts = collections.Counter(split.name(index).split()[-1] for index in range(len(split)))
        assert set(counts.values()) == {3}
        scene_counts[role] = len(counts)
    assert scene_counts == {"train": 45, "validation": 6, "test": 9}
    assert (prepared.duplicate_count, prepared.exclusions) == (120, [])
    assert len(set(prepared.splits.by_role["test"].sampling_units)) == 9


def test_repeated_rows_of_one_file_share_a_split(tmp_path):
    for index, scene in enumerate(create_scenes(40, size=16)):
        scene.save(tmp_path / f"{index}.png")
    rows = [f"{index % 40}.png,{'ab'[index % 2]}" for index in range(120)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    by_role = create_splits(tmp_path / "labels.csv").splits.by_role
    files = [{split.name(index) for index in range(len(split))} for split in by_role.values()]
    assert sum(map(len, files)) == 40


def test_a_recompressed_test_image_is_excluded_from_a_given_train_split(tmp_path):
    scenes = create_scenes(50)
    for index, scene in enumerate(scenes):
        directory = tmp_path / ("train" if index < 40 else "test") / "ab"[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        scene.save(directory / f"{index}.png")
    scenes[44].resize((64, 64)).save(tmp_path / "train/a/copy.jpg")
    assert create_splits(tmp_path).exclusions == [
        {
            "left_out": f"{tmp_path}/train/a/copy.jpg",
            "of": "train",
            "same_as": f"{tmp_path}/test/a/44.png",
            "in": "test",
        }
    ]


def test_data_without_duplicates_keeps_the_splits_of_earlier_releases():
    data = create_noise(200), np.arange(200) % 3
    assert (
        create_splits(data).splits.fingerprint
        == splits.assign(readers.read(data), DataSettings()).fingerprint
    )


def test_a_transfer_sources_examples_are_not_carved_for_the_test():
    images, labels = create_noise(300), np.arange(300) % 2
    source = create_splits((images[:200], labels[:200]))
    fitted_rows = get_rows(source, "train") | get_rows(source, "validation")
    transfer = create_splits((images[::-1], labels[::-1]), source.manifest.inherit())
    assert len(get_rows(transfer, "test")) == 45
    assert not {299 - row for row in get_rows(transfer, "test")} & fitted_rows
    assert not {299 - row for row in get_rows(transfer, "validation")} & get_rows(source, "train")


def test_a_transfer_sources_examples_are_excluded_from_a_given_test_split():
    images, labels = create_noise(100), np.arange(100) % 2
    source = create_splits(
        {"x_train": images[:50], "y_train": labels[:50], "x_test": images[90:], "y_test": labels[90:]}
    )
    data = {"x_train": images[60:], "y_train": labels[60:], "x_test": images[40:60], "y_test": labels[40:60]}
    transfer = create_splits(data, source.manifest.inherit())
    assert len(transfer.splits.by_role["test"]) == len(transfer.exclusions) == 10
    with pytest.raises(UserError, match=r"transfer\.source was trained or validated on every example"):
        create_splits((images[:50], labels[:50]), source.manifest.inherit())


def test_groups_stay_on_when_only_the_train_split_has_them():
    data = {
        "x_train": create_noise(120),
        "y_train": np.arange(120) // 4 % 2,
        "patient_train": np.arange(120) // 4,
    }
    data |= {"x_test": create_noise(10, seed=1), "y_test": np.arange(10) % 2}
    by_role = create_splits(data).splits.by_role
    assert not set(by_role["train"].groups) & set(by_role["validation"].groups)
    assert (len(by_role["validation"]), by_role["test"].groups) == (12, None)


@pytest.mark.parametrize("labels", [np.arange(200) // 50, np.arange(200) % 100 // 25, np.arange(200) + 0.5])
def test_slices_of_sorted_data_are_disjoint_and_representative(labels):
    data = create_noise(200), labels
    keys = {"train_split": "train[:20%]", "test_split": "train[20%:]", "validation_fraction": 0}
    prepared = create_splits(data, **keys)
    assert get_rows(prepared, "train") | get_rows(prepared, "test") == set(range(200))
    assert np.histogram(labels[sorted(get_rows(prepared, "train"))], 2)[0].tolist() == [20, 20]


def test_slices_of_unsorted_data_keep_the_stored_order():
    data = create_noise(200), np.random.default_rng(0).integers(0, 4, 200)
    prepared = create_splits(data, train_split="train[:100]", test_split="train[100:]", validation_fraction=0)
    assert get_rows(prepared, "train") == set(range(100))


def test_a_slice_does_not_divide_a_group():
    data = {"x": create_noise(210), "y": np.arange(210) // 105, "patient": np.arange(210) // 7}
    by_role = create_splits(data, train_split="train[:75%]", test_split="train[75%:]").splits.by_role
    assert all(len(split) % 7 == 0 and set(split.targets) == {0, 1} for split in by_role.values())


@pytest.mark.parametrize("is_blank", [True, False])
def test_an_image_that_all_patients_share_does_not_merge_them(is_blank):
    images = create_noise(200)
    images[::5] = 0 if is_blank else images[0]
    prepared = create_splits({"x": images, "y": np.arange(200) // 5 % 2, "patient": np.arange(200) // 5})
    sizes = [len(split) for split in prepared.splits.by_role.values()]
    assert sizes == ([150, 20, 30] if is_blank else [120, 16, 30])
    assert len(set(prepared.splits.by_role["test"].sampling_units)) == 6
