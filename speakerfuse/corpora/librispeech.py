"""The LibriSpeech corpus, with each chapter concatenated into one recording."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soxr

from speakerfuse.arrays import Floats
from speakerfuse.corpora.aligner import ForcedAligner, require_aligner
from speakerfuse.corpora.download import download_directory
from speakerfuse.corpora.identification import write_identification_experiment
from speakerfuse.corpora.protocol import Protocol, Session, write_experiment
from speakerfuse.errors import InputError, add_error_context
from speakerfuse.parallel import map_parallel
from speakerfuse.settings import Fold
from speakerfuse.storage.audio.decoding import AudioSource, read_audio, write_wav
from speakerfuse.storage.text.ctm import CtmToken, write_ctm
from speakerfuse.storage.text.experiment import prepare_experiment_directory
from speakerfuse.storage.text.tables import decode_text, read_rows

log = logging.getLogger(__name__)

PROTOCOL = Protocol(block_seconds=30, enrol_seconds=60, test_seconds=(3, 10, 30), cohort_step=6)

_CORPUS_SAMPLE_RATE = 16_000
_PROTOCOL_SAMPLE_RATE = 8000
_LABELLED_SUBSET = "train-clean-5"
# The OpenSLR resource number and the published utterance count of each subset.
_SUBSETS = {
    "dev-clean": (12, 2703),
    "dev-other": (12, 2864),
    "test-clean": (12, 2620),
    "test-other": (12, 2939),
    "train-clean-5": (31, 1519),
}


def download_librispeech(corpus: Path, mirror: str) -> None:
    """Download the subsets that are missing from `corpus` from the base URL `mirror`."""
    root = _find_corpus_root(corpus)
    for subset, (resource_number, _) in _SUBSETS.items():
        if not (root / subset).is_dir():
            url = f"{mirror.rstrip('/')}/{resource_number}/{subset}.tar.gz"
            download_directory(url, f"LibriSpeech/{subset}", root)


def prepare_librispeech(
    corpus: Path, experiment_directory: Path, fold: Fold, jobs: int | None = None
) -> None:
    """Write the recordings at 8 kHz, and the lists of `fold`, under `experiment_directory`."""
    root = _find_corpus_root(corpus)
    _require_paths(root, "SPEAKERS.TXT", *_SUBSETS)
    chapters = [chapter for subset in _SUBSETS for chapter in _list_chapters(root / subset)]
    sexes = _read_sexes(root / "SPEAKERS.TXT")
    if missing_speakers := {chapter.parent.name for chapter in chapters} - sexes.keys():
        raise InputError(
            f"{root / 'SPEAKERS.TXT'}: has no line for speaker {min(missing_speakers)}"
        )
    background: list[Session] = []
    evaluation: list[Session] = []
    dev_and_test_sessions: list[Session] = []
    write_chapter = partial(_write_chapter_audio, experiment_directory / "audio", sexes)
    sessions = map_parallel(write_chapter, chapters, jobs, "audio")
    corpus_name = f"librispeech {fold}"
    with prepare_experiment_directory(experiment_directory, corpus_name) as staging_directory:
        for chapter, session in zip(chapters, sessions, strict=True):
            subset = chapter.parent.parent.name
            (evaluation if subset.startswith(fold) else background).append(session)
            if subset != _LABELLED_SUBSET:
                dev_and_test_sessions.append(session)
        with add_error_context(root):
            write_experiment(staging_directory, PROTOCOL, background, evaluation)
        sorted_sessions = sorted(dev_and_test_sessions, key=lambda session: int(session.speaker))
        write_identification_experiment(staging_directory, sorted_sessions, PROTOCOL.enrol_seconds)


def label_librispeech(corpus: Path, output: Path, jobs: int | None = None) -> None:
    """Write the phone alignments of train-clean-5, background data of both folds, as CTM."""
    require_aligner()
    root = _find_corpus_root(corpus)
    _require_paths(root, _LABELLED_SUBSET)
    chapters = _list_chapters(root / _LABELLED_SUBSET)
    chapter_alignments = map_parallel(_align_chapter, chapters, jobs, "phones", use_processes=True)
    alignments = [tokens for chapter in chapter_alignments for tokens in chapter]
    if not any(alignments):
        raise InputError(f"{root / _LABELLED_SUBSET}: no utterance matches its transcript")
    write_ctm(output, (token for tokens in alignments for token in tokens))
    log.info(
        "%s: phones of %d of %d utterances; the others have unknown words or do not align",
        output,
        sum(map(bool, alignments)),
        len(alignments),
    )


def _require_paths(root: Path, *names: str) -> None:
    if missing_names := [name for name in names if not (root / name).exists()]:
        raise InputError(
            f"{root}: is missing {', '.join(missing_names)}. Give the LibriSpeech directory, or "
            "add --download."
        )


def _find_corpus_root(corpus: Path) -> Path:
    """Return the LibriSpeech directory; `corpus` may be that directory or its parent."""
    return corpus / "LibriSpeech" if (corpus / "LibriSpeech").is_dir() else corpus


def _list_chapters(subset_directory: Path) -> list[Path]:
    """Return the sorted chapter directories; warn if the utterance count is not as published."""
    utterance_paths = list(subset_directory.glob("[0-9]*/[0-9]*/[0-9]*.flac"))
    if not utterance_paths:
        raise InputError(f"{subset_directory}: contains no <speaker>/<chapter>/<utterance>.flac")
    if len(utterance_paths) != (published_count := _SUBSETS[subset_directory.name][1]):
        log.warning(
            "%s has %d utterances, not the published %d, so the trials are not the protocol's",
            subset_directory,
            len(utterance_paths),
            published_count,
        )
    return sorted({path.parent for path in utterance_paths})


def _read_sexes(path: Path) -> dict[str, str]:
    """Return the sex, `m` or `f`, of each speaker in the SPEAKERS.TXT at `path`."""
    rows = (line.split("|") for line in decode_text(path.read_bytes(), str(path)).splitlines())
    sexes = {row[0].strip(): row[1].strip().lower() for row in rows if len(row) > 1}
    return {speaker: sex for speaker, sex in sexes.items() if sex in ("m", "f")}


def _read_utterances(chapter: Path) -> Iterator[tuple[str, Floats]]:
    """Yield the id and the 16 kHz samples of each utterance in the directory `chapter`."""
    for path in sorted(chapter.glob("[0-9]*.flac")):
        with add_error_context(path):
            yield path.stem, read_audio(AudioSource(str(path)), _CORPUS_SAMPLE_RATE)


def _align_chapter(chapter: Path) -> list[list[CtmToken]]:
    """Return the phones of each utterance, with times relative to the concatenated `chapter`."""
    recording_id = f"{chapter.parent.name}-{chapter.name}"
    rows = read_rows(
        chapter / f"{recording_id}.trans.txt", "utterance words", 2, 2, greedy_last_field=True
    )
    transcripts = {utterance_id: transcript for _, (utterance_id, transcript) in rows}
    forced_aligner, offset, alignments = ForcedAligner(), 0.0, []
    for utterance_id, samples in _read_utterances(chapter):
        phones = forced_aligner.align_phones(samples, transcripts.get(utterance_id, ""))
        alignments.append(
            [
                CtmToken(recording_id, offset + start, offset + end, phone)
                for start, end, phone in phones
            ]
        )
        offset += len(samples) / _CORPUS_SAMPLE_RATE
    return alignments


def _write_chapter_audio(audio_directory: Path, sexes: dict[str, str], chapter: Path) -> Session:
    """Concatenate the utterances of `chapter` into one 8 kHz WAV file in `audio_directory`."""
    utterances = [samples for _, samples in _read_utterances(chapter)]
    samples = soxr.resample(np.concatenate(utterances), _CORPUS_SAMPLE_RATE, _PROTOCOL_SAMPLE_RATE)
    speaker = chapter.parent.name
    path = audio_directory / f"{speaker}-{chapter.name}.wav"
    write_wav(path, samples, _PROTOCOL_SAMPLE_RATE)
    seconds = len(samples) / _PROTOCOL_SAMPLE_RATE
    return Session(speaker, chapter.name, sexes[speaker], path, seconds)
