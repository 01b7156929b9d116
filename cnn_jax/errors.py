"""Mistakes that the user can fix, each told in one line that names the cause and the fix."""

import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path


class UserError(ValueError):
    """The command line prints this as one line, without a traceback."""


class DivergedError(UserError):
    """Training reached a value that is not finite."""


class TooSmallError(UserError):
    """A network's layers have shrunk its input to nothing."""


class UnsuitedError(UserError):
    """A way of looking at a network needs something that this network lacks."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is most likely a misspelling of, if any is close."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return folded[close[0]] if close else None


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`."""
    choices = list(choices)
    if guess := nearest(name, choices):
        return UserError(f"Unknown {kind} {name!r}. Did you mean {guess!r}?")
    return UserError(f"Unknown {kind} {name!r}. Choose from: {listing(choices, 30) or 'none'}.")


def missing(kind: str, path: str | Path, names: Iterable[str] = ()) -> UserError:
    """The error for a path that does not exist. Built-in `names` count as candidates too."""
    guess = nearest(str(path), names) or _nearest_path(Path(path))
    return UserError(f"No such {kind}: {path}." + (f" Did you mean {str(guess)!r}?" if guess else ""))


def raise_for_unreadable_files(failures: Mapping[str, str]) -> None:
    """Raise the error for files that cannot be used, given with their reasons. Every one is named."""
    if not failures:
        return
    if all(name.startswith("example ") for name in failures) and len(set(failures.values())) == 1:
        raise UserError(f"Cannot use {listing(failures, 2)}: {next(iter(failures.values()))}.")
    told = [f"{name} ({reason})" for name, reason in sorted(failures.items())]
    if len(told) > 3:
        print(*(f"Cannot use {line}" for line in told), sep="\n", file=sys.stderr)
    raise UserError(f"Cannot use {listing(told, 3)}. Replace or remove {'them' if len(told) > 1 else 'it'}.")


def listing(items: Iterable[object], most: int = 8) -> str:
    """A comma-separated list that stays short."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def _nearest_path(path: Path) -> Path | None:
    found = Path()
    for part in path.parts:
        if (found / part).exists():
            found /= part
        elif found.is_dir() and (guess := nearest(part, (entry.name for entry in found.iterdir()))):
            found /= guess
        else:
            return None
    return found
