"""Overflow detection for external scores, where the largest float may mean "no score"."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from speakerfuse.errors import InputError


@contextmanager
def reject_overflow(source: str) -> Iterator[None]:
    """Convert a floating-point overflow in the block to an InputError that names `source`."""
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError:
        raise InputError(
            f"{source}: some scores are too large and cause a floating-point overflow. Remove any "
            "that are placeholders for a failed trial."
        ) from None
