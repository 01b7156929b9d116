"""Several runs side by side: their results, their curves and their features."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cnn_jax import interpret
from cnn_jax.api import output_origins
from cnn_jax.api.inspection import usual_count
from cnn_jax.api.model import Model, load
from cnn_jax.api.summarize import summary
from cnn_jax.errors import UnsuitedError, UserError
from cnn_jax.models import registry
from cnn_jax.report import findings
from cnn_jax.report.scores import Table
from cnn_jax.storage.origins import Origin
from cnn_jax.training import groups


@dataclass(frozen=True, repr=False)
class Comparison(groups.Groups):
    """Printed, it is a table of means and standard deviations."""

    features: findings.Section | None = field(default=None)

    @property
    def origin(self) -> Origin:
        return output_origins.identify_comparison(run for group in self.groups for run in group.runs)

    def save(self, output: str | Path, format: str = "png") -> Path:
        """To an .html file, or a folder that also gets each figure and the arrays. Returns the page."""
        from cnn_jax import plots

        curves = {str(i): group.curves for i, group in enumerate(self.groups)}
        results = findings.Section(
            {"curves": curves}, {"curves": plots.comparison(self)}, Table(*self.table()), self.notes
        )
        sections = {"results": results} | ({"features": self.features} if self.features else {})
        return findings.write_page(output, format, self.origin, sections, groups=self.groups)


def compare(
    workdirs: str | Path | Iterable[str | Path],
    *,
    features: bool = False,
    data: Any = None,
    module: registry.OwnModule | None = None,
) -> Comparison:
    """Compare runs. Those that differ only in their seed count as one group.

    Args:
        workdirs: runs, or folders that hold them.
        features: whether to add CKA and matched filters: of the first run with the first of each other group,
            and with the second of its own. A run that does not suit is left out, and named in the notes.
        data: for the features, in place of the first run's test split.
        module: for the features, if runs trained one of your own.
    """
    found = groups.read([workdirs] if isinstance(workdirs, str | Path) else workdirs)
    if not features:
        return Comparison(found.groups, found.notes)
    if sum(len(group.runs) for group in found.groups) < 2:
        raise UserError("Features are compared between runs. Give at least two.")
    section, left_out = _features(found, data, module)
    notes = [f"{run} is left out of the features. {reason}" for run, reason in left_out.items()]
    return Comparison(found.groups, found.notes + notes, section)


def _features(
    found: groups.Groups, data: Any, module: registry.OwnModule | None
) -> tuple[findings.Section | None, dict[str, str]]:
    """The section if any two runs can be compared, and the reason for each run that cannot."""
    from cnn_jax import plots

    models, left_out = dict[str, Model](), {}
    for group in found.groups:
        for run in group.runs[: 1 if models else 2]:
            try:
                models[run] = load(run, module=module)
            except UserError as error:
                left_out[run] = str(error)
    if len(models) < 2:
        return None, left_out

    (first, model), *others = models.items()
    section, matches, names = findings.Section(), {}, _short_names(list(models))
    examples = model.examples(data).take(2 * usual_count(summary(model).flops, None))
    section.notes.append(f"From {examples}.")
    for i, (run, other) in enumerate(others, 1):
        if _takes(other) != _takes(model):
            left_out[run] = f"It takes {_takes(other)}, and {first} takes {_takes(model)}."
            continue
        try:
            alike, pairs = (
                interpret.cka(model, other, examples),
                interpret.match_filters(model, other, examples),
            )
        except UserError as error:
            left_out[run] = str(error)
            continue
        section.found |= {f"cka_{i}": alike, f"matches_{i}": pairs}
        section.figures[f"cka_{i}"] = plots.similarity(alike, (names[first], names[run]))
        matches[names[run]] = pairs
        try:
            kernels = interpret.first_kernels(model), interpret.first_kernels(other)
        except UnsuitedError:
            continue
        if tuple(map(len, kernels)) == pairs.matrix.shape:
            title = f"{plots.canvas.plain(names[first], 40)}\nover {plots.canvas.plain(names[run], 40)}"
            section.figures[f"matched_kernels_{i}"] = plots.matched_kernels(pairs, *kernels, title)
    if not matches:
        return None, left_out
    section.figures["matches"] = plots.matches(matches)
    return section, left_out


def _short_names(runs: list[str]) -> dict[str, str]:
    """Without the folders that all of them are in."""
    parts = [Path(run).absolute().parts for run in runs]
    shared = next((i for i, names in enumerate(zip(*parts, strict=False)) if len(set(names)) > 1), -1)
    return {run: str(Path(*one[shared:])) for run, one in zip(runs, parts, strict=True)}


def _takes(model: Model) -> str:
    *sides, channels = model.spec.input.shape
    return "images" if len(sides) == 2 else f"{channels}-channel signals"
