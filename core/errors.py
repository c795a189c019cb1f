"""The two ways a command fails: bad input (exit 2) and a run that broke (exit 1)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the place and the likely fix."""


class RunError(RuntimeError):
    """A participant or a host failed."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Prefix input errors with a file or a key, so that they read `file: key: problem`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def suggest(word: object, known: Iterable[str]) -> str:
    names = list(known)
    lowered = {name.lower(): name for name in names}
    if close := get_close_matches(str(word).lower(), lowered, n=1):
        return f"Did you mean {lowered[close[0]]!r}?"
    shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {shown}." if names else "It takes none."
