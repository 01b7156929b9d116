"""Everything on one model, as a page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnn_jax import interpret
from cnn_jax.api import output_origins
from cnn_jax.api.model import Model
from cnn_jax.api.summarize import summary
from cnn_jax.console import log_info
from cnn_jax.errors import UnsuitedError, UserError, unknown
from cnn_jax.interpret.net import loaded
from cnn_jax.report import findings
from cnn_jax.specs import format_shape
from cnn_jax.storage.origins import Origin

if TYPE_CHECKING:
    from cnn_jax.plots import Figure
    from cnn_jax.report.inspection import Subject

_FLOPS = 2e11  # of one pass over the examples that are measured many times
_FEWEST, _MOST = 32, 1024


@dataclass(frozen=True)
class Inspection:
    title: str
    about: str
    sections: dict[str, findings.Section] = field(repr=False)
    origin: Origin = field(default=Origin("inspect"), repr=False)

    @property
    def found(self) -> dict[str, Any]:
        """What `cnn_jax.interpret` returned."""
        return {key: value for section in self.sections.values() for key, value in section.found.items()}

    @property
    def figures(self) -> dict[str, "Figure"]:
        return {key: value for section in self.sections.values() for key, value in section.figures.items()}

    def save(self, output: str | Path, format: str = "png") -> Path:
        """To an .html file, or a folder that also gets each figure and the arrays. Returns the page."""
        return findings.write_page(
            output, format, self.origin, self.sections, title=self.title, about=self.about
        )


def inspect(
    model: Model,
    data: Any = None,
    *,
    split: str = "",
    sections: str | Sequence[str] = (),
    examples: int | None = None,
    layers: str | Sequence[str] = (),
    channels: Sequence[int] = (),
) -> Inspection:
    """Look inside a model.

    Args:
        data, split: as for `model.examples`.
        sections: some of kernels, patches, fields, tuning, robustness, embedding, cka, depth and landscape.
        examples: how many to measure on. By default fewer, the larger the network. Patches come from all.
        layers, channels: for patches, fields and tuning, in place of the stages and their strongest channels.
    """
    from cnn_jax.report import inspection

    chosen, layers = ([names] if isinstance(names, str) else list(names) for names in (sections, layers))
    if strangers := [name for name in chosen if name not in inspection.SECTIONS]:
        raise unknown("section", strangers[0], inspection.SECTIONS)
    table = summary(loaded(model))
    subject = inspection.Subject(model, None, usual_count(table.flops, examples), layers, channels)
    _check_channels(subject)
    if set(chosen or inspection.SECTIONS) - {"kernels", "fields", "tuning"}:
        subject.available = available(model, data, split)

    done = {name: findings.Section() for name in inspection.SECTIONS if name in chosen or not chosen}
    for i, (name, section) in enumerate(done.items(), 1):
        log_info(f"{i}/{len(done)} {name}")
        try:
            inspection.SECTIONS[name](subject, section)
        except UnsuitedError as error:
            section.notes[:] = [*(section.notes if section.figures else ()), str(error)]
            log_info(f"    {error}")
    about = (
        f"{table.name}, with {table.parameters:,} parameters, on inputs of {format_shape(table.input_shape)}."
    )
    return Inspection(model.name, about, done, output_origins.identify_inspection(model, data, split))


def available(model: Model, data: Any, split: str) -> interpret.Examples | None:
    """None where no data is given and the model's own cannot be had."""
    if isinstance(data, interpret.Examples):
        return data
    try:
        return model.examples(data, split=split)
    except UserError as error:
        if data is not None or split:
            raise
        log_info(str(error))
        return None


def usual_count(flops: int, asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise UserError(f"The number of examples must be at least 1, not {asked}.")
    return asked or max(_FEWEST, min(_MOST, int(_FLOPS / max(flops, 1) / 16) * 16))


def _check_channels(subject: "Subject") -> None:
    if subject.channels and not subject.layers:
        raise UserError("Channels belong to a layer. Name it too, as in --layers=stage2.")
    for name in subject.layers:
        width = subject.net.shapes[subject.net.key(name)][-1]
        if outside := [channel for channel in subject.channels if not 0 <= channel < width]:
            raise UserError(f"{name} has the channels 0 to {width - 1}, and no {outside[0]}.")
