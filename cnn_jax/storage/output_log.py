"""The hidden log, in each output directory, of the files that cnn-jax wrote there.

The log is append-only JSON Lines. An entry is one `write` call in append mode, so concurrent processes need
no lock. A lost or damaged entry only makes its file unrecorded, and an unrecorded file is never replaced.
"""

import collections
import contextlib
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from cnn_jax.files import attribute_write_errors
from cnn_jax.storage.origins import InputSummary, ModelIdentity

LOG_NAME = ".cnn-jax-outputs.jsonl"


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One version of one output file."""

    name: str
    digest: int
    command: str
    model: ModelIdentity
    inputs: InputSummary


class OutputLog:
    """The entries of one directory, read once."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / LOG_NAME
        self._entries = collections.defaultdict[str, list[LogEntry]](list)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as file:
            for entry in filter(None, map(_parse_entry, file)):
                self._entries[entry.name].append(entry)

    def get_entries(self, name: str) -> list[LogEntry]:
        """Return every recorded version of the file `name`, oldest first."""
        return self._entries.get(name, [])

    def append(self, entry: LogEntry) -> None:
        """Record `entry`, unless the log has it already."""
        if entry in self.get_entries(entry.name):
            return
        # The newline comes first, so that it also ends a line that a kill or a full disk truncated.
        line = "\n" + json.dumps(dataclasses.asdict(entry), separators=(",", ":"))
        with attribute_write_errors(self._path), self._path.open("ab") as file:
            file.write(line.encode())
        self._entries[entry.name].append(entry)


def _parse_entry(line: bytes) -> LogEntry | None:
    """Return None for an empty or damaged line."""
    try:
        fields = json.loads(line)
        model = ModelIdentity(fields["model"]["address"], fields["model"]["digest"])
        inputs = fields["inputs"]
        summary = InputSummary(tuple(inputs["paths"]), tuple(inputs["sample"]), inputs["count"])
        return LogEntry(fields["name"], fields["digest"], fields["command"], model, summary)
    except (ValueError, KeyError, TypeError):
        return None
