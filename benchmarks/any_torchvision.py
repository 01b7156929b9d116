"""Import this before torchvision or timm.

On Linux, PyPI's torchvision needs a CUDA build of PyTorch for its detection operators, and fails to import
without them. Nothing here uses those, so beside a CPU build it is enough to declare the two that it names.
"""

import importlib.metadata
import sys

import torch

if (
    sys.platform == "linux"
    and "+cpu" in torch.__version__
    and "+" not in importlib.metadata.version("torchvision")
):
    for _name in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{_name}", "(Tensor dets, Tensor scores, float threshold) -> Tensor"
        )
