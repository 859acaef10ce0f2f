"""Readers of a release's discs and key files. All ids are converted to lower case."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speakerfuse.corpora.nist.table import Release
from speakerfuse.corpora.patterns import match_files
from speakerfuse.errors import InputError, add_error_context, format_examples
from speakerfuse.storage.text.tables import RowBlock, read_text_chunks, split_blocks
from speakerfuse.storage.trial_lists import read_key

log = logging.getLogger(__name__)

type NistTestId = tuple[int, str]  # nominal duration in seconds, and segment id


class AudioFile(NamedTuple):
    path: Path
    sex: str


class KeyEntry(NamedTuple):
    """The ground truth of one test segment."""

    speaker: str
    can_be_target: bool
    line_code: str  # its telephone line relative to the speaker's training lines; '' if unspecified


@dataclass
class DiscContents:
    """The audio files of a release, and in `index` the hypothesised targets of each test."""

    training: dict[tuple[str, str], AudioFile] = field(default_factory=dict)  # by speaker and part
    tests: dict[NistTestId, AudioFile] = field(default_factory=dict)
    index: dict[NistTestId, list[str]] = field(default_factory=lambda: defaultdict(list))

    def get_target_sexes(self) -> dict[str, str]:
        """Return the sex of each target speaker, sorted by speaker id."""
        return dict(sorted((speaker, audio.sex) for (speaker, _), audio in self.training.items()))


@dataclass
class ReleaseKey:
    """The merged contents of a release's per-segment and per-trial key files."""

    by_test: dict[NistTestId, KeyEntry] = field(default_factory=dict)
    by_trial: dict[tuple[str, str], bool] = field(default_factory=dict)  # by model and segment id

    def is_target(self, speaker: str, test: NistTestId) -> bool | None:
        """Return whether `speaker` against `test` is a target trial, or None if no key has it."""
        if entry := self.by_test.get(test):
            return entry.can_be_target and entry.speaker == speaker
        return self.by_trial.get((speaker, test[1]))


def scan_discs(files: Sequence[Path], release: Release) -> DiscContents:
    """Match `files` against the training, test and index patterns of `release`."""
    discs, unrecognised_directories = DiscContents(), set()
    excluded_ids = set(map(str.lower, release.leave_out))
    part_by_directory = {
        directory.lower(): part
        for part, directories in release.parts.items()
        for directory in directories
    }
    train_patterns = release.expand_patterns(release.train)
    for path, fields in match_files(files, train_patterns, ["sex", "part", "speaker"]):
        if fields["part"] not in part_by_directory:
            unrecognised_directories.add(fields["part"])
        elif fields["speaker"] not in excluded_ids:
            training_id = fields["speaker"], part_by_directory[fields["part"]]
            _add_audio_file(discs.training, training_id, AudioFile(path, fields["sex"][0]))
    if unrecognised_directories:
        log.warning(
            "%s: ignored the training directories %s: they are not listed in `parts`",
            release.title,
            format_examples(sorted(unrecognised_directories), 10),
        )
    test_patterns = release.expand_patterns(release.test)
    for path, fields in match_files(files, test_patterns, ["sex", "duration", "segment"]):
        if int(fields["duration"]) in release.durations and fields["segment"] not in excluded_ids:
            test = int(fields["duration"]), fields["segment"]
            _add_audio_file(discs.tests, test, AudioFile(path, fields["sex"][0]))
    index_patterns = release.expand_patterns(release.index)
    for path, fields in match_files(files, index_patterns, ["sex", "duration"]):
        for _, _, (segment, *targets) in _read_rows(path, 2, "segment target..."):
            if (segment_id := _normalise_id(segment)) not in excluded_ids:
                discs.index[int(fields["duration"]), segment_id] += [
                    target for target in map(_normalise_id, targets) if target not in excluded_ids
                ]
    return discs


def find_key_files(files: Sequence[Path], release: Release) -> list[Path]:
    return [path for path, _ in match_files(files, release.expand_patterns(release.key))]


def read_release_key(key_paths: Sequence[Path], release: Release) -> ReleaseKey:
    """Read and merge `key_paths`, each with either a line per segment or a line per trial."""
    release_key, columns = ReleaseKey(), release.key_columns
    n_columns = max(columns.values())
    for path in key_paths:
        if len(next(_read_rows(path, 2, "a key"))[2]) <= 3 < n_columns:
            key = read_key(path)
            id_indices = key.trials.model_index.tolist(), key.trials.segment_index.tolist()
            models, segments = (
                list(map(_normalise_id, ids)) for ids in (key.trials.models, key.trials.segments)
            )
            for model_index, segment_index, is_target in zip(
                *id_indices, key.is_target.tolist(), strict=True
            ):
                trial = models[model_index], segments[segment_index]
                with add_error_context(path):
                    _add_key_entry(release_key.by_trial, trial, is_target)
            continue
        line_format = f"{n_columns} columns or more, as in key_columns"
        for file_row, (block, row, fields) in enumerate(_read_rows(path, n_columns, line_format)):
            cells = {name: fields[column - 1].lower() for name, column in columns.items()}
            duration_match = re.fullmatch(r"(\d{1,9})([.,]0*)?(s|sec)?", cells["duration"])
            if not duration_match:
                if file_row == 0:
                    continue  # a header row
                raise block.make_error(
                    row,
                    f"column {columns['duration']} is '{cells['duration']}', not a nominal "
                    "duration. Set key_columns in the table.",
                )
            can_be_target = cells.get("kind") != release.never_target.lower()
            entry = KeyEntry(cells["speaker"], can_be_target, cells.get("line", "").strip("-"))
            test = int(duration_match[1]), _normalise_id(cells["segment"])
            with add_error_context(f"{path}, line {block.line_numbers[row]}"):
                _add_key_entry(release_key.by_test, test, entry)
    return release_key


def _normalise_id(name: str) -> str:
    """Return `name` in lower case, without a .wav or .sph extension."""
    return re.sub(r"\.(wav|sph)$", "", name.lower())


def _add_audio_file[Id](audio_files: dict[Id, AudioFile], audio_id: Id, audio: AudioFile) -> None:
    """Add `audio` to `audio_files`; raise InputError if another file has `audio_id`."""
    if (existing_audio := audio_files.setdefault(audio_id, audio)) != audio:
        raise InputError(
            f"{existing_audio.path} and {audio.path} have the same id. If they are duplicates, "
            "keep one; if ids are unique only within a sex, run each sex's discs as a separate "
            "--corpus."
        )


def _add_key_entry[Id, Value](entries: dict[Id, Value], entry_id: Id, value: Value) -> None:
    """Add `value` to `entries`; raise InputError if `entry_id` already has a different value."""
    if entries.setdefault(entry_id, value) != value:
        raise InputError(
            f"the entry for {entry_id} conflicts with an earlier line or key. Keep one."
        )


def _read_rows(
    path: Path, min_fields: int, line_format: str
) -> Iterator[tuple[RowBlock, int, list[str]]]:
    """Yield (block, row index in the block, fields) for each line of `path`.

    Comments and the DOS end-of-file character are ignored. `line_format` describes the expected
    line in the error for one with fewer than `min_fields` fields.
    """
    chunks = (re.sub(r"(?m)^[ \t]*#.*|\x1a", "", text) for text in read_text_chunks(path))
    for block in split_blocks(chunks, str(path), min_fields):
        block.require_field_count(min_fields, float("inf"), line_format)
        for row, fields in enumerate(block.fields.to_pylist()):
            yield block, row, fields
