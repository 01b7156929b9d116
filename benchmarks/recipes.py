"""Time to an accuracy or a Dice score, as whole processes that read the same files."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contest import KEEP_FREED_MEMORY, Timing

Result = tuple[float, float]  # seconds, test score


class Race(NamedTuple):
    config: str  # with any flags
    script: str  # in PyTorch
    length: float  # the script's epochs, or for the U-Net its steps


RACES = {
    "mnist": Race("mnist_fast", "torch_mnist", 1),
    "cifar10_90": Race("cifar10_90", "torch_cifar10", 3),
    "cifar10_94": Race("cifar10_fast", "torch_cifar10", 8),
    # On a GPU, where PyTorch's side computes in 16 bits.
    "cifar10_94_half": Race("cifar10_fast --config.train.precision=bfloat16", "torch_cifar10", 8),
    "membranes": Race("unet", "torch_unet", 400),
    "membranes_quick": Race("unet --config.train.epochs=2", "torch_unet", 400),
}


def run(race: Race, data: str, seeds: int, peer_seeds: int, modes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """cnn-jax, in turns with PyTorch in each of `modes`.

    The first seed finds an empty compilation cache, and leaves it warm for the others.
    """
    results: dict[str, list[Result]] = {}
    with tempfile.TemporaryDirectory() as cache:
        for seed in range(seeds):
            results.setdefault("cnn-jax" if seed else "cnn-jax, cold", []).append(
                _ours(race.config, data, seed, cache)
            )
            for mode in modes if seed < peer_seeds else ():
                results.setdefault(f"PyTorch, {mode}", []).append(
                    _theirs(race.script, data, race.length, seed, mode)
                )

    times = {side: Timing([seconds for seconds, _ in runs]) for side, runs in results.items()}
    peer = min(timing.median for side, timing in times.items() if side.startswith("PyTorch"))
    for side, runs in sorted(results.items(), key=lambda item: item[0].casefold()):
        yield {
            "side": side,
            "seconds": times[side].text(unit=1),
            "against PyTorch": f"{peer / times[side].median:.2f}x",
            "test score, by seed": ", ".join(f"{accuracy:.2%}" for _, accuracy in runs),
        }


def _ours(config: str, data: str, seed: int, cache: str) -> Result:
    with tempfile.TemporaryDirectory() as workdir:
        words = [
            "cnn_jax",
            "train",
            *f"--config={config}".split(),
            f"--data={data}",
            f"--workdir={workdir}",
            f"--config.seed={seed}",
        ]
        seconds, _ = timed(words, XDG_CACHE_HOME=cache)
        test = json.loads(Path(workdir, "results.json").read_bytes())["test"]
    return seconds, test["dice"]["0"] if "dice" in test else test["accuracy"]


def _theirs(script: str, data: str, length: float, seed: int, mode: str) -> Result:
    words = [f"benchmarks.{script}", data, str(length), str(seed), mode]
    seconds, printed = timed(words, GLIBC_TUNABLES=KEEP_FREED_MEMORY)
    return seconds, float(printed)


def timed(words: list[str], **environment: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *words],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds = time.perf_counter() - started
    print(f"{' '.join(words[:3])}: {seconds:.1f} s, {done.stdout.splitlines()[0]}", file=sys.stderr)
    return seconds, done.stdout
