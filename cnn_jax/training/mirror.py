"""A workdir in a bucket. A run works in a local folder, and sends each checkpoint on as it is finished."""

import contextlib
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cnn_jax import remote
from cnn_jax.checkpoints import ABOUT, steps_in
from cnn_jax.console import log_info
from cnn_jax.errors import UserError

BEAT_SECONDS = 10.0  # between renewals of the lease


class Mirror:
    """A checkpoint in the bucket counts once it has its description, which goes up last and away first."""

    def __init__(self, url: str, local: Path, names: Sequence[str]) -> None:
        """`names` are those of the run's files, in the order in which they are sent."""
        self._url, self._root, self._local, self._names = url, remote.path(url), local, names
        self._sent: dict[str, tuple[int, int]] = {}
        self._lease, self._owner = self._root / ".lease", f"{socket.gethostname()} {uuid.getnode()} {local}"

    def pull(self) -> None:
        """Make the local folder what the bucket holds."""
        with remote.reaching(self._url):
            for file in self._local.glob("*"):
                if file.is_file() and not file.name.startswith("."):
                    file.unlink()
            there, folder = self._steps(), self._local / "checkpoints"
            for old in folder.glob("*"):
                step, about = there.get(old.name), old / ABOUT
                if not (step and about.exists() and about.read_bytes() == (step / ABOUT).read_bytes()):
                    shutil.rmtree(old)
            for name, step in there.items():
                if not (folder / name).exists():
                    files = [file for file in remote.files_under(step) if file != step / ABOUT]
                    remote.in_threads(
                        remote.download, files, (folder / name / f.relative_to(step) for f in files)
                    )
                    remote.download(step / ABOUT, folder / name / ABOUT)
            with contextlib.suppress(OSError):
                (self._local / "checkpoints").rmdir()
            for file in remote.children(self._root):
                if file.name in self._names:
                    remote.download(file, self._local / file.name)
                elif file.name == "checkpoints":  # even with no checkpoint of ours, it is somebody's
                    (self._local / file.name).mkdir(parents=True, exist_ok=True)
            self._sent = self._versions()

    def push(self) -> None:
        """Curves go before the checkpoint that follows them, and results.json after."""
        with remote.reaching(self._url):
            self._check_lease()
            versions, folder = self._versions(), self._local / "checkpoints"
            for name in self._sent.keys() - versions.keys():
                (self._root / name).unlink(missing_ok=True)
            changed = [name for name in versions if versions[name] != self._sent.get(name)]
            self._send([name for name in changed if name != self._names[-1]])

            here, there = [str(step) for step in steps_in(folder)], self._steps()
            for name in here:
                target, about = self._root / "checkpoints" / name, folder / name / ABOUT
                if name not in there or (target / ABOUT).read_bytes() != about.read_bytes():
                    _remove(target)
                    files = [file for file in (folder / name).rglob("*") if file.is_file() and file != about]
                    remote.in_threads(
                        remote.upload, files, (target / str(f.relative_to(folder / name)) for f in files)
                    )
                    remote.upload(about, target / ABOUT)
            for old in remote.children(self._root / "checkpoints"):
                if old.name.isdecimal() and old.name not in here:
                    _remove(old)
            self._send([name for name in changed if name == self._names[-1]])
            self._sent = versions

    @contextlib.contextmanager
    def leased(self) -> Iterator[None]:
        """Be the only machine that trains here. A lease that is not renewed is that of one that died."""
        with remote.reaching(self._url):
            if (found := self._read_lease()) and not found.startswith(self._owner + "\n"):
                wait = 2.5 * BEAT_SECONDS
                log_info(f"Waiting {wait:.0f} s, to see whether another machine still trains in {self._url}")
                time.sleep(wait)
                if self._read_lease() not in (found, ""):
                    raise self._taken()
            self._renew()
        done = threading.Event()

        def beat() -> None:
            while not done.wait(BEAT_SECONDS):
                with contextlib.suppress(Exception):  # the next push tells of a bucket that is out of reach
                    self._check_lease()
                    self._renew()

        (thread := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with contextlib.suppress(Exception):
                self._check_lease()
                self._lease.unlink()

    def _renew(self) -> None:
        self._lease.write_text(f"{self._owner}\n{uuid.uuid4().hex}")

    def _read_lease(self) -> str:
        try:
            return self._lease.read_text()
        except FileNotFoundError:
            return ""

    def _check_lease(self) -> None:
        if not self._read_lease().startswith(self._owner + "\n"):
            raise self._taken()

    def _taken(self) -> UserError:
        return UserError(f"Another process is training in {self._url}. Choose another --workdir.")

    def _steps(self) -> dict[str, Any]:
        found = remote.children(self._root / "checkpoints")
        return {step.name: step for step in found if step.name.isdecimal() and (step / ABOUT).exists()}

    def _versions(self) -> dict[str, tuple[int, int]]:
        files = [file for file in self._local.glob("*") if file.is_file() and not file.name.startswith(".")]
        return {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}

    def _send(self, names: list[str]) -> None:
        remote.in_threads(
            remote.upload, (self._local / name for name in names), (self._root / name for name in names)
        )


def _remove(step: Any) -> None:
    for file in sorted(remote.files_under(step), key=lambda file: file != step / ABOUT):
        file.unlink()
