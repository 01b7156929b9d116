import csv
import io
import json
import shutil

import pytest
from helpers import python

from cnn_jax import Predictions
from cnn_jax.cli import tables
from cnn_jax.cli.commands import COMMANDS
from cnn_jax.specs import DataSpec, InputSpec


def test_help_and_mistyped_keys_do_not_wait_for_jax():
    code = (
        "import sys; from cnn_jax.cli import run, COMMANDS\n"
        "run([]); run(['list', 'configs']); run(['train', '--config.x=1'])\n"
        "for name in COMMANDS: run([name, '--help'])\n"
        "assert 'jax' not in sys.modules"
    )
    assert python("-c", code).count("Example: cnn-jax") == len(COMMANDS)


def test_python_m_is_the_same_program(command):
    assert python("-m", "cnn_jax", "list", "configs") == command("list", "configs")[1]


def test_train_with_overrides_in_any_order_and_form(command, digit_folders, tmp_path):
    status, out, err = command(
        *[
            "train",
            "--config.train.epochs=1",
            "--config",
            "scratch",
            "--data",
            digit_folders,
            "--config.seed",
            "3",
        ],
        *["--config.model.widths=4,8", "--config.model.batch_norm=false", "--config.augment.flip"],
    )
    assert status == 0
    workdir = f"runs/scratch-{digit_folders.name}"
    assert out.startswith("Test accuracy") and out.endswith(f"eval --model={workdir}\n")
    assert "Epoch 1/1" in err
    config = json.loads((tmp_path / workdir / "config.json").read_text())
    assert (config["seed"], config["train"]["epochs"], config["augment"]["flip"]) == (3, 1, True)
    assert (config["model"]["widths"], config["model"]["batch_norm"]) == ([4, 8], False)


def test_eval(command, trained):
    status, out, _ = command("eval", f"--model={trained.workdir}", "--json", "--batch_size=16")
    assert (status, json.loads(out)) == (0, trained.results["test"])
    assert "on 15 examples" in command("eval", f"--model={trained.workdir}", "--split=val")[1]


def test_summary(command, trained):
    assert json.loads(command("summary", "--config=mnist", "--json")[1])["parameters"] == 421_642
    flags = ("--config.model.name=resnet18", "--input_shape=224x224x3", "--num_classes=1000")
    assert "11,689,512 parameters" in command("summary", *flags)[1]
    assert (
        f"{trained.results['parameters']:,} parameters" in command("summary", f"--model={trained.workdir}")[1]
    )


def test_list_models(command):
    assert {"mlp", "vgg19", "resnet110"} <= {
        line.split()[0] for line in command("list", "models")[1].splitlines()
    }


def test_predict_carries_on_past_a_bad_file(command, trained, digit_folders, tmp_path):
    shutil.copytree(digit_folders / "test", tmp_path / "new")
    status, out, _ = command("predict", f"--model={trained.workdir}", "new")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert (status, list(rows[0])) == (0, ["path", "label", "probability"])
    assert (
        sum(row["path"].split("/")[1] == row["label"] for row in rows) / 103
        == trained.results["test"]["accuracy"]
    )

    (tmp_path / "new" / "bad.jpg").touch()
    status, _, err = command("predict", "new", f"--model={trained.workdir}", "--output=out")
    assert (status, "new/bad.jpg" in err) == (1, True)
    assert [row["path"] for row in csv.DictReader((tmp_path / "out" / "predictions.csv").open())] == [
        r["path"] for r in rows
    ]


def test_predict_overwrites_only_its_own_table(command, trained, digit_folders, tmp_path):
    line = ("predict", f"--model={trained.workdir}", "--output=labels.csv", digit_folders / "test" / "one")
    assert [command(*line)[0], command(*line)[0]] == [0, 0]
    (tmp_path / "labels.csv").write_text("path,label\n")
    assert "labels.csv was edited" in command(*line)[2]
    assert (tmp_path / "labels.csv").read_text() == "path,label\n"


def test_names_stay_text_in_a_spreadsheet():
    import numpy as np

    file = io.StringIO()
    spec = DataSpec(InputSpec((8, 8, 1), "uint8", 255.0), ("@SUM(1)", "-1"))
    batch = Predictions.from_logits(np.eye(2), ["=a.png", 'b,"c".png'], {}, spec)
    tables.write_predictions([batch], file, top_k=1)
    assert [row[:2] for row in csv.reader(io.StringIO(file.getvalue()))][1:] == [
        ["./=a.png", "'@SUM(1)"],
        ['b,"c".png', "-1"],
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("--config=mnist train", "The command comes first"),
        ("train", "No data given"),
        ("train photos", "Unexpected 'photos'"),
        ("train --config=mnist_smaple", "Did you mean 'mnist_sample'?"),
        ("train --config=mien.py", "Did you mean 'mine.py'?"),
        ("train --data=fotos/cats", "Did you mean 'photos/cats'?"),
        ("train --data=mnist_sampel", "Did you mean 'mnist_sample'?"),
        ("train --data=mine.py", "Cannot read mine.py as data"),
        ("train --data=tfds:fashon_mnist", "Did you mean 'tfds:fashion_mnist'?"),
        ("train --wrokdir=x", "Did you mean '--workdir'?"),
        ("train --epochs=3", "Did you mean '--config.train.epochs'?"),
        ("train --config.train.epoch=3", "Did you mean 'train.epochs'?"),
        ("train --config.train.epochs=many", "train.epochs=many"),
        ("train --config.train.epochs", "train.epochs"),
        ("train --config=mnist_sample --config.model.name=resnet19", "Did you mean 'resnet1"),
        ("train --config=mnist_sample --config.model.nmae=vgg", "Did you mean 'model.name'?"),
        ("train --config=mnist_sample --workdir=mine.py", "is a file"),
        ("eval", "No model given"),
        ("eval --model=fotos", "Did you mean 'photos'?"),
        ("eval --model=photos", "is not a workdir"),
        ("eval --model=RUN --batch_size=0", "at least 1"),
        ("eval --model=RUN --split=tset", "Did you mean 'test'?"),
        ("predict --model=RUN", "No images given"),
        ("predict --model=RUN photos", "Found no images"),
        ("predict --model=RUN --output a.png b.png", "must be a .csv file or a folder"),
        ("summary --input_shape=big", "224x224x3"),
        ("list model", "Did you mean 'models'?"),
    ],
)
def test_a_mistake_gets_one_line(command, trained, tmp_path, line, message):
    (tmp_path / "photos" / "cats").mkdir(parents=True)
    (tmp_path / "mine.py").touch()
    status, out, err = command(*line.replace("RUN", str(trained.workdir)).split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "runs").exists()
