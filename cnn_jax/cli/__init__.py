"""The `cnn-jax` program. JAX is imported only once a command has work for it."""

import gc
import os
import sys
from collections.abc import Sequence

from cnn_jax.cli import arguments
from cnn_jax.cli.commands import COMMANDS
from cnn_jax.errors import UserError, unknown
from cnn_jax.files import DISK_FULL_ERRNOS

_HELP_WORDS = ("--help", "-h", "-help", "--helpfull", "--helpshort")


def main() -> None:
    # Importing and tracing make many objects and little garbage, and the end of the process frees all.
    gc.set_threshold(50_000)
    status = run(sys.argv[1:])
    gc.freeze()
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)  # JAX would wait for hosts that may be gone, or that are waiting for this one
    sys.exit(status)


def run(argv: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        _dispatch(list(argv))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _discard_stdout()
    except (UserError, OSError, MemoryError) as error:
        print(f"cnn-jax: {_format_error(error)}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_stdout()
        return 1
    except SystemExit as stop:  # training's answer to SIGTERM
        print("cnn-jax: Terminated. Run the same command to resume.", file=sys.stderr)
        return int(stop.code or 0)
    except KeyboardInterrupt:
        resume = " Run the same command to resume." if argv[0] == "train" else ""
        print(f"cnn-jax: Interrupted.{resume}", file=sys.stderr)
        return 130
    return 0


def _format_error(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS):
        return str(error)
    return (
        f"Could not write {error.filename or 'the output'}: {os.strerror(error.errno)}. "
        "Free disk space, and run the same command again."
    )


def _discard_stdout() -> None:
    """Otherwise Python flushes the unwritable stream again at exit, and prints that error too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(argv: list[str]) -> None:
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] in _HELP_WORDS:
        print(_overview())
    elif argv[0] == "--version":
        import importlib.metadata

        print("cnn-jax", importlib.metadata.version("cnn-jax"))
    elif argv[0].startswith("-"):
        raise UserError(f"The command comes first: cnn-jax {'|'.join(COMMANDS)} {argv[0]} ...")
    elif argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    elif any(word in argv for word in _HELP_WORDS):
        print(arguments.help_text(COMMANDS[argv[0]]))
    else:
        COMMANDS[argv[0]].run(arguments.parse(COMMANDS[argv[0]], argv[1:]))


def _overview() -> str:
    commands = "\n".join(f"  {name:9}{command.purpose}" for name, command in COMMANDS.items())
    return (
        f"From images to a trained and measured convolutional network.\n\nUsage: cnn-jax COMMAND [FLAGS]\n\n"
        f"{commands}\n\nStart with: cnn-jax train --config=mnist_sample\n"
        "A command's flags: cnn-jax COMMAND --help"
    )
