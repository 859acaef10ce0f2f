"""`pack`: a system file from trained subspaces, or from another system."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from speakerfuse.errors import InputError, format_count
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.audio_loader import AudioOptions
from speakerfuse.recognition.calibration import train_system_calibration
from speakerfuse.recognition.cohort import InsufficientDataError, embed_cohort
from speakerfuse.recognition.llrs import require_calibrated_cohort_use, validate_system_calibration
from speakerfuse.recognition.stored_embeddings import encode_embeddings
from speakerfuse.recognition.system_sources import (
    get_system_path,
    load_system,
    require_unambiguous_source,
    select_default_system,
)
from speakerfuse.stages.calibrate import require_same_score_type
from speakerfuse.stages.inputs.extractors import build_extractor
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.archives.system import (
    System,
    read_stream,
    write_system,
)
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME
from speakerfuse.storage.text.calibration import read_calibration, write_calibration
from speakerfuse.storage.text.multi_condition import SUPERVECTOR, read_multi_condition_calibration

log = logging.getLogger(__name__)


def pack(
    sources: Sequence[Path],
    output: Path,
    *,
    cohort: Path | None = None,
    train: Sequence[Path] = (),
    apply: Path | None = None,
    save: Path | None = None,
    multi_condition: Path | None = None,
    credit: str | None = None,
    if_enough: bool = False,
    audio_options: AudioOptions = AudioOptions(),
) -> None:
    """Write a system file. The keyword parameters are the command's options.

    `sources` are archives from `train-subspace`, or one system file or built-in system. If it is
    empty, the default system is used.
    """
    for source in sources:
        require_unambiguous_source(source)
    system = _read_sources(sources or [Path(select_default_system())])
    if multi_condition:
        system = _replace_multi_condition(system, multi_condition)
    if credit is not None:
        system = replace(system, credit=credit)
    if apply:
        calibration = read_calibration(apply)
        validate_system_calibration(calibration)
        require_same_score_type(
            calibration, calibration.inputs[0], system.score_type, "this system's"
        )
        system = replace(system, calibration=calibration)
    if cohort and system.streams and not (train or system.calibration):
        raise InputError("--cohort requires a calibration. Give --train or --apply.")
    try:
        system = _add_cohort_and_calibration(system, cohort, train, audio_options)
    except InsufficientDataError as error:
        if not if_enough:
            raise
        can_decide = not system.streams or (system.calibration and system.cohort)
        outcome = "is unchanged" if can_decide else "gives similarities, but no LLR or decision"
        log.warning("%s So the system in %s %s.", error, output, outcome)
    else:
        if save and system.calibration:
            write_calibration(save, system.calibration)
    write_system(output, system)
    log.info(
        "%s: %s, %s calibration and %s",
        output,
        format_count(len(system.streams), "stream") if system.streams else DEFAULT_NETWORK_NAME,
        "a" if system.calibration else "no" if system.streams else "a multi-condition",
        f"a cohort of {len(system.cohort.codes)}" if system.cohort else "no cohort",
    )


def _read_sources(sources: Sequence[Path]) -> System:
    if len(sources) == 1 and not _is_subspace_archive(sources[0]):
        return load_system(sources[0])
    streams = list(map(read_stream, sources))
    expected_rate = streams[0].front_end.sample_rate
    for path, stream in zip(sources, streams, strict=True):
        if (sample_rate := stream.front_end.sample_rate) != expected_rate:
            raise InputError(
                f"{path}: has sample rate {sample_rate} Hz, but {sources[0]} has "
                f"{expected_rate} Hz. A system's streams share one rate."
            )
    return System(streams)


def _is_subspace_archive(source: Path) -> bool:
    if get_system_path(source) != source:
        return False
    with Archive(source, "subspace", "system") as archive:
        return archive.header.archive_type == "subspace"


def _replace_multi_condition(system: System, path: Path) -> System:
    calibration = read_multi_condition_calibration(path)
    if calibration.extractor != (SUPERVECTOR if system.streams else system.extractor_digest):
        raise InputError(f"{path}: was trained for another extractor than this system's")
    # The network's own calibration takes the replaced calibration's LLRs as its input.
    own_calibration = system.calibration if system.streams else None
    return replace(system, multi_condition=calibration, calibration=own_calibration)


def _add_cohort_and_calibration(
    system: System, cohort: Path | None, train: Sequence[Path], audio_options: AudioOptions
) -> System:
    embedder = AudioEmbedder(build_extractor(system), audio_options)
    if cohort:
        system = replace(system, cohort=encode_embeddings(embed_cohort(embedder, system, cohort)))
    if train:
        system = replace(system, calibration=train_system_calibration(embedder, system, train))
    elif cohort:
        require_calibrated_cohort_use(system, has_cohort=True)
    return system
