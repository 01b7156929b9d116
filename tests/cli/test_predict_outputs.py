"""The overwrite policy in predict and embed."""

import shutil

import numpy as np
import pytest
from helpers import built_in, contents, noise
from PIL import Image, PngImagePlugin

from cnn_jax import Model
from cnn_jax.checkpoints import Bundle
from cnn_jax.cli import loading, masks
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.storage.output_log import LOG_NAME

COMMANDS = {
    "table": ("predict", "--output=out"),
    "embeddings": ("embed", "--output=out/features.npz"),
    "masks": ("predict", "--output=out"),
}


def write_images(directory, seed, indices=range(3)):
    directory.mkdir(exist_ok=True)
    for index in indices:
        pixels = (128 + 50 * noise(16, 16, seed=100 * seed + index)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index}.png")


def create_model(name, **options):
    model = built_in(name, (16, 16, 1), **options)
    spec = DataSpec(InputSpec((16, 16, 1), "uint8", 255.0, (0.5,), (0.2,)), ("0", "1", "2"), model.spec.task)
    return Model(Bundle(model.architecture, spec, model.variables), model.module, {})


@pytest.fixture(scope="module")
def models():
    classifier = create_model("vgg", widths=(4,), depths=(1,))
    return {"table": classifier, "embeddings": classifier, "masks": create_model("unet", width=4, stages=1)}


@pytest.fixture(params=COMMANDS)
def kind(request):
    return request.param


@pytest.fixture
def run_command(command, models, kind, tmp_path, monkeypatch):
    """Run the command of `kind` with a model that claims `address`, and whose weights depend on `seed`."""
    write_images(tmp_path / "a", seed=0)
    model = models[kind]
    params = model.variables["params"]

    def run(*inputs, address="/runs/first", seed=0):
        head = params["head"] | {"kernel": noise(*params["head"]["kernel"].shape, seed=seed)}
        monkeypatch.setattr(model, "variables", model.variables | {"params": params | {"head": head}})
        monkeypatch.setattr(model, "address", address, raising=False)
        monkeypatch.setattr(loading, "load", lambda _: model)
        status, _, error_output = command(*COMMANDS[kind], *inputs)
        return status, error_output

    status, error_output = run("a")
    assert status == 0, error_output
    return run


def test_repeat_succeeds_after_more_training_and_more_images(run_command, tmp_path):
    assert run_command("a")[0] == 0
    write_images(tmp_path / "a", seed=0, indices=[3])
    Image.new("L", (16, 16), 200).save(tmp_path / "a/0.jpg")  # takes the mask name of 0.png
    status, error_output = run_command("a", seed=1)
    assert status == 0 and "Wrote 5 " in error_output


@pytest.mark.parametrize("directory", ["a", "b"])
def test_other_images_under_same_names_are_refused(run_command, tmp_path, directory):
    before = contents(tmp_path / "out")
    write_images(tmp_path / directory, seed=1)
    status, error_output = run_command(directory)
    assert status == 1 and "belongs to other inputs" in error_output and error_output.count("\n") == 1
    assert contents(tmp_path / "out") == before


def test_other_model_is_refused(run_command, tmp_path):
    before = contents(tmp_path / "out")
    assert "another model (/runs/first)" in run_command("a", address="/runs/second", seed=1)[1]
    assert contents(tmp_path / "out") == before


def test_identical_output_needs_no_record(run_command, tmp_path):
    before = contents(tmp_path / "out")
    (tmp_path / "out" / LOG_NAME).unlink()
    assert run_command("a")[0] == 0
    assert contents(tmp_path / "out") == before


def test_repeat_succeeds_after_unreadable_files_are_repaired(run_command, tmp_path):
    for index in range(3, 9):
        (tmp_path / f"a/{index}.png").write_text(f"truncated {index}")
    assert "Left out 6" in run_command("a")[1]
    write_images(tmp_path / "a", seed=0, indices=range(3, 9))
    assert run_command("a")[0] == 0


@pytest.mark.parametrize("kind", ["table"])
@pytest.mark.parametrize(("old", "new"), [("\n", ",note\n"), ("2.png,", "2.png,corrected ")])
def test_edited_table_is_kept(run_command, tmp_path, old, new):
    path = tmp_path / "out/predictions.csv"
    edited_text = path.read_text().replace(old, new)
    path.write_text(edited_text)
    assert "predictions.csv was edited" in run_command("a")[1]
    assert path.read_text() == edited_text


@pytest.mark.parametrize("kind", ["masks"])
def test_corrected_last_mask_is_found_before_any_mask_is_replaced(run_command, tmp_path):
    mask = Image.open(tmp_path / "out/2.png")
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", mask.info["Software"])
    mask.putpixel((0, 0), 9)
    mask.save(tmp_path / "out/2.png", pnginfo=metadata)
    before = contents(tmp_path / "out")
    assert "2.png was edited" in run_command("a", seed=1)[1]
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("kind", ["masks"])
def test_interrupted_masks_are_completed(run_command, tmp_path, monkeypatch):
    def write_first_mask(batches, *arguments, write_masks=masks.write_masks):
        write_masks([next(batches)], *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(masks, "write_masks", write_first_mask)
        assert run_command("a", seed=1)[0] == 130
    assert run_command("a", seed=2)[0] == 0


@pytest.mark.parametrize("kind", ["masks"])
def test_masks_of_other_file_names_share_a_directory(run_command, tmp_path):
    np.save(tmp_path / "stack.npy", np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8))
    shutil.move(tmp_path / "a", tmp_path / "moved")
    assert [run_command("stack.npy", "moved", seed=seed)[0] for seed in (1, 2)] == [0, 0]
    assert "stack.npy#0.png belongs to another model" in run_command("stack.npy", address="/b", seed=3)[1]
    assert len(list(tmp_path.glob("out/*.png"))) == 5
