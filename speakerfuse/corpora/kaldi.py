"""An experiment from Kaldi data directories and lists that the user prepared."""

import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from speakerfuse.corpora import lists
from speakerfuse.corpora.lists import SEX_NAMES, EnrolmentMap, Trial, group_segments
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.audio.data_directory import read_data_directory
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.experiment import prepare_experiment_directory
from speakerfuse.storage.text.maps import read_map
from speakerfuse.storage.trial_lists import read_trial_list, read_trials
from speakerfuse.trials import Key

log = logging.getLogger(__name__)

_CONDITION_NAME_PATTERN = r"[A-Za-z0-9][\w.+-]*"


def prepare_kaldi(input_directory: Path, experiment_directory: Path, corpus_name: str) -> None:
    """Write the experiment's lists from the user's lists in `input_directory`.

    The data directories background, enrol and test_<name> are in `input_directory` or in its
    subdirectory data/. Its maps/ and trials/ are optional.
    """
    has_data_subdirectory = (input_directory / "data" / "enrol").is_dir()
    data_root = input_directory / "data" if has_data_subdirectory else input_directory
    test_directories = {
        path.name.removeprefix("test_"): path
        for path in sorted(data_root.glob("test_*"))
        if path.is_dir()
    }
    missing_names = [name for name in ("background", "enrol") if not (data_root / name).is_dir()]
    if not test_directories:
        missing_names.append("test_<name>")
    if missing_names:
        input_directory.stat()  # raises a more specific error if it does not exist
        raise InputError(
            f"{input_directory}: is missing the data directories {', '.join(missing_names)}"
        )
    for directory in (data_root / name for name in ("background", "cohort", "enrol")):
        if (directory / "wav.scp").exists() and not (directory / "utt2spk").exists():
            raise InputError(
                f"{directory}: needs an utt2spk, to keep the evaluation and background speakers "
                "disjoint"
            )
    enrol_sources, enrol_segments = read_data_set(data_root / "enrol")
    if speakers_without_sex := dict.fromkeys(
        segment.speaker for segment in enrol_segments if not segment.sex
    ):
        raise InputError(
            f"{data_root / 'enrol/spk2gender'}: must give the sex of "
            f"{format_examples(speakers_without_sex)}"
        )
    conditions = _read_training_conditions(input_directory / "maps", enrol_segments)
    if invalid_names := [
        name
        for name in [*test_directories, *conditions]
        if not re.fullmatch(_CONDITION_NAME_PATTERN, name)
    ]:
        raise InputError(
            f"{input_directory}: the name '{invalid_names[0]}' must consist of letters, digits, "
            ". + - and _ only"
        )
    with prepare_experiment_directory(experiment_directory, corpus_name) as staging_directory:
        evaluation_speakers = {segment.speaker for segment in enrol_segments}
        lists.write_data_set(staging_directory, "enrol", enrol_sources, enrol_segments)
        for train_name, models in conditions.items():
            lists.write_enrolment_map(staging_directory, train_name, models)
        for test_name, directory in test_directories.items():
            sources, segments = read_data_set(directory)
            evaluation_speakers |= {segment.speaker for segment in segments}
            lists.write_data_set(staging_directory, directory.name, sources, segments)
            for train_name, models in conditions.items():
                condition = f"{train_name}_{test_name}"
                candidate_paths = input_directory / "trials" / condition, directory / "trials"
                if not (trials_path := next(filter(Path.is_file, candidate_paths), None)):
                    raise InputError(
                        f"{candidate_paths[0]} is missing, and so is {candidate_paths[1]}. "
                        "Provide one of them."
                    )
                trials = _read_condition_trials(trials_path, models, segments)
                lists.write_trials(staging_directory, condition, list(trials))
                for subset_path in sorted(trials_path.parent.glob(f"{trials_path.name}.*")):
                    subset_name = f"{condition}{subset_path.suffix}"
                    shutil.copyfile(subset_path, staging_directory / "trials" / subset_name)
        for name in ("background", "cohort"):
            if (data_root / name).is_dir():
                sources, segments = read_data_set(data_root / name)
                segments = exclude_speakers(evaluation_speakers, segments, data_root / name)
                if name == "background":
                    lists.write_background(staging_directory, sources, segments)
                else:
                    lists.write_data_set(staging_directory, name, sources, segments)


def read_data_set(directory: Path) -> tuple[dict[str, AudioSource], list[Segment]]:
    """Return the audio source of each recording in `directory`, and all its segments."""
    # wav.scp commands are only parsed here; `extract` decides whether they may run.
    recordings = read_data_directory(directory, allow_commands=True)
    sources = {recording.segments[0].recording: recording.source for recording in recordings}
    return sources, [segment for recording in recordings for segment in recording.segments]


def _read_training_conditions(
    maps_directory: Path, enrol_segments: list[Segment]
) -> dict[str, EnrolmentMap]:
    """Return a condition for each file in `maps_directory`, or `all` with a model per speaker."""
    segments_by_id, conditions = {segment.id: segment for segment in enrol_segments}, {}
    for path in sorted(maps_directory.glob("*")):
        if path.name.startswith("test_"):
            raise InputError(f"{path}: only the step scripts support tests of several segments")
        if not re.search(r"^identify_|^\.|(\.(sexes|bak|orig|old)|~)$", path.name):
            groups = read_map(path)
            if missing_ids := [
                segment_id
                for segment_ids in groups.values()
                for segment_id in segment_ids
                if segment_id not in segments_by_id
            ]:
                raise InputError(f"{path}: enrol has no segment {format_examples(missing_ids)}")
            conditions[path.name] = {
                model_id: [segments_by_id[segment_id] for segment_id in segment_ids]
                for model_id, segment_ids in groups.items()
            }
    speaker_groups = group_segments(enrol_segments, lambda segment: segment.speaker)
    return conditions or {"all": {segments[0].speaker: segments for segments in speaker_groups}}


def _read_condition_trials(
    path: Path, models: EnrolmentMap, tests: list[Segment]
) -> Iterator[Trial]:
    """Yield the trials of the key or trial list `path`, whose ids must be in `models`, `tests`."""
    key = read_trial_list(path)
    trials = key.trials if isinstance(key, Key) else read_trials(path)
    for side, trial_ids, available_ids in (
        ("model", trials.models, models.keys()),
        ("test", trials.segments, {segment.id for segment in tests}),
    ):
        if missing_ids := [name for name in trial_ids if name not in available_ids]:
            raise InputError(
                f"{path}: names {format_count(len(missing_ids), side)} "
                f"({format_examples(missing_ids)}) missing from the data. "
                f"The available ids are {format_examples(sorted(available_ids))}."
            )
    labels = key.is_target.tolist() if isinstance(key, Key) else [None] * len(trials)
    for model_index, segment_index, label in zip(
        trials.model_index, trials.segment_index, labels, strict=True
    ):
        model_id = trials.models[model_index]
        subsets = (SEX_NAMES[sex],) if (sex := models[model_id][0].sex) else ()
        yield Trial(model_id, trials.segments[segment_index], label, subsets)


def exclude_speakers(
    evaluation_speakers: set[str], segments: list[Segment], directory: Path
) -> list[Segment]:
    """Return `segments` without those of `evaluation_speakers`; warn about `directory` if any."""
    if excluded_speakers := sorted({segment.speaker for segment in segments} & evaluation_speakers):
        log.warning(
            "%s: excluded %s of the trials (%s)",
            directory,
            format_count(len(excluded_speakers), "speaker"),
            format_examples(excluded_speakers),
        )
    return [segment for segment in segments if segment.speaker not in evaluation_speakers]
