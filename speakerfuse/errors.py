"""The exception for invalid input, and functions that format its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(Exception):
    """An error that the user can correct. The message gives its location, its cause and a hint."""


@contextmanager
def add_error_context(location: object) -> Iterator[None]:
    """Prefix the message of any InputError from the block with `location`, usually a path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


@contextmanager
def convert_os_errors() -> Iterator[None]:
    """Re-raise an OSError from the block as an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror or error}") from None


def format_examples(items: Iterable[str], limit: int = 3) -> str:
    """Return the first `limit` of `items`, quoted: `'a', 'b', 'c', ...`."""
    head = list(islice(items, limit + 1))
    return ", ".join(f"'{item}'" for item in head[:limit]) + (", ..." if head[limit:] else "")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised if necessary: `1,200 trials`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
