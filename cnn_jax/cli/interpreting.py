"""The commands that show what networks have learned."""

import json
import re
from pathlib import Path
from typing import Any

import cnn_jax
from cnn_jax.cli import loading
from cnn_jax.cli.arguments import Arguments, Command
from cnn_jax.console import log_info
from cnn_jax.errors import UserError

_TOP = 5


def explain(args: Arguments) -> None:
    if len(args.words) != 1:
        raise UserError(f"Give one image, not {len(args.words)}. Usage: {COMMANDS['explain'].usage}")
    from tabulate import tabulate

    from cnn_jax.api.explanation import check_explanation_replaceable
    from cnn_jax.report import findings

    flags, image = args.flags, args.words[0]
    folder = findings.resolve_output_directory(
        flags.output or Path("explained", Path(image).stem), flags.format
    )
    sides = {name: _numbers(args, name) for name in ("patch", "stride", "centre")}
    options: dict[str, Any] = {name: flags[name].value or None for name in ("target", "layer")} | sides
    model = loading.load(args)
    check_explanation_replaceable(model, image, folder, flags.format)
    found = cnn_jax.explain(
        model,
        image,
        _words(flags.methods),
        steps=flags.steps,
        baseline=flags.baseline,
        **options,
    )
    found.save(folder, flags.format)

    values, names, task = found.views.values, found.views.classes, found.views.task
    text = ("{:.5g}" if task == "regression" else "{:.1%}").format
    top = range(len(names)) if task == "regression" else (-values[0]).argsort(kind="stable")[:_TOP]
    rows = [
        (
            names[i],
            text(values[0, i]),
            f"{text(values[:, i].min())} to {text(values[:, i].max())}",
            found.views.names[values[:, i].argmin()],
        )
        for i in top
    ]
    header = "", found.views.quantity, "under crops, flips and shifts", "lowest when"
    print(tabulate(rows, header, disable_numparse=True, colalign=("left", "right", "right", "left")))
    for reason in found.left_out.values():
        log_info(reason)
    log_info(
        f"Explained {found.attributions.targets[0]!r} in {folder}. Start with attributions.{flags.format}"
    )


def inspect(args: Arguments) -> None:
    from cnn_jax.api.output_origins import identify_inspection
    from cnn_jax.report import findings

    flags = args.flags
    model = loading.load(args)
    origin = identify_inspection(model, flags.data or None, flags.split)
    findings.check_page_replaceable(flags.output, flags.format, origin)
    found = cnn_jax.inspect(
        model,
        flags.data or None,
        split=flags.split,
        sections=_words(flags.sections),
        examples=flags.examples if flags["examples"].present else None,
        layers=_words(flags.layers),
        channels=_numbers(args, "channels") or (),
    )
    print(f"Open {found.save(flags.output, flags.format)} in a browser")


def compare(args: Arguments) -> None:
    from cnn_jax.report import findings

    flags = args.flags
    if flags.data and not flags.features:
        raise UserError("--data is for --features. The table has each run's own results.")
    found = cnn_jax.compare(args.words)
    findings.check_page_replaceable(flags.output, flags.format, found.origin)
    if flags.features:
        found = cnn_jax.compare(
            args.words, features=True, data=flags.data or None, module=loading.module(args)
        )
    page = found.save(flags.output, flags.format)
    print(json.dumps(found.as_json()) if flags.json else found)
    log_info(f"The curves are in {page}")


def _words(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def _numbers(args: Arguments, flag: str) -> tuple[int, ...] | None:
    words = _words(args.flags[flag].value.replace("x", ","))
    if not all(word.isdecimal() for word in words):
        raise UserError(f"--{flag} takes whole numbers between commas, not {args.flags[flag].value!r}.")
    return tuple(map(int, words)) or None


_FORMAT = ("png", "Of the figures in a folder: png, pdf or svg.")
_PAGE = "An .html file, or a folder that also gets each figure and the arrays."

COMMANDS = {
    "explain": Command(
        "Show what a prediction for one image rests on.",
        "cnn-jax explain --model=MODEL [--output=DIR] [--target=CLASS] IMAGE",
        "cnn-jax explain --model=timm/resnet18.a1_in1k --output=explained cat.jpg",
        {
            **loading.FLAGS,
            "output": ("", "A folder for the pictures and attributions.npz. Default: one in explained/."),
            "target": ("", "The class to explain, or a regression's number. Default: the predicted class."),
            "methods": (
                "",
                "Some of saliency, guided_backprop, integrated_gradients, occlusion and grad_cam, between "
                "commas. Default: all.",
            ),
            "layer": ("", "For Grad-CAM and the feature maps: any name from `cnn-jax summary`."),
            "patch": (
                "",
                "The side of occlusion's patch, in pixels of the network's input. Default: by its size.",
            ),
            "stride": ("", "The distance between those patches. Default: half a patch or less."),
            "steps": (50, "Of integrated gradients."),
            "baseline": ("mean", "What stands for nothing in those two methods: mean, black or white."),
            "centre": ("", "Only for a large image to be segmented: ROW,COLUMN of the part to explain."),
            "format": _FORMAT,
        },
        explain,
        takes_words=True,
    ),
    "inspect": Command(
        "Write a page on what a network has learned.",
        "cnn-jax inspect --model=MODEL [--data=SOURCE] [--output=FILE.html|DIR] [--sections=NAME,...]",
        "cnn-jax inspect --model=runs/mnist_sample",
        {
            **loading.FLAGS,
            "output": ("inspect.html", _PAGE),
            "data": (
                "",
                "A source as for eval, or a folder of images with no labels. Default: the run's own.",
            ),
            "split": loading.SPLIT,
            "sections": (
                "",
                "Some of kernels, patches, fields, tuning, robustness, embedding, cka, depth and landscape, "
                "between commas. Default: all.",
            ),
            "examples": (0, "How many to measure on. Default: from 32 to 1,024, by the network's size."),
            "layers": (
                "",
                "For patches, fields and tuning: names from `cnn-jax summary`. Default: the stages.",
            ),
            "channels": ("", "Of those layers, as in 0,5,12. Default: the most telling."),
            "format": _FORMAT,
        },
        inspect,
    ),
    "compare": Command(
        "Set runs side by side, with the mean and spread over seeds.",
        "cnn-jax compare [--output=FILE.html|DIR] [--features] [--json] WORKDIR...",
        "cnn-jax compare runs/plain-* runs/resnet-*",
        {
            "output": ("compare.html", _PAGE),
            "features": (False, "Also compare the networks' layers, by CKA and matched filters."),
            "data": ("", "For --features. Default: the first run's test split."),
            "config": loading.FLAGS["config"],
            "json": loading.JSON,
            "format": _FORMAT,
        },
        compare,
        takes_words=True,
    ),
}
