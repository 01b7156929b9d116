"""Progress, which goes to stderr so that stdout holds only results."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_silent = contextvars.ContextVar("silent", default=False)


@contextlib.contextmanager
def silenced(silent: bool) -> Iterator[None]:
    token = _silent.set(silent)
    try:
        yield
    finally:
        _silent.reset(token)


def log_info(message: str) -> None:
    """Print a line above any progress bar."""
    if not _silent.get():
        tqdm.write(message, file=sys.stderr)


def bar(description: str, total: int, **options: Any) -> tqdm:
    """A progress bar. In a log file, where each redraw is kept, it is redrawn rarely."""
    notebook = "ipykernel" in sys.modules
    live = sys.stderr.isatty() or notebook
    defaults: dict[str, Any] = {"unit": " images", "leave": False, "delay": 1.0}
    if notebook:  # which cannot move up a line, as a bar under another needs
        defaults["position"] = 0
    options["disable"] = options.get("disable") or _silent.get()
    return tqdm(
        desc=description,
        total=total,
        mininterval=0.2 if live else 10,
        dynamic_ncols=True,
        **defaults | options,
    )
