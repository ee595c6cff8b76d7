"""The errors that reach users. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class ChaosError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_status = 3


class InputError(ChaosError, ValueError):
    """Bad usage or a bad input file."""

    exit_status = 2


class RunError(ChaosError):
    """The work could not be run, or its outcome could not be told."""


def unknown(what: str, given: str, choices: Iterable[str]) -> InputError:
    """An error for a mistyped name, with the nearest choice and all the valid ones."""
    valid = list(choices)
    nearest = get_close_matches(given.lower(), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {what} {given!r}.{hint} Choose from: {', '.join(valid)}")
