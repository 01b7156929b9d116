"""The sections of the page on one model. Each measures something and draws it."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cnn_jax import interpret, plots
from cnn_jax.errors import UnsuitedError, listing
from cnn_jax.interpret import gabor, kernels
from cnn_jax.interpret.net import Net, Trained
from cnn_jax.plots.features import MOST_KERNELS
from cnn_jax.report.findings import Section
from cnn_jax.report.scores import Table
from cnn_jax.specs import format_shape

_MOST_LAYERS = 6  # of which patches are shown


@dataclass
class Subject:
    model: Trained
    available: interpret.Examples | None
    count: int  # of the examples that are run through the network many times over
    layers: Sequence[str]  # in place of the stages
    channels: Sequence[int]

    @functools.cached_property
    def net(self) -> Net:
        return Net.of(self.model)

    def examples(self, section: Section, count: int = 0) -> interpret.Examples:
        """So many, or all. The section then says how many."""
        if self.available is None:
            raise UnsuitedError("This needs images. Give some with --data.")
        chosen = self.available.take(count) if count else self.available
        section.notes.append(f"From {chosen}.")
        return chosen


def first_kernels(subject: Subject, section: Section) -> None:
    section.found["kernels"] = found = interpret.first_kernels(subject.model)
    title = f"The first layer's {len(found)} kernels of {format_shape(found.shape[1:])}"
    section.figures["kernels"] = plots.kernels(
        found, title=title + f", the first {MOST_KERNELS}" * (len(found) > MOST_KERNELS)
    )
    section.found["gabor_fits"] = fits = interpret.fit_gabors(found[:MOST_KERNELS])
    section.figures["gabor_fits"] = plots.gabor_fits(found[:MOST_KERNELS], fits)
    if min(found.shape[1:3]) < gabor.LEAST_FREE_SIDE:
        section.notes.append("Kernels this small have so few values that a good Gabor fit says little.")

    banks = {
        "line_detectors": (interpret.line_detectors(), "Line detectors"),
        "gabor_bank": (interpret.gabor_bank(max(min(found.shape[1:3]), 3)), "A Gabor bank"),
    }
    for name, (bank, title) in banks.items():
        nearest, cosines = kernels.closest(bank, found)
        section.found[name] = {"kernels": bank, "closest": nearest, "cosines": cosines}
        captions = [f"{cosine:.2f}" for cosine in cosines]
        section.figures[name] = plots.paired(
            bank, found[nearest], captions, f"{title}, over the closest kernels"
        )


def patches(subject: Subject, section: Section) -> None:
    stages = subject.net.maps or subject.net.stages
    spread = [stages[i] for i in np.unique(np.linspace(0, len(stages) - 1, _MOST_LAYERS).round().astype(int))]
    found = interpret.top_patches(subject.model, subject.examples(section), subject.layers or spread)
    section.found["patches"] = found
    for name, top in found.items():
        section.figures[f"patches_{_stem(name)}"] = plots.patches(top, subject.channels)


def receptive_fields(subject: Subject, section: Section) -> None:
    section.found["receptive_fields"] = found = interpret.receptive_fields(subject.model, subject.layers)
    section.figures["receptive_fields"] = plots.receptive_fields(found)
    rows = [
        (
            name,
            format_shape(f.computed) if f.computed else "all",
            format_shape(f.measured),
            format_shape(f.effective),
        )
        for name, f in found.items()
    ]
    section.table = Table(("layer", "computed", "measured", "effective"), rows)


def tuning(subject: Subject, section: Section) -> None:
    """Of the first stage, and of the last whose units see at most half of the image."""
    net, section.found["tuning"] = subject.net, {}
    half, spans = min(net.spec.input.shape[:-1]) / 2, net.reaches(tuple(map(net.key, net.maps)))
    local = [name for name, reach in zip(net.maps, spans, strict=True) if reach and reach[0].pixels <= half]
    for name in subject.layers or dict.fromkeys([next(iter(net.maps), None), *local[-1:]]):
        section.found["tuning"][name] = found = interpret.tuning(subject.model, name)
        section.figures[f"tuning_{_stem(found.layer)}"] = plots.tuning(found, subject.channels)


def robustness(subject: Subject, section: Section) -> None:
    section.found["robustness"] = found = interpret.robustness(
        subject.model, subject.examples(section, subject.count)
    )
    section.figures["robustness"] = plots.robustness(found)


def embedding(subject: Subject, section: Section) -> None:
    examples = subject.examples(section, max(subject.count, min(8 * subject.count, 1000)))
    section.found["embedding"] = found = interpret.embedding(subject.model, examples)
    section.figures |= {"embedding": plots.embedding(found), "neighbours": plots.neighbours(found)}


def similarity(subject: Subject, section: Section) -> None:
    section.found["cka"] = found = interpret.cka(subject.model, data=subject.examples(section, subject.count))
    section.figures["cka"] = plots.similarity(found)


def depth(subject: Subject, section: Section) -> None:
    examples = subject.examples(section, subject.count)
    few = examples.take(max(subject.count // 4, 16))
    section.notes.append(f"Gradients are from {len(few):,} of them.")
    for measure, data in (
        (interpret.gradient_norms, few),
        (interpret.block_deletion, examples),
        (interpret.residual_sizes, examples),
        (interpret.path_gradients, few),
    ):
        section.found[name := measure.__name__] = found = measure(subject.model, data)
        section.figures[name] = getattr(plots, name)(found)
        if isinstance(found, interpret.Sweep) and found.left_out:
            section.notes.append(
                f"Plain blocks that change the shape cannot be deleted: {listing(found.left_out)}."
            )


def landscape(subject: Subject, section: Section) -> None:
    examples = subject.examples(section, max(subject.count // 8, 16))
    found = interpret.loss_landscape(subject.model, examples, points=11 if subject.count < 512 else 21)
    section.found["loss_landscape"], section.figures["loss_landscape"] = found, plots.loss_landscape(found)


SECTIONS: dict[str, Callable[[Subject, Section], None]] = {
    "kernels": first_kernels,
    "patches": patches,
    "fields": receptive_fields,
    "tuning": tuning,
    "robustness": robustness,
    "embedding": embedding,
    "cka": similarity,
    "depth": depth,
    "landscape": landscape,
}


def _stem(layer: str) -> str:
    return re.sub(r"[^\w-]+", "_", layer)
