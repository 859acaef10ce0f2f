"""Conversion of a command's exceptions to a message and an exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from speakerfuse.errors import InputError


@contextmanager
def convert_errors() -> Iterator[None]:
    """Re-raise input, memory and OS errors as ClickException, and ignore a closed pipe."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_stdout()
    except InputError as error:
        raise click.ClickException(str(error)) from None
    except MemoryError as error:
        raise click.ClickException(
            f"out of memory. {error or 'The job is too large'}. Lower --jobs, or use --shard."
        ) from None
    except OSError as error:
        if not error.filename:
            _discard_stdout()
        location = error.filename or "standard output"
        raise click.ClickException(f"{location}: {error.strerror or error}") from None


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
