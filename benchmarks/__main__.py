"""python -m benchmarks [TABLE...] prints each table as Markdown."""

import argparse
import functools
import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tabulate import tabulate

from benchmarks import attribution, loading, networks, recipes, scale, transfer


def single_layers(turns: int) -> Iterable[dict[str, Any]]:
    from benchmarks import layers  # which starts JAX in this process

    return layers.single_layers(turns)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # on a GPU, the sides share the memory
    parser = argparse.ArgumentParser("python -m benchmarks")
    timed = [
        networks.train,
        networks.inference,
        networks.fine_tuning,
        networks.epoch,
        networks.untuned,
        single_layers,
        scale.many_files,
        scale.large_image,
    ]
    from_files = {"predict": transfer.predict, "probe": transfer.probe}
    names = [*(table.__name__ for table in timed), "attribution", "loading", *recipes.RACES, *from_files]
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(names)}. Default: all that need no data")
    parser.add_argument("--turns", type=int, default=7, help="that each side gets")
    parser.add_argument(
        "--data",
        help="for a recipe: an .npz file with x_train, y_train, x_test and y_test. For predict and loading: "
        "a folder of class folders. For probe: a folder with train and test, of square images. For "
        "membranes: one with train and test, each with images and masks",
    )
    parser.add_argument(
        "--models",
        nargs="+",
        help="for predict and probe, by default ConvNeXt Atto. For attribution, ResNet-18",
    )
    parser.add_argument("--seeds", type=int, default=3, help="for a recipe: cnn-jax's runs")
    parser.add_argument("--peer_seeds", type=int, default=3, help="for a recipe: PyTorch's runs in each mode")
    parser.add_argument("--modes", nargs="+", default=["eager", "compiled"], help="for a recipe: PyTorch's")
    flags = parser.parse_args()
    if not set(flags.tables) <= set(names):
        parser.error(f"the tables are {', '.join(names)}")
    if set(flags.tables) & {"loading", *recipes.RACES, *from_files} and not flags.data:
        parser.error("that table needs --data")

    tables: dict[str, Callable[[], Iterable[dict[str, Any]]]] = {
        table.__name__: functools.partial(table, flags.turns) for table in timed
    }
    tables["attribution"] = functools.partial(
        attribution.against_captum, flags.models or ["timm/resnet18.a1_in1k"], flags.turns
    )
    chosen = flags.tables or list(tables)
    tables["loading"] = functools.partial(loading.against_torchvision, flags.data, flags.turns)
    for name, race in recipes.RACES.items():
        tables[name] = functools.partial(
            recipes.run, race, flags.data, flags.seeds, flags.peer_seeds, flags.modes
        )
    for name, table in from_files.items():
        tables[name] = functools.partial(
            table, flags.models or ["timm/convnext_atto.d2_in1k"], flags.data, flags.turns
        )

    versions = (
        f"{package} {importlib.metadata.version(package)}"
        for package in ("jax", "flax", "torch", "torchvision", "timm", "captum")
        if importlib.util.find_spec(package)
    )
    print(f"Python {platform.python_version()}, {', '.join(versions)}")
    for name in chosen:
        rows = []
        for row in tables[name]():
            print(*row.values(), sep="  ", file=sys.stderr)
            rows.append(row)
        print(f"\n## {name}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
