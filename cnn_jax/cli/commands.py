"""What each command does."""

import dataclasses
import json
import re
import shlex
import sys
from pathlib import Path

import cnn_jax
from cnn_jax.cli import interpreting, loading, output
from cnn_jax.cli.arguments import Arguments, Command
from cnn_jax.console import log_info
from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.files import check_output
from cnn_jax.specs import format_shape


def train(args: Arguments) -> None:
    leads = loading.join(args)
    config, name, workdir = args.config(None), args.flags.config or "auto", args.flags.workdir
    if not workdir:
        names = (Path(name).stem, Path(args.flags.data).stem)
        workdir = str(Path("runs", re.sub(r"[^\w.-]+", "_", "-".join(filter(None, names)))))
    overrides = {key: config[key] for key in args.keys}
    results = cnn_jax.train(name, workdir, data=args.flags.data or None, overrides=overrides).results
    if not leads:
        return

    print("Test", output.headline(test := results["test"]))
    if "dice" in test:
        print(
            "Dice by class:", listing(f"{key}: {x:.4f}" for key, x in test["dice"].items() if x is not None)
        )
    rate = results["train_images_per_second"]  # 0 for a run of one step
    print(f"Trained in {results['seconds']:.1f} s" + (f" at {rate:,.0f} images/s" if rate else ""))
    report = Path(workdir, "report.html")
    print(f"Saved in {workdir}" + (f". Open {report} in a browser" if report.expanduser().exists() else ""))
    own = [f"--config={args.flags.config}"] if "module" in config.model else []
    print("Next:", shlex.join([_program(), "eval", f"--model={workdir}", *own]))


def evaluate(args: Arguments) -> None:
    leads = loading.join(args)
    metrics = loading.load(args).evaluate(
        args.flags.data or None, split=args.flags.split, batch_size=_batch_size(args)
    )
    if leads:
        print(json.dumps(metrics) if args.flags.json else output.metrics_text(metrics))


def predict(args: Arguments) -> None:
    if args.flags.top_k < 1:
        raise UserError(f"--top_k must be at least 1, not {args.flags.top_k}.")
    model = _load_for_images(args, "predict")
    from cnn_jax.cli import predicting

    if model.spec.task == "segmentation":
        predicting.run_predict_masks(model, args.words, args.flags.output, _batch_size(args))
    else:
        predicting.run_predict(model, args.words, args.flags.output, args.flags.top_k, _batch_size(args))


def embed(args: Arguments) -> None:
    if not args.flags.output:
        raise UserError(f"No --output given. Usage: {COMMANDS['embed'].usage}")
    path = Path(args.flags.output).expanduser()
    check_output(path, ".npz")
    model = _load_for_images(args, "embed")
    from cnn_jax.cli import predicting

    predicting.run_embed(
        model, args.words, path, layer=args.flags.layer, grid=args.flags.grid, batch_size=_batch_size(args)
    )


def export(args: Arguments) -> None:
    if not args.flags.output:
        raise UserError(f"No --output given. Usage: {COMMANDS['export'].usage}")
    check_output(Path(args.flags.output), ".onnx")
    model = loading.load(args)
    model.export(args.flags.output)
    from cnn_jax.data.preprocess import describe_input

    spec = model.spec.input
    white_level = spec.full_scale or spec.white
    details = [
        f"batch x {format_shape(spec.shape)}",
        f"from 0 to {white_level:g}" if white_level else "",
        describe_input(spec),
    ]
    print(f"Wrote {args.flags.output}. It takes float32, {', '.join(filter(None, details))}")


def summary(args: Arguments) -> None:
    if args.flags.model:
        if args.overrides or args.flags.data or args.flags.input_shape or args.flags.num_classes:
            raise UserError("A trained model's layers are fixed. Drop --model to summarise a changed config.")
        result = cnn_jax.summary(loading.load(args))
    else:
        if args.flags.image_size or args.flags.base:
            raise UserError(
                "--image_size and --base go with --model. For a config, use --config.data.image_size."
            )
        sides = re.split(r"[x,]", args.flags.input_shape) if args.flags.input_shape else []
        if not all(side.isdecimal() for side in sides) or args.flags.num_classes < 0:
            raise UserError("Give the sizes as in --input_shape=224x224x3 --num_classes=1000.")
        result = cnn_jax.summary(
            args.config("scratch"),
            data=args.flags.data or None,
            input_shape=tuple(map(int, sides)) or None,
            num_classes=args.flags.num_classes or None,
        )
    print(json.dumps(dataclasses.asdict(result)) if args.flags.json else result)


def list_names(args: Arguments) -> None:
    if len(args.words) != 1:
        raise UserError(f"Say what to list. Usage: {COMMANDS['list'].usage}")
    if args.words[0] in ("configs", "experiments"):
        from cnn_jax.config import built_in

        entries = built_in(args.words[0])
    elif args.words[0] == "models":
        entries = {name: cnn_jax.models.describe(name) for name in cnn_jax.models.MODELS}
    else:
        raise unknown("list", args.words[0], ("configs", "models", "experiments"))
    for name, description in entries.items():
        print(f"{name:17}{description}")
    if args.words[0] == "experiments":
        log_info(
            "Run one as python -m experiments.NAME in a clone, or else as python -m cnn_jax.experiments.NAME"
        )


def _load_for_images(args: Arguments, command: str) -> "cnn_jax.Model":
    if not args.words:
        raise UserError(f"No images given. Usage: {COMMANDS[command].usage}")
    return loading.load(args)


def _batch_size(args: Arguments) -> int | None:
    return args.flags.batch_size if args.flags["batch_size"].present else None


def _program() -> str:
    """This program as the user can call it, which is by its path if its environment is not active."""
    import shutil

    script = Path(sys.executable).with_name("cnn-jax")
    if shutil.which("cnn-jax") or not script.exists():
        return "cnn-jax"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)


_DATA = (
    "",
    "A folder of class folders or of images/ and masks/, a CSV or TSV table, an .npz or HDF5 file, "
    "tfds:NAME, mnist_sample or mnist1d.",
)
_CONFIG = "A name from `cnn-jax list configs`, a Python file or a run's config.json."
_BATCH_SIZE = (0, "Images at a time. It does not change the result. Default: by their size.")

COMMANDS = {
    "train": Command(
        "Train a network, test it and write a report. The same command again resumes.",
        "cnn-jax train [--config=NAME|FILE.py] [--data=SOURCE] [--workdir=DIR] [--config.KEY=VALUE ...]",
        "cnn-jax train --data=photos --workdir=runs/photos --config.train.epochs=20",
        {
            "config": ("", f"{_CONFIG} Default: chosen from the data."),
            "data": _DATA,
            "workdir": ("", "Where the run is kept: a folder, or gs://BUCKET/NAME. Default: one in runs/."),
            **loading.CLUSTER,
        },
        train,
        takes_overrides=True,
    ),
    "eval": Command(
        "Measure a trained network, with confidence intervals.",
        "cnn-jax eval --model=MODEL [--data=SOURCE] [--split=SPLIT] [--json]",
        "cnn-jax eval --model=runs/mnist_sample",
        {
            **loading.FLAGS,
            "data": ("", f"{_DATA[1]} Default: the data that it was trained on."),
            "split": loading.SPLIT,
            "batch_size": _BATCH_SIZE,
            "json": loading.JSON,
            **loading.CLUSTER,
        },
        evaluate,
    ),
    "predict": Command(
        "Give each image its class or numbers, as CSV, or its mask.",
        "cnn-jax predict --model=MODEL [--top_k=K] [--output=FILE.csv|DIR] IMAGE_OR_FOLDER...",
        "cnn-jax predict --model=runs/photos --output=labels.csv new_photos",
        {
            **loading.FLAGS,
            "output": ("", "A .csv file, or a folder for predictions.csv or for masks. Default: print it."),
            "top_k": (1, "Classes for each image, from the most probable."),
            "batch_size": _BATCH_SIZE,
        },
        predict,
        takes_words=True,
    ),
    "embed": Command(
        "Turn images into vectors of features.",
        "cnn-jax embed --model=MODEL --output=FILE.npz [--layer=NAME] IMAGE_OR_FOLDER...",
        "cnn-jax embed --model=timm/convnext_atto.d2_in1k --output=features.npz photos",
        {
            **loading.FLAGS,
            "output": ("", "An .npz file, which gets the arrays paths and features."),
            "layer": ("features", "A named activation, from `cnn-jax summary`."),
            "grid": (1, "A map is averaged down to this many cells a side. 0 keeps them all."),
            "batch_size": _BATCH_SIZE,
        },
        embed,
        takes_words=True,
    ),
    **interpreting.COMMANDS,
    "export": Command(
        "Write a network as ONNX, with its normalisation and class names.",
        "cnn-jax export --model=MODEL --output=FILE.onnx",
        "cnn-jax export --model=runs/photos --output=photos.onnx",
        {**loading.FLAGS, "output": ("", "An .onnx file.")},
        export,
    ),
    "summary": Command(
        "Show each layer's shape, parameters, FLOPs and receptive field.",
        "cnn-jax summary --config=NAME|FILE.py [--config.KEY=VALUE ...] | --model=MODEL  [--json]",
        "cnn-jax summary --config.model.name=resnet18 --input_shape=224x224x3 --num_classes=1000",
        {
            **loading.FLAGS,
            "config": ("", f"{_CONFIG} Default: scratch."),
            "data": _DATA,
            "input_shape": ("", "Such as 224x224x3. Default: from the data."),
            "num_classes": (0, "Default: from the data."),
            "json": loading.JSON,
        },
        summary,
        takes_overrides=True,
    ),
    "list": Command(
        "List the built-in configs, models or experiments.",
        "cnn-jax list configs|models|experiments",
        "cnn-jax list configs",
        {},
        list_names,
        takes_words=True,
    ),
}
