"""A step in PyTorch: channels last, with a fused optimiser, and BatchNorm folded for inference."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

from benchmarks.cases import Case
from benchmarks.torch_models import build


def prepare(
    case: Case, x: np.ndarray, labels: np.ndarray, train: bool, compiled: bool
) -> tuple[Callable[[], Any], int]:
    """A function that does the work once, and the parameter count."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # as JAX's defaults
    model = build(case)
    parameters = sum(p.numel() for p in model.parameters())
    model = (model if train else fuse(model.eval())).to(device, memory_format=torch.channels_last)
    inputs, targets = (
        torch.from_numpy(x).permute(0, 3, 1, 2).to(device),
        torch.from_numpy(labels).long().to(device),
    )
    forward = torch.compile(model, options={"freezing": not train}) if compiled else model
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        if case.fine_tuning
        else torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
    )

    def run() -> None:
        with torch.set_grad_enabled(train):
            logits = forward(inputs)
        if train:
            nn.functional.cross_entropy(logits, targets).backward()
            optimizer.step()
            optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()

    return run, parameters
