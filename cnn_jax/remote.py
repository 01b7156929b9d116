"""Paths in a bucket, such as gs://bucket/runs/a. They are read through copies in the user's cache folder."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from cnn_jax.console import bar
from cnn_jax.errors import UserError
from cnn_jax.files import replacing

_THREADS, _BUFFER = 16, 16 << 20

# Or epath imports TensorFlow, where that is installed. It decides at its first path, which may be Orbax's.
os.environ.setdefault("EPATH_USE_TF", "false")


def is_remote(place: object) -> bool:
    return bool(re.match(r"(gs|s3|az)://", str(place)))


def path(url: object) -> Any:
    """An `etils.epath.Path`, which sees other machines' changes."""
    import fsspec.config
    from etils import epath

    fsspec.config.conf.setdefault("gcs", {}).setdefault("cache_timeout", 0)
    return epath.Path(str(url))


def local_place(url: object, purpose: str) -> Path:
    name = str(url).rstrip("/")
    folder = (
        platformdirs.user_cache_path("cnn-jax") / purpose / hashlib.sha256(name.encode()).hexdigest()[:16]
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name.rpartition("/")[2].replace("..", "_")


@contextlib.contextmanager
def reaching(url: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each service has its own kinds
        raise UserError(
            f"Cannot use {url}: {type(error).__name__}: {' '.join(str(error).split())}"
        ) from error


def children(folder: Any) -> list[Any]:
    """A bucket has no empty folders, so one that is not there is empty."""
    try:
        return [child for child in folder.iterdir() if child.name not in ("", ".", "..")]
    except FileNotFoundError:
        return []


def files_under(folder: Any) -> list[Any]:
    return [
        file for child in children(folder) for file in (files_under(child) if child.is_dir() else [child])
    ]


def download(source: Any, target: Path) -> None:
    with source.open("rb") as given, replacing(target) as draft, draft.open("wb") as taken:
        shutil.copyfileobj(given, taken, _BUFFER)


def upload(source: Path, target: Any) -> None:
    with source.open("rb") as given, target.open("wb") as taken:
        shutil.copyfileobj(given, taken, _BUFFER)


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, *arguments))


def copied(url: object) -> Path:
    """A local copy of a file or a folder. A file whose size and time are as before is not fetched again."""
    local, root = local_place(url, "data"), path(url)
    with reaching(url), filelock.FileLock(local.parent / ".lock"):
        if not root.exists():
            raise UserError(f"No such data: {url}.")
        files = (
            {local / file.relative_to(root): file for file in files_under(root)}
            if root.is_dir()
            else {local: root}
        )
        stale = {
            target: about
            for target, about in zip(files, in_threads(lambda f: f.stat(), files.values()), strict=True)
            if not _is_copy(target, about)
        }
        for old in {file for file in local.rglob("*") if file.is_file()} - files.keys():
            old.unlink()
        size, free = sum(about.length for about in stale.values()), shutil.disk_usage(local.parent).free
        if size > free:
            raise UserError(
                f"A copy of {url} takes {size / 1e9:.1f} GB, and {local.parent} has {free / 1e9:.1f} GB. "
                "Set XDG_CACHE_HOME to a larger disk, or mount the bucket and give that path."
            )
        with bar(f"Copying {url}", size, unit="B", unit_scale=True) as progress:

            def fetch(target: Path) -> None:
                download(files[target], target)
                os.utime(target, (stale[target].mtime,) * 2)
                progress.update(stale[target].length)

            in_threads(fetch, stale)
    return local


def _is_copy(file: Path, about: Any) -> bool:
    return file.exists() and (file.stat().st_size, int(file.stat().st_mtime)) == (about.length, about.mtime)
