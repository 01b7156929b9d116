"""A plain 16-wide U-Net in PyTorch, on random crops with fused Adam. Prints the test Dice of mask value 0.

python -m benchmarks.torch_unet FOLDER STEPS SEED eager|compiled
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTHS, CROP, BATCH = (16, 32, 64, 128), 128, 8


def block(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        *(
            layer
            for before in (inputs, width)
            for layer in (
                nn.Conv2d(before, width, 3, padding=1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(True),
            )
        )
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(block, (1, *WIDTHS), WIDTHS))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in WIDTHS[-2::-1])
        self.join = nn.ModuleList(block(2 * width, width) for width in WIDTHS[-2::-1])
        self.head = nn.Conv2d(WIDTHS[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps: list[torch.Tensor] = []
        for stage in self.down:
            maps.append(x := stage(nn.functional.max_pool2d(x, 2) if maps else x))
        for up, join, skip in zip(self.up, self.join, maps[-2::-1], strict=True):
            x = join(torch.cat([up(x), skip], 1))
        return self.head(x)


def read(folder: Path) -> torch.Tensor:
    return torch.from_numpy(np.stack([Image.open(file) for file in sorted(folder.iterdir())])).to(DEVICE)


def main(folder: Path, steps: int, seed: int, compiled: bool) -> float:
    torch.manual_seed(seed)
    train, test = (read(folder / split / "images")[:, None].float() for split in ("train", "test"))
    train, test = ((x - train.mean()) / train.std() for x in (train, test))
    masks, truth = (read(folder / split / "masks") == 0 for split in ("train", "test"))
    network = UNet().to(DEVICE, memory_format=torch.channels_last)
    forward = torch.compile(network) if compiled else network

    adam = torch.optim.Adam(network.parameters(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, 5e-3, steps)
    ends = np.array([len(masks), masks.shape[1] - CROP + 1, masks.shape[2] - CROP + 1])
    for corners in np.random.default_rng(seed).integers(ends, size=(steps, BATCH, 3)):
        x, y = (
            torch.stack([a[i, ..., r : r + CROP, c : c + CROP] for i, r, c in corners])
            for a in (train, masks)
        )
        nn.functional.cross_entropy(forward(x), y.long()).backward()
        adam.step()
        adam.zero_grad()
        cycle.step()

    network.eval()
    with torch.no_grad():
        found = torch.cat([network(x).argmax(1) for x in test.split(1)]).bool()
    return (2 * (found & truth).sum() / (found.sum() + truth.sum())).item()


if __name__ == "__main__":
    print(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "compiled"))
