"""Validation of an input before it is used in an experiment."""

from pathlib import Path

from speakerfuse.settings import FrontEnd
from speakerfuse.stages.describe import describe
from speakerfuse.stages.extract import extract_usable_features
from speakerfuse.stages.inputs.recordings import read_recordings
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.trial_formats.matrices import is_archive


def validate(
    path: Path,
    settings: FrontEnd = FrontEnd(),
    *,
    channel: int | None = None,
    allow_commands: bool = False,
    jobs: int | None = None,
) -> str:
    """Read all of `path`, including audio, and return its type. Invalid input raises InputError."""
    content_type: str = describe(path)["kind"]
    if content_type == "data":
        recordings = read_recordings(path, channel, allow_commands)
        for _ in extract_usable_features(path, recordings, settings, skip_bad=None, jobs=jobs):
            pass
    elif is_archive(path):
        with Archive(path) as archive:
            archive.validate_values()
    return content_type
