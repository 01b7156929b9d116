"""U-Nets, from folders to masks."""

import csv
import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from flax import linen as nn
from helpers import assert_trees_equal, discs, tiny_config, tiny_unet, write_pairs
from PIL import Image
from sklearn import metrics

import cnn_jax
from cnn_jax import UserError
from cnn_jax.training.trainer import Trainer


def test_it_learns_and_eval_measures_what_predict_writes(segmenter, disc_folders, command, tmp_path):
    test = segmenter.results["test"]
    assert test["count"] == 7 and test["dice"]["7"] > 0.9
    status, out, _ = command(
        "predict", f"--model={segmenter.workdir}", "--output=out", disc_folders / "test/images"
    )
    rows = list(csv.DictReader(io.StringIO(out)))
    guess = [np.asarray(Image.open(tmp_path / row["mask"])) for row in rows]
    true = [np.asarray(Image.open(row["path"].replace("images", "masks"))) for row in rows]
    assert status == 0 and [mask.shape for mask in guess] == [mask.shape for mask in true]
    assert [int(row["pixels_7"]) for row in rows] == [(mask == 7).sum() for mask in guess]
    flat = (np.concatenate([mask.ravel() for mask in masks]) for masks in (true, guess))
    assert list(test["iou"].values()) == pytest.approx(metrics.jaccard_score(*flat, average=None), abs=1e-4)
    assert "mean IoU" in command("eval", f"--model={segmenter.workdir}")[1]


@pytest.mark.parametrize("batch_size", [1, 200])
def test_dice_does_not_change_with_the_batch_size(segmenter, batch_size):
    assert segmenter.model.evaluate(batch_size=batch_size)["dice"] == pytest.approx(
        segmenter.results["test"]["dice"]
    )


def test_any_size_and_form_gets_its_mask(segmenter):
    ((image, mask),) = discs(1, sides=(150, 200))
    found = segmenter.model.predict([image, Image.fromarray(image).convert("RGB"), image[:5, :9]])
    assert (found.masks[0] == mask).mean() > 0.97 and found.masks[2].shape == (5, 9)
    np.testing.assert_array_equal(found.masks[0], found.masks[1])
    np.testing.assert_array_equal(7 * segmenter.model.logits(image)[0].argmax(-1), found.masks[0])


def test_predict_loses_no_mask_and_overwrites_no_ones_work(segmenter, disc_folders, command, tmp_path):
    shutil.copytree(disc_folders / "test", tmp_path / "d")
    Image.open(tmp_path / "d/images/0.png").save(tmp_path / "d/images/0.tif")
    (tmp_path / "d/images/1.png").write_text("no")
    words = "predict", f"--model={segmenter.workdir}", "d/images"
    for _ in range(2):
        status, _, err = command(*words, "--output=out")
        assert status == 1 and "d/images/1.png" in err
    assert sorted(file.name for file in (tmp_path / "out").glob("*.png"))[:3] == [
        "0.png",
        "0.tif.png",
        "2.png",
    ]
    assert Image.open(tmp_path / "out/2.png").size == Image.open(tmp_path / "d/images/2.png").size
    assert "not a recorded output" in command(*words, "--output=d/masks")[2]
    assert "taken for images" in command(*words, "--output=d/images/out")[2]
    assert "--output=DIR" in command(*words)[2]


def test_all_faulty_pairs_are_named_before_training(tmp_path):
    write_pairs(tmp_path / "d", discs(12))
    Image.new("L", (5, 5)).save(tmp_path / "d/masks/3.png")
    (tmp_path / "d/masks/4.png").write_text("no")
    (tmp_path / "d/images/5.png").write_text("no")
    with pytest.raises(
        UserError, match=r"3\.png .*its mask is 5x5.*masks/4\.png: not an image.*images/5\.png"
    ):
        cnn_jax.train(tiny_unet(), tmp_path / "run", data=tmp_path / "d")


def test_a_stopped_run_resumes_bit_for_bit(segmenter, disc_folders, tmp_path, monkeypatch):
    def save_and_stop(self, *arguments, save=Trainer._save):
        save(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", save_and_stop)
        cnn_jax.train(tiny_unet(), tmp_path, data=disc_folders)
    run = cnn_jax.train(tiny_unet({"data.resident_gb": 0}), tmp_path, data=disc_folders)
    assert_trees_equal(run.model.variables, segmenter.model.variables)


@pytest.mark.thorough
def test_the_ignore_label_flips_and_shrinking_with_a_module_of_your_own(tmp_path):
    class Pixelwise(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, x):
            return nn.Conv(self.num_classes, (3, 3), name="head")(x)

    images, masks = map(np.stack, zip(*discs(24, sides=(32, 33)), strict=True))
    masks[:, :9] = 255
    changes = {
        "data.ignore_label": 255,
        "augment.flip": True,
        "augment.test_flip": True,
        "augment.mixup": 0.1,
    }
    config = tiny_unet(changes | {"train.start_scale": 0.5, "train.epochs": 12, "train.learning_rate": 0.1})
    run = cnn_jax.train(config, tmp_path, data=(images, masks), module=Pixelwise)
    test = run.results["test"]
    assert run.model.classes == ("0", "7") and test["dice"]["7"] > 0.9
    assert np.sum(test["confusion_matrix"]) == test["count"] * 23 * 32


@pytest.mark.parametrize("mode", ["none", "lora"])
@pytest.mark.thorough
def test_a_classifier_becomes_the_encoder(trained, disc_folders, tmp_path, mode):
    changes = {"transfer.source": trained.workdir, "transfer.mode": mode, "model.width": 4, "model.shrink": 2}
    config = cnn_jax.get_config("unet", changes | {"train.epochs": 3, "data.image_size": 32})
    run = cnn_jax.train(config, tmp_path / "run", data=disc_folders)
    assert run.results["test"]["dice"]["7"] > 0.85
    assert_trees_equal(
        run.model.variables["batch_stats"]["norm1_1"], trained.model.variables["batch_stats"]["norm1_1"]
    )
    assert cnn_jax.train(tmp_path / "run/config.json", tmp_path / "run").results == run.results
    image = next(discs(1, sides=(32, 33)))[0]
    if mode == "lora":
        found = cnn_jax.load(tmp_path / "run/adapter.safetensors").logits(image)
    else:
        run.model.export(tmp_path / "m.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        (found,) = session.run(None, {"images": np.float32(image)[None, ..., None]})
    np.testing.assert_allclose(found, run.model.logits(image), atol=1e-3)


@pytest.mark.thorough
def test_a_u_net_passes_its_decoder_on_to_other_masks(segmenter, tmp_path):
    write_pairs(tmp_path / "d", discs(16, seed=5, values=(200, 3)))
    config = tiny_unet({"transfer.source": segmenter.workdir, "train.epochs": 1, "train.muon_step": 1e-4})
    run = cnn_jax.train(config, tmp_path / "run", data=tmp_path / "d")
    kernels = (m.variables["params"]["decoder"]["narrow1"]["kernel"] for m in (run.model, segmenter.model))
    np.testing.assert_allclose(*kernels, atol=0.01)
    assert json.loads((tmp_path / "run/config.json").read_text())["found"]["classes"] == ["3", "200"]


@pytest.mark.parametrize("name", ["vgg", "resnet18", "convnext_atto", "vit", "alexnet"])
@pytest.mark.thorough(every=2)
def test_any_family_has_a_u_net_at_odd_sizes(name):
    config = {"model.name": name, "data.task": "segmentation"}
    assert cnn_jax.summary(config, input_shape=(75, 90, 3), num_classes=5).layers[-1].shape == (75, 90, 5)


@pytest.mark.parametrize(
    ("config", "message"),
    [(tiny_unet(), "needs masks"), (tiny_config({"model.name": "unet"}), "option|has none")],
)
def test_a_u_net_on_class_folders_is_explained(digit_folders, tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        cnn_jax.train(config, tmp_path, data=digit_folders)
