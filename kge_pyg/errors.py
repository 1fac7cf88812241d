"""The errors that users can act on. The commands print these without a traceback."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral


class InputError(ValueError):
    """A file, name or option that cannot be used. The message gives the cause and the fix."""


def check_choice(description: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {description} {value!r}: expected one of {', '.join(choices)}.")


def check_sizes(**sizes: object) -> None:
    """Raise `InputError` unless each keyword's value is a positive integer."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or int(size) < 1:
            raise InputError(f"Expected {format_option(name)} to be a positive integer, got {size!r}.")


def check_seed(seed: object) -> None:
    """Raise `InputError` unless `seed` is an integer in [0, 2^63)."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"Expected {format_option('seed')} to be an integer in [0, 2^63), got {seed!r}.")


@dataclass(frozen=True)
class Flag:
    """The command-line spelling of one keyword. For a positional argument, `name` is its metavar."""

    name: str
    negation: str | None = None


_command_flags: ContextVar[Mapping[str, Flag] | None] = ContextVar("command_flags", default=None)


@contextmanager
def use_command_flags(flags: Mapping[str, Flag]) -> Iterator[None]:
    """Make `format_option` use `flags`, keyed by keyword, for the duration of the context."""
    with _command_flags.set(flags):
        yield


def format_option(name: str, value: object = None) -> str:
    """Spell the option `name`, with `value` if given, as the current caller would type it.

    >>> format_option("dim", 8), format_option("dim")
    ('dim=8', "'dim'")
    >>> with use_command_flags({"dim": Flag("--dim"), "assignments": Flag("--set")}):
    ...     format_option("dim", 8), format_option("n3", 0.1)
    ('--dim 8', '--set n3=0.1')
    """
    flags = _command_flags.get()
    if flags is None:
        return f"'{name}'" if value is None else f"{name}={value!r}"
    if name not in flags and Flag("--set") in flags.values():
        text = str(value).lower() if isinstance(value, bool) else value
        return f"--set {name}" if value is None else f"--set {name}={text}"
    # Without an entry, the message refers to a flag of another command.
    flag = flags.get(name) or Flag(f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag.name
    if value is False:
        return flag.negation or f"no {flag.name}"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag.name} {shlex.quote(str(item))}" for item in values)
