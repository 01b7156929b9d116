import numpy as np
import pytest

from cnn_jax import UserError
from cnn_jax.data import readers, splits
from cnn_jax.settings import DataSettings


def source(labels, first=0):
    """Signals whose values are their serial numbers."""
    serials = first + np.arange(len(labels)) + 1000.0
    return readers.read((np.repeat(serials[:, None], 8, 1), labels))["train"]


def assign(found, **settings):
    by_role = splits.assign(found, DataSettings(**settings)).by_role
    return {role: [int(x[0, 0]) - 1000 for x in s.read(np.arange(len(s)))] for role, s in by_role.items()}


@pytest.mark.parametrize("seed", range(8))
def test_carving_sorted_data_is_stratified_disjoint_and_seeded(seed):
    sizes = np.random.default_rng(seed).integers(20, 300, 2 + seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    found = {"train": source(labels)}
    carved = assign(found, split_seed=seed)
    assert sorted(row for rows in carved.values() for row in rows) == list(range(len(labels)))
    for role, share in (("validation", 0.1), ("test", 0.15)):
        np.testing.assert_allclose(np.bincount(labels[carved[role]]), share * sizes, atol=1.3)
    assert carved == assign(found, split_seed=seed) != assign(found, split_seed=seed + 1)


def test_rare_classes_are_tested_and_still_trained_on():
    labels = np.repeat([0, 1, 2], [200, 4, 1])
    carved = assign({"train": source(labels)})
    assert [set(labels[carved[role]]) for role in splits.ROLES] == [{0, 1, 2}, {0, 1}, {0, 1}]


def test_given_splits_are_used_whole():
    found = {name: source([0, 1] * 5, 10 * i) for i, name in enumerate(("test", "train", "validation"))}
    assert assign(found) == {"test": [*range(10)], "train": [*range(10, 20)], "validation": [*range(20, 30)]}


def test_without_a_test_split_validation_is_reported_and_chooses_nothing():
    carved = assign({"train": source([0, 1] * 10), "validation": source([0, 1], 20)})
    assert carved["test"] == [20, 21]
    assert sorted(carved["train"] + carved["validation"]) == list(range(20))


def test_split_syntax_and_no_leak_into_a_default_split():
    found = {"train": source([0, 1] * 50), "test": source([0, 1] * 5, 100)}
    carved = assign(found, validation_split="train[90%:]+test[:2]")
    assert carved == {"train": [*range(90)], "validation": [*range(90, 102)], "test": [*range(102, 110)]}


def test_labels_are_matched_by_name():
    found = {"train": source(["ant", "bee", "cow"] * 4), "test": source(["Cow", "bee"])}
    assert splits.assign(found, DataSettings()).by_role["test"].targets.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("test", "settings", "message"),
    [
        (["ant", "bees"], {}, "training lacks: 'bees'. Did you mean 'bee'"),
        (["ant"], {"train_split": "train[:6]", "validation_split": "train[4:]"}, "share 2 examples"),
        (["ant"], {"test_split": "tests"}, "Did you mean 'test'"),
        (["ant"], {"train_split": "train[:200%]"}, "Cannot take the split"),
        (["ant"], {"train_split": "train[3:3]"}, "is empty"),
        (["ant"], {"train_split": "test"}, "only one class"),
    ],
)
def test_bad_splits_are_explained(test, settings, message):
    with pytest.raises(UserError, match=message):
        assign({"train": source(["ant", "bee"] * 5), "test": source(test)}, **settings)
