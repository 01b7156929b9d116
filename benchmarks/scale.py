"""How time and memory grow with the number of files and with an image's size. The data is random."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.recipes import timed


def many_files(turns: int) -> Iterator[dict[str, Any]]:
    """From the command to the end of its first step, with no config, on 32x32 colour images."""
    for kind in ("png", "jpeg"):
        for count in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as directory:
                _write(Path(directory, "data"), count, kind)
                cold, *warm = (_start(directory, run) for run in range(2 + (turns > 1)))
            yield {"files": f"{count:,} {kind}", "seconds": f"{min(warm):.1f}", "cold": f"{cold:.1f}"}


def large_image(_: int) -> Iterator[dict[str, Any]]:
    """`predict` with the U-Net that colour images get without a config, for one image at a time."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        images = rng.integers(0, 256, (8, 128, 128, 3), np.uint8)
        np.savez(f"{directory}/data.npz", images=images, masks=images[..., 0] // 100)
        timed(
            [
                "cnn_jax",
                "train",
                f"--data={directory}/data.npz",
                f"--workdir={directory}/run",
                "--config.train.epochs=1",
            ]
        )
        for side in (2000, 8000):
            Image.fromarray(images[0]).resize((side, side)).save(f"{directory}/large.png", compress_level=1)
            words = [
                "predict",
                f"--model={directory}/run",
                f"--output={directory}/masks{side}",
                f"{directory}/large.png",
            ]
            started = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "cnn_jax", *words], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError("predict failed")
            seconds = time.perf_counter() - started
            yield {
                "image": f"{side}x{side}",
                "seconds": f"{seconds:.1f}",
                "MB": f"{usage.ru_maxrss / 1024:,.0f}",
            }


def _write(directory: Path, count: int, kind: str) -> None:
    rng = np.random.default_rng(0)
    for label in range(10):
        (directory / str(label)).mkdir(parents=True)
        for i in range(count // 10):
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(file := io.BytesIO(), kind)
            (directory / str(label) / f"{i}.{kind}").write_bytes(file.getvalue())


def _start(directory: str, run: int) -> float:
    """The model is named, since fewer files would get a pretrained one."""
    flags = [f"--data={directory}/data", f"--workdir={directory}/{run}", "--config.model.name=vgg"]
    started, rows = time.perf_counter(), Path(directory, str(run), "metrics.jsonl")
    with subprocess.Popen(
        [sys.executable, "-m", "cnn_jax", "train", *flags, "--config.train.log_every_steps=1"],
        env=os.environ | {"XDG_CACHE_HOME": f"{directory}/cache"},
        stderr=subprocess.DEVNULL,
    ) as process:
        while not (rows.exists() and rows.stat().st_size):
            if process.poll() is not None:
                raise RuntimeError("train failed")
            time.sleep(0.05)
        process.kill()
    return time.perf_counter() - started
