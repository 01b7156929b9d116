"""simple_cnn for one epoch of MNIST in PyTorch, with fused Adam and one cycle. Prints the test accuracy.

python -m benchmarks.torch_mnist MNIST.npz EPOCHS SEED eager|compiled
"""

import sys

import numpy as np
import torch

from benchmarks.torch_models import simple_cnn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(path: str, epochs: int, seed: int, compiled: bool) -> float:
    torch.manual_seed(seed)
    data = {key: torch.from_numpy(value).to(DEVICE) for key, value in np.load(path).items()}
    train, test = (((data[key] / 255 - 0.1307) / 0.3081).permute(0, 3, 1, 2) for key in ("x_train", "x_test"))
    network = simple_cnn((32, 64), 128, 0, 10).to(DEVICE, memory_format=torch.channels_last)
    forward = torch.compile(network) if compiled else network

    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(train), device=DEVICE).split(64)]
    adam = torch.optim.Adam(network.parameters(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, 5e-3, len(batches))
    for rows in batches:
        torch.nn.functional.cross_entropy(forward(train[rows]), data["y_train"][rows].long()).backward()
        adam.step()
        adam.zero_grad()
        cycle.step()

    network.eval()
    with torch.no_grad():
        predicted = torch.cat([network(x).argmax(-1) for x in test.split(200)])
    return (predicted == data["y_test"]).float().mean().item()


if __name__ == "__main__":
    print(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "compiled"))
