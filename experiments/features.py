"""Networks learn edges first, then textures and parts, then objects.

First the small CNN of `shift` on digits, and then an ImageNet ResNet on photographs. The portrait of Grace
Hopper is the US Navy's, and comes with Matplotlib.
"""

import numpy as np
from matplotlib import cbook

import cnn_jax
from cnn_jax import interpret, plots

from . import shift
from .lab import Lab, main


def digits(lab: Lab) -> int:
    data = lab.data("mnist")
    model = shift.train(lab, "small_cnn", data, seeds=1)[0].model
    nines = data["x_test"][data["y_test"] == 9]
    lab.figures["digit_kernels"] = plots.kernels(interpret.first_kernels(model))
    lab.figures["digit_maps"] = plots.feature_maps(interpret.feature_maps(model, nines[0]))
    lab.figures["digit_patches"] = plots.patches(interpret.top_patches(model, data, "stage2")["stage2"])
    found = interpret.attribute(
        model, nines[:2], ["saliency", "guided_backprop", "occlusion"], target="9", patch=8, stride=1
    )
    lab.figures["digit_attributions"] = plots.attributions(found)

    row, top = np.arange(nines.shape[1]), (nines.max((2, 3)) > 127).argmax(1)[:, None]
    shares = {}
    for rows in (0, 2, 4, 6, 8):
        covered = nines * (row >= top + rows)[..., None, None] if rows else nines
        shares[f"{rows} rows"] = np.mean(np.array(model.predict(covered).labels) == "4")
    claim = "With enough of its top covered, a 9 is mostly read as a 4"
    lab.claim(claim, "it becomes a 4", shares, shares["0 rows"] < 0.5 < max(shares.values()))
    return len(data["x_test"])


def photos(lab: Lab) -> int:
    model = cnn_jax.load(lab.pretrained("timm/resnet18.a1_in1k"))
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    lab.figures["views"] = plots.views(interpret.views(model, portrait))
    lab.figures["maps"] = plots.feature_maps(interpret.feature_maps(model, portrait))

    kernels = interpret.first_kernels(model)
    lengths = np.linalg.norm(kernels.reshape(len(kernels), -1), axis=1)
    kernels = kernels[lengths > 0.01 * lengths.max()]  # the rest have died in training
    fits, noise = (
        interpret.fit_gabors(k) for k in (kernels, interpret.first_kernels(interpret.randomized(model))[:16])
    )
    lab.figures["gabors"] = plots.gabor_fits(kernels, fits)
    explained = {"trained": np.median(fits.explained), "shuffled": np.median(noise.explained)}
    lab.claim(
        "A Gabor function explains most of the median first kernel",
        "edges come first",
        explained,
        explained["trained"] > max(0.5, explained["shuffled"]),
    )

    examples = model.examples(lab.source("photos")).take(lab.by_scale(1000, 10_000, smoke=8))
    patches = interpret.top_patches(model, examples, count=6)
    for name in [*patches][1::3]:
        lab.figures[f"patches_{name}"] = plots.patches(patches[name], range(6))
    fields = {name: field.effective[0] for name, field in interpret.receptive_fields(model).items()}
    claim = "Each stage draws on more pixels a side, from edges to whole objects"
    lab.claim(
        claim,
        "edges, then textures and parts, then objects",
        fields,
        (np.diff([*fields.values()]) > 0).all(),
        ".0f",
    )
    return len(examples)


def run(lab: Lab) -> None:
    lab.setting = (
        f"The strongest patches are those of {digits(lab):,} test digits and of {photos(lab):,} photographs."
    )


if __name__ == "__main__":
    main(run, "mnist", "photos")
