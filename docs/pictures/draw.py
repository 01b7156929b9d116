"""Draws the pictures of explain.md: python docs/pictures/draw.py. It takes a few minutes."""

import io
import tempfile
from pathlib import Path

from matplotlib import cbook
from PIL import Image

import cnn_jax
from cnn_jax import interpret, plots


def save(name: str, *figures: plots.Figure, across: bool = False) -> None:
    parts = [Image.open(io.BytesIO(figure.rendered(dpi=90))) for figure in figures]
    widths, heights = zip(*(part.size for part in parts), strict=True)
    size = (sum(widths), max(heights)) if across else (max(widths), sum(heights))
    sheet = Image.new("RGB", size, "white")
    for i, part in enumerate(parts):
        sheet.paste(part, (sum(widths[:i]), 0) if across else (0, sum(heights[:i])))
    sheet.save(Path(__file__).with_name(f"{name}.webp"), quality=80, method=6)


def published() -> None:
    model = cnn_jax.load("timm/resnet18.a1_in1k")
    photo = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    found = interpret.attribute(model, [photo] * 2, target=["military uniform", "bow tie"])
    save("attributions", plots.attributions(found))
    shuffled = interpret.attribute(interpret.randomized(model), photo, target="military uniform")
    save("randomized", plots.attributions(shuffled))
    save("views", plots.views(interpret.views(model, photo)))
    kernels = interpret.first_kernels(model)[:32]
    save("kernels", plots.gabor_fits(kernels, interpret.fit_gabors(kernels)))
    save("fields", plots.receptive_fields(interpret.receptive_fields(model)))
    save("tuning", plots.tuning(interpret.tuning(model, "stage2")))


def digits(folder: Path) -> None:
    runs = [
        cnn_jax.train("mnist_sample", folder / f"{name}-{seed}", overrides={"model.name": name, "seed": seed})
        for name in ("small_cnn", "mlp")
        for seed in range(3)
    ]
    save("compare", plots.comparison(cnn_jax.compare(run.workdir for run in runs)))
    model = runs[0].model
    patches = interpret.top_patches(model, count=5)["stage2"]
    save(
        "patches", plots.patches(patches, range(6)), plots.embedding(interpret.embedding(model)), across=True
    )
    save("robustness", plots.robustness(interpret.robustness(model)))

    deep = cnn_jax.train("mnist_sample", folder / "deep", overrides={"model.name": "resnet20"}).model
    few = deep.examples().take(256)
    paths, deleted = interpret.path_gradients(deep, few), interpret.block_deletion(deep)
    save("depth", plots.block_deletion(deleted), plots.path_gradients(paths), across=True)
    save("landscape", plots.loss_landscape(interpret.loss_landscape(deep, few.take(128), points=21)))


if __name__ == "__main__":
    published()
    with tempfile.TemporaryDirectory() as scratch:
        digits(Path(scratch))
