"""Every cnn-jax command in the manual, where tiny data and networks have the names that it uses."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, digits, discs, write_folders, write_pairs

import cnn_jax

TEXT = "".join(path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
LINES = re.findall(
    r"^cnn-jax (.*?)\s*(?:#.*)?$", "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)), re.M
)
# AlexNet's 244 MB are loaded in test_pretrained.
COMMANDS = [line for line in dict.fromkeys(LINES) if "alexnet" not in line]
PLAIN = {"train.epochs": 1, "train.optimizer": "sgd", "train.muon_step": 0.0, "train.report": False}
TINY = {"model.name": "resnet20", "model.depths": (1, 1, 1), "model.width": 6} | PLAIN


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("manual"), digits(train=40, classes=2)
    write_folders(root / "photos", data["x_train"], data["y_train"], ("cat", "dog"))
    write_pairs(root / "slices", discs(8))
    cnn_jax.train(TINY, root / "run", data=root / "photos")
    cnn_jax.train(
        "lora",
        root / "lora",
        data=root / "photos",
        overrides={"transfer.source": root / "run", "train.epochs": 1, "train.report": False},
    )
    return root


@pytest.mark.parametrize("line", COMMANDS)
def test_it_runs(line, stand_ins, command, tmp_path):
    words = shlex.split(line.replace("tfds:fashion_mnist", "photos").replace("*", "0"))
    for name in ("photos", "new_photos", "more_photos", "new_images", "cells", "slices"):
        (tmp_path / name).symlink_to(stand_ins / (name if name == "slices" else "photos"))
    for name in ("photo.jpg", "cat.jpg", "one_more.jpg"):
        shutil.copy(next(stand_ins.glob("photos/cat/*")), tmp_path / name)
    config = re.search(r"```python\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)[1]
    (tmp_path / "my_config.py").write_text(config)

    needed = {"timm/convnext_atto.d2_in1k", *re.findall(r"timm/\S+", line)}
    if words[0] == "train":
        words += [
            "--config.train.epochs=1",
            "--config.train.report=False",
            *["--config.model.depths=1"] * bool(re.search("resnet20|my_config|widths", line)),
        ]
    else:
        needed |= {"runs/first", "runs/second", *re.findall(r"runs/[\w-]+", " ".join(words))}
    for name in needed:
        shutil.copytree(stand_ins / ("lora" if name == "runs/lora" else "run"), tmp_path / name)
    status, _, err = command(*words)
    assert status == 0, err
