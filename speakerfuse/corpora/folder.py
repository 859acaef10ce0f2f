"""The `folder` recipe's experiment, from recordings labelled by speaker and optionally session."""

import hashlib
import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from speakerfuse.corpora import lists
from speakerfuse.corpora.lists import (
    SEX_NAMES,
    EnrolmentMap,
    Trial,
    group_segments,
    interleave_groups,
)
from speakerfuse.corpora.sizes import format_scaled_settings
from speakerfuse.corpora.utterance import Utterance
from speakerfuse.errors import InputError, add_error_context, format_count, format_examples
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.experiment import prepare_experiment_directory
from speakerfuse.storage.text.tables import write_rows

log = logging.getLogger(__name__)

_BLOCK_SECONDS = 30
_ENROL_SECONDS = 60
_MIN_SESSION_SECONDS = 10  # of speech, for a single-session model
_TEST_SECONDS = (3, 10, 30)
_MIN_SPEAKERS = 4  # in each of the evaluation and background sets
_MIN_BACKGROUND_SECONDS = 60
_MIN_RELIABLE_SPEAKERS = 30  # with fewer evaluation speakers, the results get a note
# Limits that keep the number of trials linear in the size of the corpus.
_MAX_MODELS_PER_SPEAKER = 3
_MAX_TESTS_PER_SPEAKER = 20
_MAX_IMPOSTORS_PER_TEST = 200

type SpeakerSessions = list[list[Segment]]  # the blocks of each session of one speaker


def select_labelled_recordings(corpus: Path, recordings: list[Recording]) -> list[Recording]:
    """Return the `recordings` that have a speaker label.

    An unlabelled recording could be of an evaluation speaker, so it cannot be background data.
    """
    if (corpus / "utt2spk").exists():
        return recordings
    is_audio_directory = not (corpus / "wav.scp").exists()
    labelled_recordings = [
        recording
        for recording in recordings
        if is_audio_directory and "/" in recording.segments[0].recording
    ]
    if not labelled_recordings:
        raise InputError(
            f"{corpus}: has no speaker labels. Give each speaker a directory, or add an utt2spk."
        )
    if unlabelled_paths := [
        recording.source.location
        for recording in recordings
        if "/" not in recording.segments[0].recording
    ]:
        log.warning(
            "skipped %s outside any speaker directory (%s)",
            format_count(len(unlabelled_paths), "file"),
            format_examples(unlabelled_paths),
        )
    return labelled_recordings


def prepare_recordings(
    corpus: Path, experiment_directory: Path, utterances: Sequence[Utterance]
) -> None:
    """Write the lists for `utterances`, and model sizes scaled to the amount of speech."""
    use_directories = not any((corpus / name).exists() for name in ("wav.scp", "utt2spk"))
    speakers_without_sessions = {
        utterance.segment.speaker
        for utterance in utterances
        if not _get_session_label(utterance.segment, use_directories)
    }
    block_origins = _split_into_blocks(utterances, use_directories)
    with add_error_context(corpus):
        background_speakers, evaluation_speakers, notes = _partition_speakers(
            _group_by_speaker_and_session(list(block_origins))
        )
    is_sex_matched = not notes

    def clear_unused_sex(segments: Sequence[Segment]) -> list[Segment]:
        return [segment if is_sex_matched else replace(segment, sex="") for segment in segments]

    def compute_speech_seconds(block: Segment) -> float:
        utterance, start = block_origins[block]
        return utterance.compute_speech_seconds(start, _get_duration(block))

    def sum_speech_seconds(blocks: Sequence[Segment]) -> float:
        return sum(map(compute_speech_seconds, blocks))

    def truncate_block(block: Segment, seconds: int) -> Segment | None:
        utterance, start = block_origins[block]
        chunk = utterance.extract_chunk(start, seconds)
        return chunk and replace(chunk, session=block.session)

    background_blocks = _flatten_blocks(background_speakers)
    if (background_seconds := sum_speech_seconds(background_blocks)) < _MIN_BACKGROUND_SECONDS:
        raise InputError(
            f"{corpus}: too little speech. The {len(background_speakers)} speakers for the "
            f"background model have {background_seconds:.0f} s; at least "
            f"{_MIN_BACKGROUND_SECONDS} s are required."
        )
    conditions, test_blocks = _build_enrolments(evaluation_speakers, sum_speech_seconds)
    test_sets = {}
    for seconds in _TEST_SECONDS:
        chunks = [chunk for block in test_blocks if (chunk := truncate_block(block, seconds))]
        if 2 * len(chunks) >= len(test_blocks):
            test_sets[str(seconds)] = chunks
    test_sets = {
        name: _subsample_tests(segments)
        for name, segments in (test_sets or {"whole": test_blocks}).items()
    }

    n_speakers = len(evaluation_speakers)
    if n_without_sessions := sum(
        speaker[0][0].speaker in speakers_without_sessions for speaker in evaluation_speakers
    ):
        notes.insert(0, _format_session_note(n_without_sessions, n_speakers))
    if n_speakers < _MIN_RELIABLE_SPEAKERS:
        notes.append(
            f"Only {n_speakers} speakers are in the trials, so the error rates are imprecise."
        )
    enrolments = [model for models in conditions.values() for model in models.values()]
    background_by_sex = group_segments(
        clear_unused_sex([speaker[0][0] for speaker in background_speakers]),
        lambda segment: segment.sex,
    )
    background_models = [_flatten_blocks([speaker]) for speaker in background_speakers]
    settings_text = format_scaled_settings(
        background_seconds,
        min_model_seconds=min(map(sum_speech_seconds, [*enrolments, *background_models])),
        n_impostors=min(map(len, background_by_sex)),
    )
    sources = {utterance.segment.recording: utterance.source for utterance in utterances}
    with prepare_experiment_directory(experiment_directory, "folder") as staging_directory:
        lists.write_background(staging_directory, sources, clear_unused_sex(background_blocks))
        enrol_segments = clear_unused_sex(list(dict.fromkeys(chain(*enrolments))))
        lists.write_data_set(staging_directory, "enrol", sources, enrol_segments)
        for test_name, segments in test_sets.items():
            lists.write_data_set(
                staging_directory, f"test_{test_name}", sources, clear_unused_sex(segments)
            )
        for train_name, models in conditions.items():
            models = {name: clear_unused_sex(blocks) for name, blocks in models.items()}
            lists.write_enrolment_map(staging_directory, train_name, models)
            for test_name, segments in test_sets.items():
                trials = list(_generate_trials(models, clear_unused_sex(segments)))
                if len({trial.is_target for trial in trials}) == 2:
                    lists.write_trials(staging_directory, f"{train_name}_{test_name}", trials)
        lists.write_notes(staging_directory, notes)
        write_rows(staging_directory / "settings.toml", [[settings_text]])


def _split_into_blocks(
    utterances: Sequence[Utterance], use_directories: bool
) -> dict[Segment, tuple[Utterance, int]]:
    """Map each block that contains speech to its utterance and its start time in that utterance.

    A block without a session label gets its recording id as the session.
    """
    block_origins = {}
    for utterance in utterances:
        for start in range(0, max(int(utterance.seconds) - 1, 1), _BLOCK_SECONDS):
            seconds = min(_BLOCK_SECONDS, utterance.seconds - start)
            if block := utterance.extract_chunk(start, seconds):
                session = _get_session_label(block, use_directories) or block.recording
                block_origins[replace(block, session=session)] = utterance, start
    return block_origins


def _get_session_label(segment: Segment, use_directories: bool) -> str:
    """Return the session from utt2session or, with `use_directories`, from the path; else ''."""
    directories = segment.recording.split("/")[:-1]
    return segment.session or (
        "/".join(directories[:2]) if use_directories and directories[1:] else ""
    )


def _format_session_note(n_without_sessions: int, n_speakers: int) -> str:
    scope = (
        ""
        if n_without_sessions == n_speakers
        else f" for {n_without_sessions} of the {n_speakers} speakers"
    )
    return (
        f"Each file was treated as a session{scope}. The error rates are optimistically biased if "
        "two files were recorded together. To label sessions, use <speaker>/<session>/<file>."
    )


def _get_duration(segment: Segment) -> float:
    return (segment.end or segment.recording_seconds) - segment.start


def _group_by_speaker_and_session(segments: Sequence[Segment]) -> list[SpeakerSessions]:
    return [
        group_segments(speaker_segments, lambda segment: segment.session)
        for speaker_segments in group_segments(segments, lambda segment: segment.speaker)
    ]


def _flatten_blocks(speakers: Sequence[SpeakerSessions]) -> list[Segment]:
    return [block for speaker in speakers for session in speaker for block in session]


def _partition_speakers(
    speakers: list[SpeakerSessions],
) -> tuple[list[SpeakerSessions], list[SpeakerSessions], list[str]]:
    """Return (background speakers, evaluation speakers, notes).

    Each sex is partitioned separately if possible. Otherwise the trials are cross-sex, and `notes`
    has one entry that records this.
    """
    sexes = {speaker[0][0].sex for speaker in speakers}
    partitions = [
        _split_by_session_count([speaker for speaker in speakers if speaker[0][0].sex == sex])
        for sex in sorted(sexes)
    ]
    if "" not in sexes and all(len(evaluation) >= _MIN_SPEAKERS for _, evaluation in partitions):
        return (
            [speaker for background, _ in partitions for speaker in background],
            [speaker for _, evaluation in partitions for speaker in evaluation],
            [],
        )
    background, evaluation = _split_by_session_count(speakers)
    if len(evaluation) < _MIN_SPEAKERS:
        n_multi_session = sum(len(speaker) > 1 for speaker in speakers)
        speaker_examples = format_examples(speaker[0][0].speaker for speaker in speakers)
        session_examples = format_examples(
            session[0].session for speaker in speakers for session in speaker
        )
        raise InputError(
            f"too little data for an experiment. It has {format_count(len(speakers), 'speaker')}, "
            f"{n_multi_session} of them with two sessions or more. At least {2 * _MIN_SPEAKERS} "
            f"speakers are required, {_MIN_SPEAKERS} of them with two sessions. A speaker is a "
            f"subdirectory of --corpus ({speaker_examples}), and a session is a subdirectory of "
            f"that, or else a file ({session_examples})."
        )
    reason = (
        "no spk2gender gives every speaker's sex" if "" in sexes else "one sex has too few speakers"
    )
    note = (
        f"Some trials are cross-sex, because {reason}. The error rates are optimistically biased."
    )
    return background, evaluation, [note]


def _split_by_session_count(
    speakers: list[SpeakerSessions],
) -> tuple[list[SpeakerSessions], list[SpeakerSessions]]:
    """Return (background, evaluation), where evaluation has the speakers with the most sessions.

    It has at most half of `speakers`, each with at least two sessions.
    """

    def compute_sort_key(speaker: SpeakerSessions) -> tuple[int, bytes]:
        # Ties are broken by a hash, because a name often encodes the sex or the recording site.
        return -len(speaker), hashlib.sha256(speaker[0][0].speaker.encode()).digest()

    sorted_speakers = sorted(speakers, key=compute_sort_key)
    n_evaluation = min(sum(len(speaker) > 1 for speaker in speakers), len(speakers) // 2)
    return sorted_speakers[n_evaluation:], sorted_speakers[:n_evaluation]


def _build_enrolments(
    speakers: list[SpeakerSessions], sum_speech_seconds: Callable[[list[Segment]], float]
) -> tuple[dict[str, EnrolmentMap], list[Segment]]:
    """Return the models of each training condition, and the blocks that are available for tests.

    If sessions are typically too short to enrol on, the only condition is `pooled`, which enrols
    on the first half of each speaker's sessions.
    """

    def format_model_id(session: list[Segment]) -> str:
        return f"{session[0].speaker}/{session[0].session.removeprefix(session[0].speaker + '/')}"

    max_session_seconds = [max(map(sum_speech_seconds, speaker)) for speaker in speakers]
    if statistics.median(max_session_seconds) < _MIN_SESSION_SECONDS:
        pooled_models = {
            speaker[0][0].speaker: _select_enrolment_blocks(
                _flatten_blocks([speaker[: len(speaker) // 2]])
            )
            for speaker in speakers
        }
        enrolled_sessions = {
            (block.speaker, block.session) for model in pooled_models.values() for block in model
        }
        return {"pooled": pooled_models}, [
            block
            for block in _flatten_blocks(speakers)
            if (block.speaker, block.session) not in enrolled_sessions
        ]
    one_session_models: EnrolmentMap = {}
    two_session_models: EnrolmentMap = {}
    for speaker, max_seconds in zip(speakers, max_session_seconds, strict=True):
        min_seconds = min(_MIN_SESSION_SECONDS, max_seconds)
        eligible_sessions = [
            session for session in speaker if sum_speech_seconds(session) >= min_seconds
        ]
        one_session_models |= {
            format_model_id(session): _select_enrolment_blocks(session)
            for session in eligible_sessions[:_MAX_MODELS_PER_SPEAKER]
        }
        if len(eligible_sessions) >= 2 and len(speaker) >= 3:
            first_blocks, second_blocks = map(_select_enrolment_blocks, eligible_sessions[:2])
            two_session_models[speaker[0][0].speaker] = first_blocks + second_blocks
    conditions = {"1s": one_session_models}
    if len(two_session_models) >= _MIN_SPEAKERS:
        conditions["2s"] = two_session_models
    return conditions, _flatten_blocks(speakers)


def _select_enrolment_blocks(blocks: list[Segment]) -> list[Segment]:
    """Return the shortest prefix of `blocks` that lasts `_ENROL_SECONDS`, or all of them."""
    seconds = 0.0
    for n_blocks, block in enumerate(blocks, 1):
        if (seconds := seconds + _get_duration(block)) >= _ENROL_SECONDS:
            return blocks[:n_blocks]
    return blocks


def _subsample_tests(tests: list[Segment]) -> list[Segment]:
    """Return at most `_MAX_TESTS_PER_SPEAKER` of each speaker's `tests`, balanced over sessions."""
    return [
        test
        for sessions in _group_by_speaker_and_session(tests)
        for test in interleave_groups(sessions, _MAX_TESTS_PER_SPEAKER)
    ]


def _generate_trials(models: EnrolmentMap, tests: list[Segment]) -> Iterator[Trial]:
    """Yield the cross-session target trials and same-sex non-target trials of each of `tests`."""
    for same_sex_tests in group_segments(tests, lambda test: test.sex):
        sex = same_sex_tests[0].sex
        subsets = (SEX_NAMES[sex],) if sex else ()
        model_ids = sorted(model_id for model_id, model in models.items() if model[0].sex == sex)
        model_ids_by_speaker: dict[str, list[str]] = {}
        for model_id in model_ids:
            model_ids_by_speaker.setdefault(models[model_id][0].speaker, []).append(model_id)
        for test_index, test in enumerate(same_sex_tests):
            target_ids = model_ids_by_speaker.get(test.speaker, [])
            for model_id in target_ids:
                if all(block.session != test.session for block in models[model_id]):
                    yield Trial(model_id, test.id, True, subsets)
            # Consecutive tests use the same impostor models, which makes scoring faster.
            start = test_index // _MAX_IMPOSTORS_PER_TEST * _MAX_IMPOSTORS_PER_TEST
            for model_index in range(start, start + min(_MAX_IMPOSTORS_PER_TEST, len(model_ids))):
                if (model_id := model_ids[model_index % len(model_ids)]) not in target_ids:
                    yield Trial(model_id, test.id, False, subsets)
