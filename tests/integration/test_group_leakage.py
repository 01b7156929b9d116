"""Other images of a training patient are not test data."""

import pytest
from helpers import create_scenes, tiny_config

import cnn_jax
from cnn_jax import UserError


def write_visit(directory, seed, patients, prefix):
    directory.mkdir(exist_ok=True)
    rows = ["file,label,patient"]
    for index, (scene, patient) in enumerate(
        zip(create_scenes(len(patients), seed, 28), patients, strict=True)
    ):
        scene.save(directory / f"{prefix}{index}.png")
        rows.append(f"{prefix}{index}.png,{'ab'[index % 2]},P{patient}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"


def get_test_groups(model, data=None):
    return set(model.examples(data).source.groups)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("visits")
    return cnn_jax.train(tiny_config(), root / "run", data=write_visit(root / "data", 0, range(60), "first"))


def test_eval_leaves_out_a_later_visit_of_a_training_patient(run, tmp_path, capsys):
    table = write_visit(tmp_path, 1, range(70), "second")
    assert run.model.evaluate(table)["count"] == run.results["test"]["count"] + 10
    assert "--split=all keeps them" in capsys.readouterr().err
    assert run.model.evaluate(table, split="all")["count"] == 70


def test_another_data_set_with_the_same_names_and_ids_is_new(run, tmp_path):
    assert run.model.evaluate(write_visit(tmp_path, 1, range(60), "first"))["count"] == 60


def test_a_transfer_run_does_not_test_on_its_sources_patients(run, tmp_path):
    table = write_visit(tmp_path / "data", 1, range(60), "second")
    keys = {"transfer.source": run.workdir, "data.split_seed": 1, "train.report": False}
    probe = cnn_jax.train("probe", tmp_path / "probe", data=table, overrides=keys)
    assert get_test_groups(probe.model) <= get_test_groups(run.model)
    assert cnn_jax.train("probe", tmp_path / "probe", data=table, overrides=keys).results == probe.results


def test_corrected_groups_that_span_the_runs_splits_are_an_error(run, tmp_path):
    table = write_visit(tmp_path, 0, [index // 10 for index in range(60)], "first")
    with pytest.raises(UserError, match="by the data's current groups"):
        run.model.evaluate(table)
