"""The overwrite policy for every output of a command or of the Python API.

An existing file is replaced only if the new content is identical, or if the directory's log shows that the
same command wrote exactly its bytes, from the same model and inputs.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cnn_jax.errors import UserError, listing
from cnn_jax.files import replacing
from cnn_jax.storage.origins import InputSummary, Origin, compute_file_digest
from cnn_jax.storage.output_log import LOG_NAME, LogEntry, OutputLog

_HEADER_BYTES = 4096


class OutputWriter:
    """Writes files that are computed from `origin`, atomically and under the overwrite policy."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._get_log = functools.cache(OutputLog)

    def check_replaceable(self, path: Path, header_excerpt: bytes = b"") -> None:
        """Raise, before the new content is computed, the error that writing `path` would raise.

        Args:
            path: the output file.
            header_excerpt: bytes that the new content is known to have in its first 4 KiB. An unrecorded
                file that has them too may turn out identical, so its check is left to the write.
        """
        conflict = self.find_conflict(path)
        if conflict is None:
            return
        if path.is_file() and not self._get_log(path.parent).get_entries(path.name):
            with path.open("rb") as file:
                if header_excerpt in file.read(_HEADER_BYTES):
                    return
        raise conflict

    def check_content(self, path: Path, content: bytes) -> None:
        """Raise the error that writing `content` to `path` would raise."""
        conflict = self.find_conflict(path)
        if conflict and not (path.is_file() and _has_content(path, content)):
            raise conflict

    def find_conflict(self, path: Path) -> UserError | None:
        """Return the error for replacing `path` with different content, or None if that is allowed."""
        cause = self._find_cause(path) if path.exists() else None
        if cause is None:
            return None
        return UserError(f"{path} {cause}. Move or delete it, or choose another --output.")

    def write_files(self, contents: Mapping[Path, bytes], inputs: InputSummary | None = None) -> None:
        """Write every file, or none if one is refused or does not fit on the disk.

        Args:
            contents: the new content of each file.
            inputs: the inputs of these files, if they are a subset of the origin's.
        """
        for path, content in contents.items():
            self.check_content(path, content)
        with contextlib.ExitStack() as pending_renames:
            for path, content in contents.items():
                temporary_path = pending_renames.enter_context(replacing(path))
                temporary_path.write_bytes(content)
                self._record(path, compute_file_digest(temporary_path), inputs)

    @contextlib.contextmanager
    def stream_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, whose file replaces `path` at the end of the block if the policy allows."""
        with replacing(path) as temporary_path:
            yield temporary_path
            digest = compute_file_digest(temporary_path)
            conflict = self.find_conflict(path)
            if conflict and not (path.is_file() and compute_file_digest(path) == digest):
                raise conflict
            self._record(path, digest, None)

    def exclude_inputs(self, digests: Iterable[int]) -> None:
        """Remove inputs that turned out to be unreadable from the origin, so that they may be repaired."""
        self.origin = dataclasses.replace(self.origin, inputs=self.origin.inputs.exclude(digests))

    def remove_stale_files(self, paths: Iterable[Path]) -> None:
        """Delete those of `paths` that the policy would allow to be replaced."""
        for path in paths:
            if self.find_conflict(path) is None:
                path.unlink(missing_ok=True)

    def _record(self, path: Path, digest: int, inputs: InputSummary | None) -> None:
        """Call before the rename: after a kill in between, the old and the new version are both recorded."""
        inputs = inputs or self.origin.inputs.summarize()
        entry = LogEntry(path.name, digest, self.origin.command, self.origin.model, inputs)
        self._get_log(path.parent).append(entry)

    def _find_cause(self, path: Path) -> str | None:
        if not path.is_file():
            return "exists and is not a regular file"
        entries = self._get_log(path.parent).get_entries(path.name)
        if not entries:
            return "exists and is not a recorded output of cnn-jax"
        digest = compute_file_digest(path)
        mismatches = [self._describe_mismatch(entry) for entry in entries if entry.digest == digest]
        if not mismatches:
            return "was edited after cnn-jax wrote it"
        return mismatches[-1] if all(mismatches) else None

    def _describe_mismatch(self, entry: LogEntry) -> str | None:
        if entry.command != self.origin.command:
            return f"is an output of {entry.command}, not of {self.origin.command}"
        if not self.origin.model.matches(entry.model):
            return "belongs to another model" + (f" ({entry.model.address})" if entry.model.address else "")
        if self.origin.inputs.includes(entry.inputs):
            return None
        omitted_paths = self.origin.inputs.find_omitted_paths(entry.inputs)
        if omitted_paths:
            return f"belongs to other inputs ({listing(omitted_paths, 2)})"
        if entry.inputs.paths:
            return f"belongs to other inputs (the earlier content of {listing(entry.inputs.paths, 2)})"
        return "belongs to other inputs"


def is_recorded_output(path: str | Path) -> bool:
    """Return whether cnn-jax wrote the file at `path` and nobody has edited it since.

    A directory's log is parsed once, and only a file whose name is in the log is read.
    """
    path = Path(path)
    try:
        status = (path.parent / LOG_NAME).stat()
        log = _load_log(path.parent.absolute(), status.st_size, status.st_mtime_ns)
        digests = {entry.digest for entry in log.get_entries(path.name)}
        return bool(digests) and compute_file_digest(path) in digests
    except OSError:
        return False


@functools.lru_cache(maxsize=16)
def _load_log(directory: Path, log_size: int, log_mtime_ns: int) -> OutputLog:
    """`log_size` and `log_mtime_ns` are part of the cache key, so that a changed log is parsed again."""
    return OutputLog(directory)


def _has_content(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content
