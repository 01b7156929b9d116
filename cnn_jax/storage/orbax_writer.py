"""Writing an Orbax checkpoint so that a failure is one exception, with nothing printed or left running.

When a write fails, Orbax logs a traceback and closes its event loop while the other writes are pending.
TensorStore then prints a traceback for each of those, from a thread that no logging setting reaches.
"""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax import checkpoint as orbax

_JOIN_TIMEOUT_SECONDS = 60


class _ArrayHandler(orbax.type_handlers.NumpyHandler):
    """Raises the first write error only after every write of its tree has ended.

    Orbax has no public hook for this. If it renames these methods, a failure is still raised, only noisily.
    """

    def __init__(self) -> None:
        super().__init__()
        self._errors: list[Exception] = []

    async def _open_and_write(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super()._open_and_write(*args, **kwargs)
        except Exception as error:
            self._errors.append(error)

    async def _background_serialize(self, *args: Any, **kwargs: Any) -> None:
        await super()._background_serialize(*args, **kwargs)
        if self._errors:
            raise self._errors[0]


def write_checkpoint(
    path: Path, trees: dict[str, Any], metadata: dict[str, Any], multiprocessing_options: Any
) -> None:
    """Write each tree of NumPy arrays as an item of the checkpoint `path`.

    This uses Orbax's v0 API, since v1 waits for every host of a cluster, even those that its options exclude.
    """
    options = {"multiprocessing_options": multiprocessing_options}
    handlers = orbax.handlers.DefaultCheckpointHandlerRegistry()
    for name in trees:
        array_handlers = orbax.type_handlers.create_type_handler_registry(
            (np.ndarray, _ArrayHandler()),
            (jax.Array, orbax.type_handlers.get_type_handler(jax.Array)),  # Orbax warns if this is missing
        )
        tree_handler = orbax.PyTreeCheckpointHandler(
            use_zarr3=True, type_handler_registry=array_handlers, **options
        )
        handlers.add(name, orbax.args.PyTreeSave, tree_handler)
    handler = orbax.CompositeCheckpointHandler(
        composite_options=orbax.CompositeOptions(**options), handler_registry=handlers
    )
    arguments = orbax.args.Composite(**{name: orbax.args.PyTreeSave(tree) for name, tree in trees.items()})
    with _suppress_logged_tracebacks(), orbax.Checkpointer(handler, **options) as checkpointer:
        checkpointer.save(path, args=arguments, custom_metadata=metadata)


@contextlib.contextmanager
def _suppress_logged_tracebacks() -> Iterator[None]:
    """Drop the log records in which Orbax repeats an exception that it also raises.

    After a failure, wait for the threads of the other trees, which would log their errors later.
    """

    def is_kept(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in Path(record.pathname).parts)

    logger = logging.getLogger("absl")
    logger.addFilter(is_kept)
    earlier_threads = set(threading.enumerate())
    try:
        yield
    except Exception:
        for thread in set(threading.enumerate()) - earlier_threads:
            if type(thread).__module__.startswith("orbax."):
                with contextlib.suppress(Exception):  # Orbax's `join` raises the thread's error
                    thread.join(_JOIN_TIMEOUT_SECONDS)
        raise
    finally:
        logger.removeFilter(is_kept)
