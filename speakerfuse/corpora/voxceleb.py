"""VoxCeleb1's published trial lists, on the user's copy of the corpus."""

import re
from collections.abc import Sequence
from pathlib import Path

from speakerfuse.corpora import lists
from speakerfuse.corpora.kaldi import exclude_speakers, read_data_set
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.settings import VoxCelebList
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.experiment import prepare_experiment_directory
from speakerfuse.storage.trial_lists import read_key, write_trial_list
from speakerfuse.trials import Key

# The cleaned list, and then the original one.
_LIST_FILE_NAMES: dict[VoxCelebList, tuple[str, str]] = {
    "O": ("veri_test2.txt", "veri_test.txt"),
    "E": ("list_test_all2.txt", "list_test_all.txt"),
    "H": ("list_test_hard2.txt", "list_test_hard.txt"),
}
_MAX_DIRECTORY_DEPTH = 4
_TEST_SET = "full"


def prepare_voxceleb(
    corpus: Path,
    experiment_directory: Path,
    lists_directory: Path | None = None,
    background: Path | None = None,
    list_names: Sequence[VoxCelebList] = (),
) -> None:
    """Write a training condition for each of `list_names`, by default each list that is found.

    Segments keep the ids of the lists. Speakers of the lists are removed from DATA `background`.
    """
    speaker_directories = _find_speaker_directories(corpus)
    list_paths = _find_lists(lists_directory or corpus, list_names)
    keys = {name: read_key(path) for name, path in list_paths.items()}
    sources: dict[str, Path] = {}
    for key in keys.values():
        sources |= _find_audio_paths(key, corpus, speaker_directories)
    segments = {name: Segment(name, name, speaker=name.partition("/")[0]) for name in sources}
    with prepare_experiment_directory(experiment_directory, "voxceleb") as staging_directory:
        # Both sides have every file, so that a recipe can embed each file once.
        for data_set in ("enrol", f"test_{_TEST_SET}"):
            lists.write_data_set(staging_directory, data_set, sources, list(segments.values()))
        for list_name, key in keys.items():
            models = {name: [segments[name]] for name in key.trials.models}
            lists.write_enrolment_map(staging_directory, list_name, models)
            write_trial_list(key, staging_directory / "trials" / f"{list_name}_{_TEST_SET}")
        file_names = ", ".join(f"{name} is {path.name}" for name, path in list_paths.items())
        lists.write_notes(staging_directory, [f"Of the lists, {file_names}."])
        if background:
            background_sources, background_segments = read_data_set(background)
            speakers = {segment.speaker for segment in segments.values()}
            background_segments = exclude_speakers(speakers, background_segments, background)
            lists.write_background(staging_directory, background_sources, background_segments)


def _find_speaker_directories(corpus: Path) -> dict[str, Path]:
    """Return the directory of each speaker. The development and test parts may be separate."""
    speaker_directories: dict[str, Path] = {}
    parents = [corpus]
    for _ in range(_MAX_DIRECTORY_DEPTH):
        children = [
            path for parent in parents for path in sorted(parent.iterdir()) if path.is_dir()
        ]
        parents = []
        for path in children:
            if not re.fullmatch(r"id\d{5}", path.name):
                parents.append(path)
            elif next(path.glob("*/*.wav"), None):  # the corpus's txt/ has the same layout
                speaker_directories.setdefault(path.name, path)
    if not speaker_directories:
        raise InputError(f"{corpus}: contains no audio such as id10270/5r0dWxy17C8/00001.wav")
    return speaker_directories


def _find_lists(directory: Path, list_names: Sequence[VoxCelebList]) -> dict[str, Path]:
    list_paths: dict[str, Path] = {}
    for name in list_names or _LIST_FILE_NAMES:
        candidate_paths = [directory / file_name for file_name in _LIST_FILE_NAMES[name]]
        if path := next(filter(Path.is_file, candidate_paths), None):
            list_paths[name] = path
    missing_names = [name for name in list_names or _LIST_FILE_NAMES if name not in list_paths]
    if not list_paths or (list_names and missing_names):
        file_names = ", ".join(_LIST_FILE_NAMES[name][0] for name in missing_names)
        raise InputError(f"{directory}: is missing {file_names}. Name their directory as --lists.")
    return list_paths


def _find_audio_paths(
    key: Key, corpus: Path, speaker_directories: dict[str, Path]
) -> dict[str, Path]:
    """Return the audio file of each id of `key`, such as id10270/5r0dWxy17C8/00001.wav."""
    paths = {}
    for name in dict.fromkeys(key.trials.models + key.trials.segments):
        speaker, _, relative_path = name.partition("/")
        paths[name] = speaker_directories.get(speaker, corpus / speaker) / relative_path
    if missing_ids := [name for name, path in paths.items() if not path.is_file()]:
        raise InputError(
            f"{key.source}: names {format_count(len(missing_ids), 'file')} missing from {corpus} "
            f"({format_examples(missing_ids)}). E and H need the development part too; the "
            "recipe's --trains O omits them."
        )
    return paths
