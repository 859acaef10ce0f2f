"""The public class for speaker verification, enrolment and identification."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, convert_os_errors, format_examples
from speakerfuse.recognition import enrolment
from speakerfuse.recognition.audio_loader import (
    Audio,
    AudioOptions,
    LoadedAudio,
    hash_segment_files,
)
from speakerfuse.recognition.loaded_system import LoadedSystem
from speakerfuse.recognition.results import Comparison, Enrolled, Identification
from speakerfuse.recognition.system_sources import require_unambiguous_source, select_default_system
from speakerfuse.settings import IDENTIFY_COSTS, Costs
from speakerfuse.storage.archives.gallery import Gallery, read_gallery_digest
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.calibration import Validation

type PathLike = str | os.PathLike[str]


class Recogniser:
    """A loaded system. Bad input raises `InputError`.

    `system` is a file from `pack`, "campplus" or "starter". By default, a gallery gets the built-in
    system that made it, and other work gets the network if it is installed, or else the starter.

    `cohort` is DATA with recordings of other speakers under the same conditions, and replaces any
    cohort in the system. Without a cohort, only the network gives LLRs and decisions.
    """

    @convert_os_errors()
    def __init__(
        self,
        system: PathLike | None = None,
        cohort: PathLike | None = None,
        *,
        channel: int | None = None,
        allow_commands: bool = False,
        jobs: int | None = None,
    ) -> None:
        self._options = AudioOptions(channel, allow_commands, jobs)
        self._system_name = None if system is None else os.fspath(system)
        self._cohort_path = None if cohort is None else Path(cohort)
        self._loaded_systems: dict[str, LoadedSystem] = {}
        if system is not None:
            require_unambiguous_source(system)
            self._load_system()

    @convert_os_errors()
    def compare(self, first: Audio, second: Audio, costs: Costs = Costs()) -> Comparison:
        """Test whether `first` and `second` have the same speaker. The result is symmetric."""
        return self._load_system().compare_audio(first, second, costs)

    @convert_os_errors()
    def compare_trials(
        self,
        data: PathLike | Sequence[PathLike],
        trials: Iterable[tuple[str, str]],
        costs: Costs = Costs(),
        *,
        pool: Mapping[str, list[str]] | None = None,
        skip_bad: bool = False,
    ) -> dict[tuple[str, str], Comparison]:
        """Run `compare` on each pair of segment ids in `trials`, embedding `data` once.

        A first id may be a key of `pool`, whose segments are pooled as in a gallery.
        """
        from speakerfuse.recognition.trial_list import build_listed_trials  # slow to import

        loaded = self._load_system()
        paths = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
        scorer = loaded.scorer  # a bad cohort is reported before the long step
        listed = build_listed_trials(
            loaded.embedder, paths, list(trials), dict(pool or {}), skip_bad
        )
        return dict(zip(listed, scorer.verify_trials(list(listed.values()), costs), strict=True))

    @convert_os_errors()
    def enrol(self, gallery: PathLike, name: str, *audio: Audio, replace: bool = False) -> Enrolled:
        """Add `audio` to the enrolment of `name`, or with `replace` overwrite that enrolment."""
        enrolment.validate_speaker_name(name)
        loaded = self._load_system(gallery)
        recordings = loaded.embedder.loader.map_audio(
            audio, lambda item: (item.name, loaded.embedder.analyse_enrolment(item.samples))
        )
        return enrolment.add_speakers(Path(gallery), loaded.system, {name: recordings}, replace)[0]

    @convert_os_errors()
    def enrol_data(
        self, gallery: PathLike, data: PathLike, *, replace: bool = False, skip_bad: bool = False
    ) -> list[Enrolled]:
        """Enrol every speaker of `data`, in one update of `gallery`."""
        loaded, data_path = self._load_system(gallery), Path(data)
        embedder = loaded.embedder
        recordings = embedder.loader.read_recordings(data_path)
        enrolled_names = self._load_gallery(gallery)[1].names if Path(gallery).exists() else []
        unlabelled_ids = {
            segment.id
            for recording in recordings
            for segment in recording.segments
            if segment.speaker == segment.id
        }
        if not replace and (conflicts := sorted(unlabelled_ids.intersection(enrolled_names))):
            raise InputError(
                f"{data_path}: has files outside any speaker directory whose names {gallery} has "
                f"already ({format_examples(conflicts)}). Give each speaker a directory, or give "
                "--replace."
            )
        speakers = defaultdict(list)
        for segment, analysis in embedder.loader.map_segments(
            data_path,
            recordings,
            lambda segment, samples: (segment, loaded.embedder.analyse_enrolment(samples)),
            skip_bad,
        ):
            speakers[segment.speaker].append((f"{data_path}: '{segment.id}'", analysis))
        return enrolment.add_speakers(Path(gallery), loaded.system, speakers, replace)

    @convert_os_errors()
    def verify(
        self, gallery: PathLike, name: str, audio: Audio, costs: Costs = Costs()
    ) -> Comparison:
        """Test whether `audio` is of the enrolled speaker `name`."""
        loaded, speakers = self._load_gallery(gallery)
        row = enrolment.find_speaker_row(speakers, Path(gallery), name)
        return loaded.verify_audio(speakers, row, audio, costs)

    def identify(
        self, gallery: PathLike, audio: Audio, costs: Costs = IDENTIFY_COSTS, top: int = 5
    ) -> Identification:
        """Run open-set identification of `audio`, and list the `top` candidates.

        `costs.p_target` is the prior probability that the speaker is enrolled.
        """
        return self.identify_each(gallery, [audio], costs, top)[0]

    @convert_os_errors()
    def identify_each(
        self,
        gallery: PathLike,
        audio: Sequence[Audio],
        costs: Costs = IDENTIFY_COSTS,
        top: int = 5,
        *,
        skip_bad: bool = False,
    ) -> list[Identification]:
        """Run `identify` on each recording of `audio`, reading `gallery` once."""
        loaded, speakers = self._prepare_identification(gallery, top)
        return loaded.embedder.loader.map_audio(
            audio, lambda item: loaded.identify_audio(speakers, item, costs, top), skip_bad
        )

    @convert_os_errors()
    def identify_data(
        self,
        gallery: PathLike,
        data: PathLike,
        costs: Costs = IDENTIFY_COSTS,
        top: int = 5,
        *,
        skip_bad: bool = False,
    ) -> list[Identification]:
        """Run `identify` on each segment of `data`."""
        loaded, speakers = self._prepare_identification(gallery, top)
        recordings = loaded.embedder.loader.read_recordings(Path(data))
        hashes = hash_segment_files(recordings)
        locations = {item.segments[0].recording: item.source.location for item in recordings}

        def identify_segment(segment: Segment, samples: Floats) -> Identification:
            audio = LoadedAudio(locations[segment.recording], samples, hashes[segment.id])
            result = loaded.identify_audio(speakers, audio, costs, top)
            return dataclasses.replace(result, segment=segment.id)

        return loaded.embedder.loader.map_segments(
            Path(data), recordings, identify_segment, skip_bad
        )

    @convert_os_errors()
    def get_validation(self, gallery: PathLike | None = None) -> Validation | None:
        """Return the cross-validated LLRs, if any, of the system that `gallery` or a pair gets."""
        llr_scorer = self._load_system(gallery).scorer.llr_scorer
        return llr_scorer.validation if llr_scorer else None

    def _prepare_identification(self, gallery: PathLike, top: int) -> tuple[LoadedSystem, Gallery]:
        loaded, speakers = self._load_gallery(gallery)
        if not speakers.names:
            raise InputError(f"{gallery}: is empty. Add a speaker with `enrol`.")
        if top < 1:
            raise InputError(f"top is {top}, but must be 1 or more")
        _ = loaded.scorer  # the cohort is embedded once, before the worker threads start
        return loaded, speakers

    def _load_gallery(self, path: PathLike) -> tuple[LoadedSystem, Gallery]:
        Path(path).stat()
        loaded = self._load_system(path)
        return loaded, enrolment.read_matching_gallery(Path(path), loaded.system)

    def _load_system(self, gallery: PathLike | None = None) -> LoadedSystem:
        if (name := self._system_name) is None:
            has_gallery = gallery is not None and Path(gallery).exists()
            name = select_default_system(
                read_gallery_digest(Path(gallery or "")) if has_gallery else None
            )
        if name not in self._loaded_systems:
            self._loaded_systems[name] = LoadedSystem(name, self._cohort_path, self._options)
        return self._loaded_systems[name]
