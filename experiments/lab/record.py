"""An experiment's file of results, and its pictures."""

import importlib.metadata
import json
import platform
from pathlib import Path

from .lab import Lab

_HERE = Path(__file__).resolve().parents[1]
# An installed package is no place to write to.
FOLDER = _HERE / "results" if (_HERE / "results").is_dir() else Path("experiments/results")


def write(name: str, lab: Lab, folder: Path) -> Path:
    """If another real scale's results are there, these go to a subfolder named for their own."""
    import jax
    from llvmlite.binding import get_host_cpu_name

    from cnn_jax.layers.cpu.machine import THREADS

    file = folder / f"{name}.json"
    if file.exists() and json.loads(file.read_bytes())["scale"] not in (lab.scale, "smoke"):
        file = folder / lab.scale / file.name
    file.parent.mkdir(parents=True, exist_ok=True)
    pictures = {f"{name}-{key}.png": figure for key, figure in lab.figures.items()}
    for picture, figure in pictures.items():
        (file.parent / picture).write_bytes(figure.rendered(dpi=100))

    hardware = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    if jax.default_backend() == "cpu":
        hardware = f"{THREADS} x CPU core ({platform.machine()}, {get_host_cpu_name()})"
    packages = ("cnn-jax", "jax", "flax", "optax", "numpy")
    results = {
        "name": name,
        "scale": lab.scale,
        "setting": lab.setting,
        "figures": lab.claims,
        "pictures": list(pictures),
        "data": lab.used,
        "seeds": sorted({run["seed"] for run in lab.runs.values()}),
        "hardware": hardware,
        "seconds": lab.seconds,
        "versions": {"python": platform.python_version()}
        | {p: importlib.metadata.version(p) for p in packages},
        "runs": lab.runs,
    }
    file.write_text(json.dumps(results, indent=1) + "\n")
    return file
