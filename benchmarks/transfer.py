"""From image files to predictions and to a probe, as whole processes, against timm."""

import csv
import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from benchmarks.contest import KEEP_FREED_MEMORY, Timing
from benchmarks.recipes import timed

Row = dict[str, Any]
Result = tuple[float, Any]  # the seconds, and the labels or the accuracy

_USUAL = "timm/resnet18.a1_in1k", 224  # what a probe with timm commonly starts from


def predict(models: Sequence[str], folder: str, turns: int) -> Iterator[Row]:
    for model in models:
        ours = functools.partial(timed, ["cnn_jax", "predict", f"--model={model}", folder])
        for _, row, *printed in _race(ours, {"": functools.partial(_timm, "predict", model, folder)}, turns):
            mine, theirs = (
                {line["path"]: line["label"].partition(" (")[0] for line in csv.DictReader(text.splitlines())}
                for text in printed
            )
            same = len(mine.items() & theirs.items()) / len(mine)
            yield {"model": model, "images": len(mine)} | row | {"same label": f"{same:.1%}"}


def probe(models: Sequence[str], folder: str, turns: int) -> Iterator[Row]:
    """Against timm on the same model and size, and on its usual ones."""
    import cnn_jax

    for model in models:
        side = cnn_jax.summary(
            cnn_jax.get_config("probe", {"transfer.source": model}), data=folder
        ).input_shape[0]
        peers = {
            f"{name} at {size}": functools.partial(_timm, "probe", name, folder, size)
            for name, size in ((model, side), _USUAL)
        }
        for peer, row, mine, theirs in _race(functools.partial(_probe, model, folder), peers, turns):
            accuracies = {"accuracy": f"{mine:.2%}", "timm's": f"{float(theirs):.2%}"}
            yield {"model": f"{model} at {side}", "timm on": peer} | row | accuracies


def _race(
    ours: Callable[..., Result], peers: Mapping[str, Callable[..., Result]], turns: int
) -> Iterator[tuple[str, Row, Any, Any]]:
    """For each peer its name, the times, and both results. Its time is the better with or without workers."""
    with tempfile.TemporaryDirectory() as cache:
        sides = {"ours": functools.partial(ours, XDG_CACHE_HOME=cache, HF_HOME=constants.HF_HOME)}
        cold = sides["ours"]()[0]
        for name, peer in peers.items():
            sides |= {
                (name, workers): functools.partial(peer, workers=workers) for workers in (0, os.cpu_count())
            }
        rounds = [{key: side() for key, side in sides.items()} for _ in range(turns)]
    times = {key: Timing([results[key][0] for results in rounds]) for key in sides}
    for name in peers:
        theirs = min(times[name, 0], times[name, os.cpu_count()], key=lambda timing: timing.median)
        row = {"seconds": times["ours"].text(1), "cold": f"{cold:.3g}", "timm, seconds": theirs.text(1)}
        row |= {
            "ratio": f"{theirs.median / times['ours'].median:.2f}x",
            "ratio, cold": f"{theirs.median / cold:.2f}x",
        }
        yield name, row, rounds[0]["ours"][1], rounds[0][name, 0][1]


def _probe(model: str, folder: str, **environment: str) -> Result:
    with tempfile.TemporaryDirectory() as workdir:
        flags = [f"--config.transfer.source={model}", f"--data={folder}", f"--workdir={workdir}"]
        seconds, _ = timed(["cnn_jax", "train", "--config=probe", *flags], **environment)
        return seconds, json.loads(Path(workdir, "results.json").read_bytes())["test"]["accuracy"]


def _timm(job: str, model: str, folder: str, *side: int, workers: int) -> Result:
    words = ["benchmarks.timm_side", job, model.removeprefix("timm/"), folder, *map(str, (workers, *side))]
    return timed(words, GLIBC_TUNABLES=KEEP_FREED_MEMORY)
