"""Completeness checks of a release's discs and keys, reported as warnings and result notes."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from speakerfuse.corpora.counts import compare_counts
from speakerfuse.corpora.lists import SEX_NAMES, Trial
from speakerfuse.corpora.nist.discs import DiscContents, NistTestId, ReleaseKey
from speakerfuse.corpora.nist.table import Release
from speakerfuse.corpora.patterns import format_example_paths
from speakerfuse.errors import InputError, format_count, format_examples

log = logging.getLogger(__name__)


class ReleaseAudit:
    """The checks of one release. `notes` accumulates the caveats for the results."""

    def __init__(self, release: Release, table_path: Path) -> None:
        self.notes: list[str] = []
        self._release, self._table_path = release, table_path

    def report_missing(self, description: str, names: Iterable[str]) -> None:
        """Log a warning and add a note about the missing `names`, unless there are none."""
        if missing_names := list(names):
            self.notes.append(
                f"Missing: {description} ({len(missing_names):,}: "
                f"{format_examples(missing_names)})."
            )
            log.warning("%s", self.notes[-1])

    def check_counts(self, discs: DiscContents, files: Sequence[Path], corpus: Path) -> None:
        """Require training and test audio in `discs`, and compare with the published counts."""
        release = self._release
        for audio_files, role, patterns in (
            (discs.training, "training", release.train),
            (discs.tests, "test", release.test),
        ):
            if not audio_files:
                raise InputError(
                    f"{corpus}: has no {role} audio of {release.title}. Searched "
                    f"case-insensitively for {format_examples(release.expand_patterns(patterns))}; "
                    f"it contains {format_example_paths(files, corpus)}. Set `disc` or the "
                    f"patterns in a copy of {self._table_path}, given as --table."
                )
        sex_counts = Counter(discs.get_target_sexes().values())
        part_counts = Counter(part for _, part in discs.training)
        duration_counts = Counter(duration for duration, _ in discs.tests)
        counts = (
            {"targets": sex_counts.total()}
            | {f"{sex_name} targets": sex_counts[sex] for sex, sex_name in SEX_NAMES.items()}
            | {f"training files of {part}": part_counts[part] for part in release.parts}
            | {f"tests of {seconds} s": duration_counts[seconds] for seconds in release.durations}
        )
        self.notes += compare_counts(release.title, counts, release.published)

    def check_audio(self, discs: DiscContents, release_key: ReleaseKey) -> None:
        """Report the training and test audio that is missing from `discs`."""
        release = self._release
        for part in sorted(set().union(*release.conditions.values()) - set(release.optional_parts)):
            self.report_missing(
                f"targets' training part {part}, and the models that depend on it",
                [
                    speaker
                    for speaker in discs.get_target_sexes()
                    if (speaker, part) not in discs.training
                ],
            )
        test_categories = {(duration, audio.sex) for (duration, _), audio in discs.tests.items()}
        self.report_missing(
            "all tests of a sex and duration",
            [
                f"{SEX_NAMES[sex]}, {duration} s"
                for duration in release.durations
                for sex in SEX_NAMES
                if (duration, sex) not in test_categories
            ],
        )
        key_tests = [test for test in release_key.by_test if test[0] in release.durations]
        self.report_missing(
            "the audio of tests in the key",
            [test[1] for test in key_tests if test not in discs.tests],
        )

    def check_index(self, discs: DiscContents, index: dict[NistTestId, list[str]]) -> None:
        """Report the tests and targets that are in only one of `discs` and `index`."""
        self.report_missing(
            "the audio of tests in the index",
            [test[1] for test in index if test not in discs.tests],
        )
        self.report_missing(
            "index lines, so tests are excluded",
            [test[1] for test in discs.tests if test not in index],
        )
        self.report_missing(
            "all training of targets in the index",
            sorted(set().union(*index.values()) - discs.get_target_sexes().keys()),
        )

    def resolve_same_line_codes(self, release_key: ReleaseKey) -> dict[str, list[str]]:
        """Return the same-line codes of each condition for which one occurs in `release_key`."""
        code_counts = Counter(
            entry.line_code for entry in release_key.by_test.values() if entry.line_code
        )
        if not code_counts:
            return {}
        summary = ", ".join(f"{code} ({count:,})" for code, count in code_counts.most_common(8))
        print(f"line codes in the key: {summary}")
        codes_by_condition = {
            train_name: expected_codes
            for train_name, expected_codes in self._release.same_line.items()
            if any(expected.lower() in code for expected in expected_codes for code in code_counts)
        }
        if unmatched_conditions := [
            name for name in self._release.conditions if name not in codes_by_condition
        ]:
            self.notes.append(
                f"The results of {', '.join(unmatched_conditions)} are not split by line: set "
                f"same_line in the table to the key's codes for it, among {summary}."
            )
        return codes_by_condition

    def check_keys(
        self, key_paths: Sequence[Path], trials: list[Trial], has_all_test_speakers: bool
    ) -> None:
        """Require target and non-target `trials` for each sex that `key_paths` cover.

        `has_all_test_speakers` is whether the keys identify the speaker of every test.
        """
        if not key_paths:
            self.notes.append("There is no key, so there are no error rates. Give it with --key.")
            return
        location = ", ".join(map(str, key_paths))
        trial_counts = Counter((trial.subsets[0], trial.is_target) for trial in trials)
        labelled_sexes = {sex for sex, is_target in trial_counts if is_target is not None}
        for sex in sorted(labelled_sexes) or ["any"]:
            if not (trial_counts[sex, True] and trial_counts[sex, False]):
                raise InputError(
                    f"{location}: gives {format_count(trial_counts[sex, True], 'target trial')} "
                    f"and {format_count(trial_counts[sex, False], 'non-target trial')} for {sex} "
                    "targets. Check that it is this release's key, and its key_columns in "
                    f"{self._table_path}."
                )
        unlabelled_tests = {trial.segment: None for trial in trials if trial.is_target is None}
        self.report_missing(
            "the key of tests, which are scored but excluded from the metrics", unlabelled_tests
        )
        if not has_all_test_speakers:
            self.notes.append(
                "The key does not identify the speaker of every test, so some test speakers may "
                "also be in the background."
            )
        print(f"key: {location}")
