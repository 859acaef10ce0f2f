"""The experiment of a NIST release, with every training condition and test duration."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from speakerfuse.corpora import lists
from speakerfuse.corpora.lists import SEX_NAMES, EnrolmentMap, SegmentFilter, Trial
from speakerfuse.corpora.nist.audit import ReleaseAudit
from speakerfuse.corpora.nist.background import find_background_segments
from speakerfuse.corpora.nist.discs import (
    DiscContents,
    NistTestId,
    ReleaseKey,
    find_key_files,
    read_release_key,
    scan_discs,
)
from speakerfuse.corpora.nist.table import Release, read_releases
from speakerfuse.corpora.patterns import list_corpus_files
from speakerfuse.errors import InputError, add_error_context, format_examples
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.experiment import prepare_experiment_directory


def prepare_nist(
    release_name: str,
    table_path: Path,
    corpus: Path,
    experiment_directory: Path,
    background_directories: Sequence[Path] = (),
    key_paths: Sequence[Path] = (),
    filter_segments: SegmentFilter | None = None,
) -> None:
    """Write the lists of the release in section `release_name` of `table_path`.

    `key_paths` defaults to the files that match the release's key patterns. `filter_segments`
    removes unusable audio.
    """
    releases = read_releases(table_path)
    if release_name not in releases:
        raise InputError(
            f"{table_path}: has no section [{release_name}]. "
            f"Available sections: {', '.join(releases)}."
        )
    release = releases[release_name]
    data_directories = [path for path in background_directories if (path / "wav.scp").exists()]
    disc_directories = [path for path in background_directories if path not in data_directories]
    files = list_corpus_files([corpus, *disc_directories], experiment_directory)
    discs, audit = scan_discs(files, release), ReleaseAudit(release, table_path)
    audit.check_counts(discs, files, corpus)
    key_paths = key_paths or find_key_files(files, release)
    release_key = read_release_key(key_paths, release)
    if filter_segments:
        unusable_files = _remove_unusable_audio(discs, filter_segments)
        audit.report_missing("usable audio in files", unusable_files)
    audit.check_audio(discs, release_key)
    with add_error_context(corpus):
        index = _build_index(discs, release, release_key, table_path)
    audit.check_index(discs, index)
    index = {test: targets for test, targets in index.items() if test in discs.tests}

    conditions = {name: _build_models(discs, release, name) for name in release.conditions}
    same_line_codes = audit.resolve_same_line_codes(release_key)
    trials_by_condition = {}
    for train_name, models in conditions.items():
        line_codes = same_line_codes.get(train_name)
        for duration in sorted(release.durations):
            if trials := list(_generate_trials(models, duration, index, release_key, line_codes)):
                trials_by_condition[f"{train_name}_{duration}"] = trials
    if not trials_by_condition:
        raise InputError(
            f"{corpus}: no test has a target with all the training of any condition. "
            "An index line must be a segment and then its targets."
        )
    audit.check_keys(
        key_paths,
        list(chain(*trials_by_condition.values())),
        has_all_test_speakers=index.keys() <= release_key.by_test.keys(),
    )

    evaluation_speakers = {
        *discs.get_target_sexes(),
        *(entry.speaker for entry in release_key.by_test.values()),
    }
    with add_error_context(corpus):
        sources, segments = find_background_segments(
            files, data_directories, release, releases, evaluation_speakers
        )
    with prepare_experiment_directory(experiment_directory, release_name) as staging_directory:
        if filter_segments:
            segments = filter_segments(sources, segments)
        lists.write_background(staging_directory, sources, segments)
        _write_evaluation_sets(staging_directory, discs, conditions, index)
        for condition, trials in trials_by_condition.items():
            lists.write_trials(staging_directory, condition, trials)
        lists.write_notes(staging_directory, audit.notes)


def _build_models(discs: DiscContents, release: Release, train_name: str) -> EnrolmentMap:
    """Return a model for each target that has all required parts of condition `train_name`."""
    models, parts = {}, release.conditions[train_name]
    for speaker in discs.get_target_sexes():
        audio_by_part = {
            part: audio for part in parts if (audio := discs.training.get((speaker, part)))
        }
        if audio_by_part and set(parts) - audio_by_part.keys() <= set(release.optional_parts):
            models[speaker] = [
                Segment(
                    segment_id := f"{speaker}-{part}",
                    segment_id,
                    speaker=speaker,
                    sex=audio.sex,
                    session=f"{speaker}-{release.get_session(part)}",
                )
                for part, audio in audio_by_part.items()
            ]
    return models


def _build_index(
    discs: DiscContents, release: Release, release_key: ReleaseKey, table_path: Path
) -> dict[NistTestId, list[str]]:
    """Return the hypothesised targets of each test.

    They come from the index files, or else from a per-trial key. If `release` has no index
    patterns, they are all targets of the test's sex.
    """
    if discs.index:
        return {test: sorted(set(discs.index[test])) for test in sorted(discs.index)}
    targets_by_segment: dict[str, list[str]] = {}
    for speaker, segment in sorted(release_key.by_trial):
        targets_by_segment.setdefault(segment, []).append(speaker)
    if targets_by_segment and release.index:
        return {
            test: targets_by_segment[test[1]]
            for test in sorted(discs.tests)
            if test[1] in targets_by_segment
        }
    if release.index:
        raise InputError(
            f"has no index of {release.title}'s trials. Searched for "
            f"{format_examples(release.expand_patterns(release.index))}. In a copy of "
            f"{table_path}, set `index` to its path pattern, or to [] to score every target of a "
            "test's sex."
        )
    target_sexes = discs.get_target_sexes().items()
    return {
        test: [speaker for speaker, sex in target_sexes if sex == audio.sex]
        for test, audio in sorted(discs.tests.items())
    }


def _remove_unusable_audio(discs: DiscContents, filter_segments: SegmentFilter) -> list[str]:
    """Remove the files that `filter_segments` rejects from `discs`, and return their names."""
    paths = {
        str(audio.path): audio.path for audio in [*discs.training.values(), *discs.tests.values()]
    }
    usable_paths = {
        segment.id for segment in filter_segments(paths, [Segment(name, name) for name in paths])
    }
    discs.training = {
        training_id: audio
        for training_id, audio in discs.training.items()
        if str(audio.path) in usable_paths
    }
    discs.tests = {
        test: audio for test, audio in discs.tests.items() if str(audio.path) in usable_paths
    }
    return [path.name for name, path in paths.items() if name not in usable_paths]


def _generate_trials(
    models: EnrolmentMap,
    duration: int,
    index: dict[NistTestId, list[str]],
    release_key: ReleaseKey,
    same_line_codes: list[str] | None,
) -> Iterator[Trial]:
    """Yield the trials in `index` between `models` and the tests of `duration` seconds.

    `same_line_codes` partitions only the target trials: non-target trials are in both the
    same-line and the different-line subset.
    """
    for test, speakers in index.items():
        for speaker in speakers:
            if test[0] != duration or speaker not in models:
                continue
            is_target, entry = release_key.is_target(speaker, test), release_key.by_test.get(test)
            subsets = [SEX_NAMES[models[speaker][0].sex]]
            if same_line_codes and not is_target:
                subsets += ["same-line", "different-line"]
            elif same_line_codes and entry and entry.line_code:
                is_same_line = any(code.lower() in entry.line_code for code in same_line_codes)
                subsets.append("same-line" if is_same_line else "different-line")
            yield Trial(speaker, test[1], is_target, tuple(subsets))


def _write_evaluation_sets(
    output_directory: Path,
    discs: DiscContents,
    conditions: dict[str, EnrolmentMap],
    index: dict[NistTestId, list[str]],
) -> None:
    """Write the enrolment set, the map of each of `conditions`, and a test set per duration."""
    sources = {f"{speaker}-{part}": audio.path for (speaker, part), audio in discs.training.items()}
    enrol_segments = dict.fromkeys(
        segment for models in conditions.values() for model in models.values() for segment in model
    )
    lists.write_data_set(output_directory, "enrol", sources, list(enrol_segments))
    for train_name, models in conditions.items():
        if models:
            lists.write_enrolment_map(output_directory, train_name, models)
    for duration in sorted({duration for duration, _ in index}):
        tests = {test[1]: discs.tests[test] for test in index if test[0] == duration}
        # Test segments get no speaker label, as in the original evaluation.
        segments = [
            Segment(name, name, speaker=name, sex=audio.sex) for name, audio in tests.items()
        ]
        paths = {name: audio.path for name, audio in tests.items()}
        lists.write_data_set(output_directory, f"test_{duration}", paths, segments)
