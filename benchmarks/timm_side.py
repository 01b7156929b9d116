"""From files to predictions or to a probe with timm: channels last, with a loader's workers on the cores.

python -m benchmarks.timm_side predict|probe MODEL FOLDER WORKERS [SIDE]
"""

import csv
import sys
from pathlib import Path

import benchmarks.any_torchvision  # noqa: F401

# isort: split
import huggingface_hub
import timm
import torch
from torch.nn.functional import cross_entropy
from torchvision import datasets, transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def outputs(model: torch.nn.Module, data: datasets.ImageFolder, workers: int) -> torch.Tensor:
    model = model.eval().to(DEVICE, memory_format=torch.channels_last)
    loader = torch.utils.data.DataLoader(data, 16 if DEVICE == "cpu" else 64, num_workers=workers)
    with torch.no_grad():
        return torch.cat([model(x.to(DEVICE, memory_format=torch.channels_last)).cpu() for x, _ in loader])


def predict(name: str, folder: str, workers: int) -> None:
    model = create(name)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    data, names = datasets.ImageFolder(folder, transform), timm.data.ImageNetInfo()
    table, (odds, labels) = csv.writer(sys.stdout), outputs(model, data, workers).softmax(-1).max(-1)
    table.writerow(("path", "label", "probability"))
    for (path, _), label, probability in zip(data.samples, labels.tolist(), odds.tolist(), strict=True):
        table.writerow((path, names.index_to_description(label).partition(",")[0], probability))


def probe(name: str, folder: str, workers: int, side: int) -> None:
    """Logistic regression on standardised features, with the penalty chosen on a tenth of the train split."""
    model = create(name, num_classes=0)
    about = timm.data.resolve_model_data_config(model)
    resize = transforms.Resize((side, side), transforms.InterpolationMode(about["interpolation"]))
    transform = transforms.Compose(
        [resize, transforms.ToTensor(), transforms.Normalize(about["mean"], about["std"])]
    )
    splits = [datasets.ImageFolder(Path(folder, split), transform) for split in ("train", "test")]
    (x, y), (x_test, y_test) = (
        (outputs(model, data, workers), torch.tensor(data.targets)) for data in splits
    )

    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    held, kept = order[: len(x) // 10], order[len(x) // 10 :]
    x, x_test = ((features - x[kept].mean(0)) / (x[kept].std(0) + 1e-6) for features in (x, x_test))
    head, best = torch.nn.Linear(x.shape[1], len(splits[0].classes)), (float("inf"), 0.0)
    for penalty in (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001):
        fit(head, x[kept], y[kept], penalty)
        with torch.no_grad():
            if (loss := cross_entropy(head(x[held]), y[held]).item()) > best[0]:
                break
            best = loss, (head(x_test).argmax(-1) == y_test).double().mean().item()
    print(best[1])


def fit(head: torch.nn.Linear, x: torch.Tensor, y: torch.Tensor, penalty: float) -> None:
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=50, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        (value := cross_entropy(head(x), y) + penalty / 2 * head.weight.square().sum()).backward()
        return value

    optimizer.step(loss)


def create(name: str, **options: int) -> torch.nn.Module:
    """From the cached file if there is one, which spares timm a request to the hub."""
    file = huggingface_hub.try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    overlay = {"file": file} if isinstance(file, str) else None
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


if __name__ == "__main__":
    job, model_name, root, *numbers = sys.argv[1:]
    {"predict": predict, "probe": probe}[job](model_name, root, *map(int, numbers))
