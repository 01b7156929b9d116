"""Embeddings and top-k, and writing them as they come."""

import csv
import io
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers import digits

from cnn_jax.storage.output_log import LOG_NAME


def test_embed_writes_the_heads_input_row_by_row(trained, digit_folders, command, tmp_path):
    folder = shutil.copytree(digit_folders / "test", tmp_path / "größe")
    (folder / "one" / "0 broken.png").write_text("no")
    status, _, error = command(
        "embed", f"--model={trained.workdir}", "--output=e.npz", "--batch_size=7", folder
    )
    assert (status, "0 broken.png (not an image)" in error) == (1, True)

    with np.load(tmp_path / "e.npz") as file:
        paths, features = file["paths"], file["features"]
    assert features.shape == (103, 16)
    head = trained.model.variables["params"]["head"]
    np.testing.assert_allclose(
        trained.model.spec.calibration.apply(features @ head["kernel"] + head["bias"]),
        trained.model.logits(paths),
        atol=1e-5,
    )


def test_a_named_layer_is_pooled_to_the_grid(trained, digit_folders):
    images = digit_folders / "test/one"
    maps = trained.model.activations(images, "stage1")["stage1"]
    for grid, side in ((1, 1), (4, 4), (0, 28), (100, 28)):
        expected = maps.reshape(len(maps), side, 28 // side, side, 28 // side, -1).mean((2, 4))
        found = trained.model.embed(images, "stage1", grid=grid).features
        np.testing.assert_allclose(found, expected.reshape(len(maps), -1), atol=1e-5)


def test_embed_overwrites_only_embeddings_and_only_with_a_whole_file(
    trained, digit_folders, command, tmp_path
):
    words = "embed", f"--model={trained.workdir}", digit_folders / "test/one"
    np.savez(tmp_path / "data.npz", x=[1])
    assert "data.npz exists and is not a recorded output" in command(*words, "--output=data.npz")[2]
    assert [command(*words, "--output=e.npz")[0] for _ in range(2)] == [0, 0]
    before = (tmp_path / "e.npz").read_bytes()
    assert "Did you mean 'stage1'" in command(*words, "--output=e.npz", "--layer=Stage_1")[2]
    assert (tmp_path / "e.npz").read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == [LOG_NAME, "data.npz", "e.npz"]


def test_a_file_of_arrays_gives_a_row_for_each(trained, command, tmp_path):
    data = digits(test=5)
    np.save(tmp_path / "a.npy", data["x_test"])
    np.savez(tmp_path / "b.npz", x=data["x_test"], y=data["y_test"])
    np.savez(tmp_path / "splits.npz", **data)
    rows = list(
        csv.reader(io.StringIO(command("predict", f"--model={trained.workdir}", "a.npy", "b.npz")[1]))
    )[1:]
    assert [row[0] for row in rows] == [f"{name}#{i}" for name in ("a.npy", "b.npz") for i in range(5)]
    assert [row[1] for row in rows] == 2 * trained.model.predict(data["x_test"]).labels
    assert "holds x_train, y_train" in command("predict", f"--model={trained.workdir}", "splits.npz")[2]


def test_top_k_adds_columns_from_the_most_probable(trained, digit_folders, command):
    images = digit_folders / "test/two"
    header, *rows = csv.reader(
        io.StringIO(command("predict", f"--model={trained.workdir}", "--top_k=5", images)[1])
    )
    assert header == ["path", "label", "probability", "label_2", "probability_2", "label_3", "probability_3"]
    odds = trained.model.predict(images).probabilities
    assert [row[1::2] for row in rows] == np.array(trained.model.classes)[np.argsort(-odds)].tolist()
    np.testing.assert_allclose(np.float32([row[2::2] for row in rows]), -np.sort(-odds), atol=1e-6)
    for flag in ("--top_k=2", "--top_k=1"):
        assert command("predict", f"--model={trained.workdir}", flag, "--output=p.csv", images)[0] == 0


@pytest.mark.parametrize(
    "words", [("predict", "--output=out.csv"), ("embed", "--output=out.npz", "--layer=stage2", "--grid=4")]
)
@pytest.mark.thorough
def test_memory_does_not_grow_with_the_images(trained, digit_folders, command, tmp_path, words):
    image, peaks = shutil.copy(next(digit_folders.rglob("*.png")), tmp_path), []
    for folders in (4, 4, 40):
        root = tmp_path / str(len(peaks))
        for i in range(folders * 200):
            (root / str(i // 200)).mkdir(parents=True, exist_ok=True)
            os.link(image, root / str(i // 200) / f"{i}.png")
        tracemalloc.start()
        assert command(*words, f"--model={trained.workdir}", root)[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 600_000  # the names alone would take more
