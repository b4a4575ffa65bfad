"""The exceptions that cross package boundaries."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

Outcome = Literal["ok", "unsupported", "oom", "invalid", "error"]
"""How a replay ended."""


class OutOfMemory(Exception):
    """The device cannot supply the memory. A policy may release some and ask again."""


class Unsupported(Exception):
    """The policy or the device cannot serve this kind of request."""


class InputError(ValueError):
    """Something the user supplied is wrong. The message names the place and the remedy."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put a place, such as a file or an option, before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Word the remedy for an unknown name: the nearest valid one, or else a few of them."""
    known = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"use one of {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}"
