"""The airbench recipe with Muon (Jordan 2024, arXiv 2404.00498) in PyTorch. Prints the test accuracy.

python -m benchmarks.torch_cifar10 CIFAR10.npz EPOCHS SEED eager|compiled
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32
BATCH_SIZE = 2000


def unit(inputs: int, width: int, pool: bool) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, width, 3, padding=1, bias=False, dtype=DTYPE)
    nn.init.dirac_(conv.weight[:inputs])
    norm = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
    norm.weight.requires_grad = False
    return [conv, *([nn.MaxPool2d(2)] if pool else []), norm, nn.GELU()]


class Network(nn.Module):
    def __init__(self, sample: torch.Tensor) -> None:
        super().__init__()
        patches = functional.unfold(sample.float(), 2).transpose(0, 1).flatten(1)
        values, vectors = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
        filters = (vectors / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
        self.register_buffer("filters", torch.cat([filters, -filters]).to(DTYPE))
        self.shift = nn.Parameter(torch.zeros(24, dtype=DTYPE))
        groups = [unit(a, b, True) + unit(b, b, False) for a, b in ((24, 64), (64, 256), (256, 256))]
        self.body = nn.Sequential(
            nn.GELU(), *groups[0], *groups[1], *groups[2], nn.MaxPool2d(3), nn.Flatten()
        )
        self.head = nn.Linear(256, 10, bias=False, dtype=DTYPE)
        self.head.weight.data /= self.head.weight.data.std()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(functional.conv2d(x, self.filters, self.shift))) / 256


@torch.no_grad()
def muon_step(kernel: torch.Tensor, velocity: torch.Tensor, rate: float) -> None:
    x = (kernel.grad + 0.6 * velocity.mul_(0.6).add_(kernel.grad)).reshape(len(kernel), -1)
    x = x.bfloat16() if DEVICE == "cuda" else x
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(x.reshape(kernel.shape), alpha=rate)


def shifted(padded: torch.Tensor) -> torch.Tensor:
    """Each image cut at one of 25 places from its padded copy."""
    places = torch.randint(25, (len(padded),), device=DEVICE)
    images = torch.empty_like(padded[:, :, :32, :32])
    for place in range(25):
        top, left = divmod(place, 5)
        images[places == place] = padded[places == place, :, top : top + 32, left : left + 32]
    return images


@torch.no_grad()
def six_views(network: nn.Module, x: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(x, (1,) * 4, "reflect")
    views = ((2, x), (1, padded[:, :, :32, :32]), (1, padded[:, :, 2:, 2:]))
    return sum(weight * (network(view) + network(view.flip(-1))) for weight, view in views)


def main(path: str, epochs: float, seed: int, compiled: bool) -> float:
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    data = {key: torch.from_numpy(value).to(DEVICE) for key, value in np.load(path).items()}
    std, mean = torch.std_mean(data["x_train"][:5000].float(), (0, 1, 2))
    train, test = (((data[key] - mean) / std).to(DTYPE).permute(0, 3, 1, 2) for key in ("x_train", "x_test"))
    network = Network(train[:5000]).to(DEVICE, memory_format=torch.channels_last)
    forward = torch.compile(network) if compiled else network

    kernels = {p: torch.zeros_like(p) for p in network.parameters() if p.ndim == 4}
    biases = [p for p in network.body.parameters() if p.ndim == 1 and p.requires_grad]
    rates = (([network.shift], 0.053), (biases, 0.053), ([network.head.weight], 0.67))
    groups = [{"params": params, "peak": rate, "weight_decay": 0.004 / rate} for params, rate in rates]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)

    flips = torch.rand(len(train), 1, 1, 1, device=DEVICE) < 0.5
    padded = functional.pad(torch.where(flips, train.flip(-1), train), (2,) * 4, "reflect")
    epoch_steps = len(train) // BATCH_SIZE
    steps = round(epochs * epoch_steps)
    shift_steps = min(3 * epoch_steps, steps)
    for step in range(steps):
        epoch, place = divmod(step, epoch_steps)
        if place == 0:
            images = shifted(padded).flip(-1) if epoch % 2 else shifted(padded)
            batches = torch.randperm(len(train), device=DEVICE).split(BATCH_SIZE)
        network.shift.requires_grad = step < shift_steps
        logits = forward(images[batches[place]].contiguous(memory_format=torch.channels_last))
        labels = data["y_train"][batches[place]].long()
        functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.2).backward()
        for group, last in zip(sgd.param_groups, (shift_steps, steps, steps), strict=True):
            group["lr"] = group["peak"] * max(0, 1 - step / last)
        sgd.step()
        for kernel, velocity in kernels.items():
            muon_step(kernel, velocity, 0.24 * (1 - step / steps))
        network.zero_grad()

    network.eval()
    parts = test.split(BATCH_SIZE if DEVICE == "cuda" else 100)
    predicted = torch.cat([six_views(network, x).argmax(-1) for x in parts])
    return (predicted == data["y_test"]).float().mean().item()


if __name__ == "__main__":
    print(main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "compiled"))
