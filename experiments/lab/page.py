"""docs/results.md, made from the files of results."""

import ast
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from .sources import DATA_SETS

_EXPERIMENTS = Path(__file__).resolve().parents[1]
FILE = _EXPERIMENTS.parent / "docs/results.md"
# From the convolution itself, through depth and transfer, to uses in science. Any other comes last.
_ORDER = """kernels shift mnist1d prior data_efficiency cats_vs_dogs depth residual_paths augmentation
transfer features universality galaxies jets membranes"""


def figures(claim: dict[str, Any]) -> list[str]:
    """Each as its mean over the seeds, with their standard deviation."""
    text = f"{{:{claim['form']}}}".format
    return [
        f"{name}: {text(np.mean(values))}"
        + (f" ±{text(np.std(values, ddof=1)).removesuffix('%')}" if len(values) > 1 else "")
        for name, values in claim["ours"].items()
    ]


def verdict(claim: dict[str, Any]) -> str:
    return "reproduced" if claim["holds"] else "not reproduced"


def in_words(claim: dict[str, Any]) -> str:
    return f"{claim['claim']}: {verdict(claim)}\n    {'; '.join(figures(claim))}"


def how_to_get(name: str) -> str:
    return DATA_SETS[name].how or f"By default `{DATA_SETS[name].default}`"


def text() -> str:
    order = {name: i for i, name in enumerate(_ORDER.split())}
    files = [*_EXPERIMENTS.glob("results/*.json"), *_EXPERIMENTS.glob("results/full/*.json")]
    results = [
        json.loads(file.read_bytes()) | {"folder": file.parent.relative_to(_EXPERIMENTS).as_posix()}
        for file in sorted(files, key=lambda file: (order.get(file.stem, len(order)), file.stem))
    ]
    for found in results:
        about = ast.get_docstring(ast.parse((_EXPERIMENTS / f"{found['name']}.py").read_bytes())) or ""
        found["about"] = about.replace("\n\n", "\0").replace("\n", " ").replace("\0", "\n\n")
    template = jinja2.Template(Path(__file__).with_name("results.md.jinja").read_text(), trim_blocks=True)
    helpers = {helper.__name__: helper for helper in (figures, verdict, how_to_get)}
    return template.render(results=results, data_sets=DATA_SETS, **helpers)


def write() -> None:
    FILE.write_text(text())
