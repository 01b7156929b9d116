"""Whole networks: a training step, inference, and an epoch."""

import functools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.cases import CASES, FINE_TUNED, UNTUNED, Case
from benchmarks.contest import KEEP_FREED_MEMORY, Rival, Timing, contest

Row = dict[str, Any]
Work = tuple[Callable[[], Any], int]

_TORCH = {"GLIBC_TUNABLES": KEEP_FREED_MEMORY}


def train(turns: int) -> Iterator[Row]:
    return _against_all([(name, case, case.batch_size) for name, case in CASES.items()], True, turns)


def inference(turns: int) -> Iterator[Row]:
    return _against_all([(name, case, n) for n in (1, 64) for name, case in CASES.items()], False, turns)


def fine_tuning(turns: int) -> Iterator[Row]:
    for name, case in FINE_TUNED.items():
        times = contest(_rivals(("cnn-jax", "eager", "compiled"), case, case.batch_size, True), turns)
        torch = min(times["eager"], times["compiled"], key=lambda timing: timing.median)
        yield {"network": name} | _texts(times) | {"against timm": _ratio(torch, times["cnn-jax"])}


def untuned(turns: int) -> Iterator[Row]:
    for name, case in UNTUNED.items():
        for training, batch_size in ((True, case.batch_size), (False, 1)):
            times = contest(_rivals(("cnn-jax", "stock Flax"), case, batch_size, training), turns)
            row = {"network": name, "work": "training" if training else "inference", "batch": batch_size}
            yield row | _texts(times) | {"against stock": _ratio(times["stock Flax"], times["cnn-jax"])}


def epoch(turns: int) -> Iterator[Row]:
    for name, case in CASES.items():
        rivals = {"bare step": Rival(functools.partial(_step, "cnn-jax", case, case.batch_size, True))}
        times = contest(rivals | {"step in an epoch": Rival(functools.partial(_epoch, case))}, turns)
        share = times["bare step"].median / times["step in an epoch"].median
        yield {"network": name} | _texts(times) | {"share of the bare rate": f"{share:.0%}"}


def _against_all(entries: list[tuple[str, Case, int]], training: bool, turns: int) -> Iterator[Row]:
    import cnn_jax

    products = contest({side: Rival(functools.partial(_product, side)) for side in ("jax", "torch")}, turns)
    peak = 2 * _SIDE**3 / min(timing.median for timing in products.values())
    gains = []
    for name, case, batch_size in entries:
        rivals = _rivals(("cnn-jax", "stock Flax", "eager", "compiled"), case, batch_size, training)
        contest({"cnn-jax": rivals["cnn-jax"]}, 0)  # fills the compilation cache, as a first run does
        times = contest(rivals, turns)
        ours, torch = (
            times["cnn-jax"],
            min(times["eager"], times["compiled"], key=lambda timing: timing.median),
        )
        gains.append((times["stock Flax"].median / ours.median, torch.median / ours.median))
        flops = cnn_jax.summary(_config(case), input_shape=case.shape, num_classes=case.classes).flops
        row = {"network": name, "batch": batch_size} | _texts(times)
        row |= {"against stock": _ratio(times["stock Flax"], ours), "against PyTorch": _ratio(torch, ours)}
        row[f"of {peak / 1e9:.0f} GFLOP/s"] = (
            f"{flops * batch_size * (3 if training else 1) / ours.median / peak:.0%}"
        )
        leanest = min(times["eager"].peak_mb, times["compiled"].peak_mb)
        yield row | {"MB": f"{ours.peak_mb:,.0f}", "PyTorch MB": f"{leanest:,.0f}"}
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*gains, strict=True))
    yield dict(zip(("network", "against stock", "against PyTorch"), ("geometric mean", *means), strict=True))


def _rivals(sides: tuple[str, ...], case: Case, batch_size: int, training: bool) -> dict[str, Rival]:
    return {
        side: Rival(
            functools.partial(_step, side, case, batch_size, training),
            _TORCH if side in ("eager", "compiled") else {},
        )
        for side in sides
    }


def _step(side: str, case: Case, batch_size: int, training: bool) -> Work:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch_size, *case.shape), np.float32)
    labels = rng.integers(0, case.classes, batch_size, np.int32)
    if side in ("eager", "compiled"):
        from benchmarks import torch_side

        return torch_side.prepare(case, x, labels, training, compiled=side == "compiled")
    from benchmarks import flax_side

    return flax_side.prepare(case, x, labels, training, stock=side == "stock Flax")


def _epoch(case: Case) -> Work:
    """`cnn_jax.train` with flips and shifts. It reports its own steady time for a step."""
    import cnn_jax

    count = case.batch_size * (100 if case.shape[-1] == 1 else 8)
    x = np.random.default_rng(0).integers(0, 256, (count, *case.shape), np.uint8)
    data = {"x_train": x, "y_train": np.arange(count) % case.classes, "x_test": x[:2], "y_test": np.arange(2)}
    data["classes"] = np.arange(case.classes)
    changes = {"augment.flip": True, "augment.shift": 0.1, "data.validation_fraction": 0}
    changes |= {"train.optimizer": "sgd", "train.epochs": 1, "train.batch_size": case.batch_size}

    def run() -> float:
        with tempfile.TemporaryDirectory() as workdir:
            results = cnn_jax.train(_config(case) | changes, workdir, data=data).results
        return case.batch_size / results["train_images_per_second"]

    return run, cnn_jax.summary(_config(case), input_shape=case.shape, num_classes=case.classes).parameters


_SIDE = 2048


def _product(side: str) -> Work:
    """A large matrix product, which shows the most that the machine can do."""
    ones = np.ones((_SIDE, _SIDE), np.float32)
    if side == "jax":
        import jax

        array, square = jax.device_put(ones), jax.jit(lambda a: a @ a)
        return lambda: square(array).block_until_ready(), _SIDE
    import torch

    tensor = torch.from_numpy(ones).to("cuda" if torch.cuda.is_available() else "cpu")
    return lambda: (tensor @ tensor)[0, 0].cpu(), _SIDE


def _config(case: Case) -> dict[str, Any]:
    return {"model": {"name": case.model, **case.options}}


def _texts(times: dict[str, Timing]) -> Row:
    return {side: timing.text() for side, timing in times.items()}


def _ratio(theirs: Timing, ours: Timing) -> str:
    return f"{theirs.median / ours.median:.2f}x"
