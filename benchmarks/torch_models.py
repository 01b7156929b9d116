"""The timed networks in PyTorch."""

import torch
from torch import nn

from benchmarks.cases import Case


def simple_cnn(widths: tuple[int, int], hidden: int, dropout: float, classes: int) -> nn.Module:
    stages = [
        layer
        for inputs, width in zip((1, *widths), widths, strict=False)
        for layer in (nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2))
    ]
    dense = [
        nn.Linear(49 * widths[1], hidden),
        nn.ReLU(True),
        nn.Dropout(dropout),
        nn.Linear(hidden, classes),
    ]
    return nn.Sequential(*stages, nn.Flatten(), *dense)


def conv_norm(inputs: int, width: int, size: int, stride: int = 1, bias: bool = False) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, size, stride, size // 2, bias=bias), nn.BatchNorm2d(width)]


def pooled_head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def vgg(widths: tuple[int, ...], classes: int) -> nn.Module:
    parts: list[nn.Module] = []
    for inputs, width in zip((3, *widths), widths, strict=False):
        for channels in (inputs, width):
            parts += [*conv_norm(channels, width, 3, bias=True), nn.ReLU(True)]
        parts.append(nn.MaxPool2d(2))
    return nn.Sequential(*parts, *pooled_head(widths[-1], classes))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.branch = nn.Sequential(
            *conv_norm(inputs, width, 3, stride), nn.ReLU(True), *conv_norm(width, width, 3)
        )
        self.skip = nn.Sequential(*conv_norm(inputs, width, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.skip(x)).relu_()


def resnet(stem: list[nn.Module], widths: tuple[int, ...], depth: int, classes: int) -> nn.Module:
    each = [width for width in widths for _ in range(depth)]
    return nn.Sequential(*stem, *map(Block, [widths[0], *each], each), *pooled_head(widths[-1], classes))


def build(case: Case) -> nn.Module:
    if case.fine_tuning:
        import benchmarks.any_torchvision  # noqa: F401

        # isort: split
        import timm

        return timm.create_model(case.model, num_classes=case.classes)
    match case.model:
        case "small_cnn":
            return simple_cnn((8, 64), 256, 0.25, case.classes)
        case "simple_cnn":
            return simple_cnn((32, 64), 128, 0, case.classes)
        case "vgg":
            return vgg(case.options["widths"], case.classes)
        case "resnet20":
            return resnet([*conv_norm(3, 16, 3), nn.ReLU(True)], (16, 32, 64), 3, case.classes)
        case "resnet18":
            stem = [*conv_norm(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
            return resnet(stem, (64, 128, 256, 512), 2, case.classes)
    raise ValueError(f"no PyTorch twin of {case.model}")
