"""Each command's own absl flags, and `--config.a.b=VALUE` overrides through ml_collections."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from absl import flags

from cnn_jax.errors import UserError, unknown
from cnn_jax.settings import KEYS, check_key

_OVERRIDE = "--config."
_DEFINE = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


@dataclass(frozen=True)
class Arguments:
    flags: flags.FlagValues
    words: list[str]  # those that are not flags
    overrides: list[str]

    @property
    def keys(self) -> list[str]:
        """Those that are overridden."""
        return list(dict.fromkeys(flag.removeprefix(_OVERRIDE).partition("=")[0] for flag in self.overrides))

    def config(self, default: str | None) -> Any:
        """The config that --config names, with its overrides, which may stand before or after it."""
        from ml_collections import config_flags

        from cnn_jax.config import AUTO, get_config

        config = get_config(default if self.flags.config in ("", AUTO) else self.flags.config).unlock()
        values, argv = flags.FlagValues(), ["cnn-jax", *self.overrides]
        for key in self.keys:
            check_key(key)
            if key.startswith("model.") and key != "model.name" and key in config:
                del config[key]  # the model checks its options, so they need not keep the file's type
        config_flags.DEFINE_config_dict(
            "config", config, flag_values=values, lock_config=False, accept_new_attributes=True, sys_argv=argv
        )
        _read(values, argv)
        return get_config(config)


@dataclass(frozen=True)
class Command:
    purpose: str
    usage: str
    example: str
    flags: dict[str, tuple[Any, str]]  # name: default and meaning. The default gives the type.
    run: Callable[[Arguments], None]
    takes_words: bool = False
    takes_overrides: bool = False


def parse(command: Command, argv: list[str]) -> Arguments:
    # Its own FlagValues, so that nothing is defined globally and a second call works too.
    values = flags.FlagValues()
    for name, (default, meaning) in command.flags.items():
        _DEFINE[type(default)](name, default, meaning, flag_values=values)

    overrides: list[str] = []
    rest: list[str] = []
    for i, word in enumerate(argv):
        spaced = (
            i and overrides[-1:] == [argv[i - 1]] and "=" not in argv[i - 1] and not word.startswith("--")
        )
        if spaced:
            overrides[-1] += f"={word}"
        else:
            (overrides if command.takes_overrides and word.startswith(_OVERRIDE) else rest).append(word)

    try:
        words = _read(values, ["cnn-jax", *rest])
    except flags.UnrecognizedFlagError as error:
        keys = [key for key in KEYS if command.takes_overrides and f".{key}".endswith(f".{error.flagname}")]
        if error.flagname == "model" and command.takes_overrides:
            keys = (
                ["transfer.source"]
                if any("/" in word for word in rest if word.startswith("--model"))
                else ["model.name"]
            )
        if keys:
            raise UserError(
                f"Unknown flag '--{error.flagname}'. Did you mean '{_OVERRIDE}{keys[0]}'?"
            ) from None
        raise unknown("flag", f"--{error.flagname}", [f"--{name}" for name in command.flags]) from None
    if words and not command.takes_words:
        raise UserError(f"Unexpected {words[0]!r}. Usage: {command.usage}")
    return Arguments(values, words, overrides)


def help_text(command: Command) -> str:
    entries = {
        f"--{name}": meaning + (f" Default: {default}." if default and default != -1 else "")
        for name, (default, meaning) in command.flags.items()
    }
    if command.takes_overrides:
        entries[f"{_OVERRIDE}KEY"] = (
            f"Changes one key of the config. A model's options, or: {', '.join(KEYS)}."
        )
    lines = [
        textwrap.fill(meaning, 100, initial_indent=f"  {flag:15}", subsequent_indent=" " * 17)
        for flag, meaning in entries.items()
    ]
    parts = (command.purpose, f"Usage: {command.usage}", "\n".join(lines), f"Example: {command.example}")
    return "\n\n".join(filter(None, parts))


def _read(values: flags.FlagValues, argv: list[str]) -> list[str]:
    try:
        return values(argv)[1:]
    except flags.UnrecognizedFlagError:
        raise
    except flags.Error as error:
        raise UserError(" ".join(str(error).split())) from None
