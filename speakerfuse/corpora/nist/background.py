"""Training data for background models and cohorts, from releases other than the evaluated one."""

import logging
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from speakerfuse.corpora.nist.discs import AudioFile, find_key_files, read_release_key, scan_discs
from speakerfuse.corpora.nist.table import Release
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.audio.data_directory import read_data_directory
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment

log = logging.getLogger(__name__)


def find_background_segments(
    files: Sequence[Path],
    data_directories: Sequence[Path],
    release: Release,
    releases: dict[str, Release],
    evaluation_speakers: Set[str],
) -> tuple[dict[str, AudioSource], list[Segment]]:
    """Return the audio sources and the segments of the background set of `release`.

    They come from the background releases among `files` and from `data_directories`, excluding
    `evaluation_speakers`. Ids are prefixed with their origin, because different collections assign
    the same id to different speakers.
    """
    entries_by_origin = {
        name: list(_iter_release_segments(files, releases[name], release.impostors_only))
        for name in release.background
    }
    for number, directory in enumerate(data_directories, 1):
        # wav.scp commands are only parsed here; `extract` decides whether they may run.
        recordings = read_data_directory(directory, allow_commands=True)
        entries_by_origin[f"data{number}"] = [
            (recording.source, segment)
            for recording in recordings
            for segment in recording.segments
        ]
    sources, segments = {}, []
    for origin, entries in entries_by_origin.items():
        sexes = {segment.speaker: segment.sex for _, segment in entries}
        excluded_speakers = {speaker for speaker in sexes if speaker.lower() in evaluation_speakers}
        if entries:
            count_text = format_count(len(sexes) - len(excluded_speakers), "speaker")
            print(
                f"background: {count_text} of {origin}, and {len(excluded_speakers)} excluded as "
                "evaluation speakers"
            )
        for source, segment in entries:
            if segment.speaker not in excluded_speakers:
                prefixed_segment = Segment(
                    f"{origin}-{segment.id}",
                    f"{origin}-{segment.recording}",
                    segment.start,
                    segment.end,
                    f"{origin}-{segment.speaker}",
                    sexes[segment.speaker],
                )
                sources[prefixed_segment.recording] = source
                segments.append(prefixed_segment)
    if not segments:
        required_data = " or ".join(releases[name].title for name in release.background)
        if release.impostors_only:
            key_patterns = format_examples(
                pattern for name in release.background for pattern in releases[name].key
            )
            required_data += f", and its key with a line for each segment as {key_patterns},"
        raise InputError(
            "found no background segments after excluding the evaluation speakers. Provide "
            f"{required_data} in --corpus or --background, or give a Kaldi data directory as "
            "--background."
        )
    return sources, segments


def _iter_release_segments(
    files: Sequence[Path], release: Release, impostors_only: bool
) -> Iterator[tuple[AudioSource, Segment]]:
    """Yield the training files of `release`, and its longest tests whose speaker is in a key.

    With `impostors_only`, yield only the tests of speakers who are not targets.
    """
    discs = scan_discs(files, release)
    targets = discs.get_target_sexes()

    def make_entry(name: str, speaker: str, audio: AudioFile) -> tuple[AudioSource, Segment]:
        return AudioSource(str(audio.path)), Segment(name, name, speaker=speaker, sex=audio.sex)

    if not impostors_only:
        for (speaker, part), audio in discs.training.items():
            yield make_entry(f"{speaker}-{part}", speaker, audio)
    if discs.tests:
        release_key = read_release_key(find_key_files(files, release), release)
        for test, key_entry in release_key.by_test.items():
            is_eligible = key_entry.can_be_target and not (
                impostors_only and key_entry.speaker in targets
            )
            if is_eligible and test[0] == max(release.durations) and test in discs.tests:
                yield make_entry(test[1], key_entry.speaker, discs.tests[test])
