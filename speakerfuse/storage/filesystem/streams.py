"""Input and output streams for paths, where `-` means standard input or output."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from speakerfuse.errors import InputError
from speakerfuse.storage.filesystem.atomic import open_atomic_output

STANDARD_STREAM = Path("-")
MAX_DOCUMENT_SIZE = 4_000_000


def get_display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)


def check_document_size[Content: (bytes, str)](content: Content, source: object) -> Content:
    """Return `content`, or raise InputError if it exceeds MAX_DOCUMENT_SIZE.

    The limit applies to settings and calibration files, which are parsed in memory. Callers read
    MAX_DOCUMENT_SIZE + 1 bytes or characters.
    """
    if len(content) > MAX_DOCUMENT_SIZE:
        raise InputError(f"{source}: is larger than the limit of 4 MB. Check the path.")
    return content


def open_input(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb")


def open_output(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else open_atomic_output(path)
