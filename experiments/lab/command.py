"""An experiment's command line."""

import inspect
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

import cnn_jax

from . import page, record
from .lab import SCALES, Lab
from .sources import DATA_SETS


def main(experiment: Callable[[Lab], None], *data_sets: str, argv: Sequence[str] | None = None) -> None:
    """Run an experiment that reads these data sets, of which a plain --data=PATH is the first."""
    name, values = Path(inspect.getfile(experiment)).stem, _flags(data_sets)
    try:
        words = values([name, *(sys.argv[1:] if argv is None else argv)])[1:]
        if values.help:
            print(inspect.getdoc(inspect.getmodule(experiment)), _usage(name, values, data_sets), sep="\n\n")
            return
        if words:
            raise cnn_jax.UserError(f"Unexpected {words[0]!r}. See --help.")
        lab = Lab(values.scale, Path(values.workdir).expanduser(), _sources(values.data, data_sets))
        for data_set in set(data_sets) - {"jets"}:  # one that is missing is named before any training
            lab.source(data_set)
        lab.used.clear()
        cnn_jax.layers.configure_process()
        experiment(lab)
        file = record.write(name, lab, Path(values.output).expanduser() if values.output else record.FOLDER)
    except (cnn_jax.UserError, flags.Error, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        print(f"{name}: Interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(130)
    print(*map(page.in_words, lab.claims), sep="\n")
    print(f"Wrote {file}, and its pictures beside it.", file=sys.stderr)
    if file.is_relative_to(record.FOLDER) and page.FILE.exists():
        page.write()


def _flags(data_sets: Sequence[str]) -> flags.FlagValues:
    values = flags.FlagValues()
    scale = (
        "smoke takes seconds, cpu minutes on 2 cores, and full is the reference setting, for an accelerator."
    )
    data = f"The PATH of {data_sets[0]}, or NAME=PATH for any of the data sets"
    flags.DEFINE_enum("scale", "cpu", SCALES, scale, flag_values=values)
    flags.DEFINE_multi_string("data", [], data, flag_values=values)
    flags.DEFINE_string("workdir", "runs/experiments", "For the runs, which all share.", flag_values=values)
    flags.DEFINE_string("output", "", "For the results, in place of experiments/results.", flag_values=values)
    flags.DEFINE_boolean("help", False, "Prints this.", short_name="h", flag_values=values)
    return values


def _usage(name: str, values: flags.FlagValues, data_sets: Sequence[str]) -> str:
    entries = {
        f"--{flag}": values[flag].help + f" Default: {values[flag].default}." * bool(values[flag].default)
        for flag in ("scale", "data", "workdir", "output")
    }
    entries |= {key: f"{DATA_SETS[key].credit}. {page.how_to_get(key)}." for key in data_sets}
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {key:14}", subsequent_indent=" " * 16)
        for key, text in entries.items()
    ]
    package = __name__.removesuffix(".lab.command")
    return "\n".join([f"Usage: python -m {package}.{name} [FLAGS]", *lines[:4], "\nData:", *lines[4:]])


def _sources(given: Sequence[str], data_sets: Sequence[str]) -> dict[str, str]:
    """A name that this experiment does not read is allowed, so that the same flags serve all."""
    sources = {}
    for word in given:
        name, _, place = word.partition("=")
        if not place or Path(word).exists() or not name.isidentifier():
            name, place = data_sets[0], word
        if name not in DATA_SETS:
            raise cnn_jax.UserError(f"Unknown data set {name!r}. This one reads {', '.join(data_sets)}.")
        if name in sources:
            raise cnn_jax.UserError(
                f"--data gives {name} twice. Name each, as in --data={data_sets[-1]}=PATH."
            )
        sources[name] = place
    return sources
