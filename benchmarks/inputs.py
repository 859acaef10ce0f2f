"""The benchmarks' inputs, in the formats of speakerfuse and Kaldi."""

import struct
import subprocess
from pathlib import Path

import numpy as np

from speakerfuse.corpora.librispeech import PROTOCOL
from speakerfuse.corpora.protocol import Session, write_experiment
from speakerfuse.numerics import synthesis
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.stages.inputs.model_arrays import load_mixture
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import ModelArchive
from speakerfuse.storage.audio.decoding import write_wav
from speakerfuse.storage.text.tables import write_rows
from speakerfuse.storage.trial_lists import write_trial_list
from speakerfuse.trials import Key, Scores, Trials


def write_synthetic_experiment(experiment: Path) -> None:
    """Write an experiment as large as LibriSpeech's test fold: 172 enrolments, 10 h of tests."""
    rng = np.random.default_rng(0)
    sessions = []
    for index in range(172 + 40):
        sex = "mf"[index % 2]
        session = Session(str(index), "1", sex, experiment / "audio" / f"{index}.wav", 210)
        speaker = synthesis.generate_speaker(rng, sex == "f")
        utterance = synthesis.synthesise_utterance(speaker, 210, rng)
        write_wav(session.path, utterance.samples, synthesis.SAMPLE_RATE)
        sessions.append(session)
    write_experiment(experiment, PROTOCOL, sessions[172:], sessions[:172])


def export_features(features_path: Path, ark_path: Path) -> None:
    """Convert a feature archive to a binary Kaldi archive."""
    with FeatureArchive(features_path) as features, ark_path.open("wb") as ark_file:
        for index, segment_id in enumerate(features.metadata.ids):
            frames = features.read_segment_frames(index)
            shape_header = struct.pack("<bibi", 4, len(frames), 4, features.feature_dim)
            ark_file.write(f"{segment_id} \0BFM ".encode() + shape_header + frames.tobytes())


def read_ark(ark_path: Path) -> dict[str, np.ndarray]:
    """Return the float32 matrices of a binary Kaldi archive, by key."""
    content, key_start, matrices = ark_path.read_bytes(), 0, {}
    while key_start < len(content):
        key_end = content.index(b" \0BFM ", key_start)
        _, n_rows, _, n_columns = struct.unpack_from("<bibi", content, key_end + 6)
        values = np.frombuffer(content, np.float32, n_rows * n_columns, key_end + 16)
        matrices[content[key_start:key_end].decode()] = values.reshape(n_rows, n_columns)
        key_start = key_end + 16 + values.nbytes
    return matrices


def export_models(models_path: Path, output_directory: Path) -> None:
    """Write Kaldi models: the UBM as ubm.mdl, and the speakers as 0.mdl, 1.mdl and so on."""
    output_directory.mkdir(exist_ok=True)
    with ModelArchive(models_path) as archive:
        ubm = load_mixture(archive)
        _export_mixture(ubm, output_directory / "ubm.mdl")
        for row, mean_shifts in enumerate(archive.read_array("models")):
            model = Mixture(ubm.weights, ubm.means + mean_shifts, ubm.variances)
            _export_mixture(model, output_directory / f"{row}.mdl")


def _export_mixture(mixture: Mixture, path: Path) -> None:
    def format_matrix(matrix: np.ndarray) -> str:
        return "[ " + "\n".join(" ".join(map(str, row)) for row in matrix.tolist()) + " ]"

    model_text = (
        f"<DiagGMM> <WEIGHTS> {format_matrix(mixture.weights[None])}\n"
        f"<MEANS_INVVARS> {format_matrix(mixture.means / mixture.variances)}\n"
        f"<INV_VARS> {format_matrix(1 / mixture.variances)}\n</DiagGMM>\n"
    )
    subprocess.run(
        ["gmm-global-copy", "-", path], input=model_text, text=True, capture_output=True, check=True
    )


def write_score_lists(
    directory: Path, n_models: int = 2000, n_segments: int = 5000, target_fraction: float = 0.01
) -> None:
    """Write random scores of all pairs and a shuffled key, each as HDF5 and as text.

    labelled.txt has the same scores with their labels, for Kaldi's compute-eer.
    """
    rng = np.random.default_rng(0)
    model_index, segment_index = np.indices((n_models, n_segments), np.int32).reshape(2, -1)
    model_ids = [f"model{i:04d}" for i in range(n_models)]
    segment_ids = [f"segment{i:04d}" for i in range(n_segments)]
    trials = Trials(model_ids, segment_ids, model_index, segment_index)
    is_target = rng.random(len(trials)) < target_fraction
    scores = Scores(trials, (rng.normal(size=len(trials)) + 3 * is_target).round(6))
    write_trial_list(scores, directory / "scores.h5")
    write_trial_list(scores, directory / "scores.txt")
    labels = np.array(["nontarget", "target"], object)[is_target.astype(int)]
    order = rng.permutation(len(trials))
    write_rows(directory / "key.txt", zip(trials.format_pairs(order), labels[order], strict=True))
    write_trial_list(Key(trials.select_rows(order), is_target[order]), directory / "key.h5")
    write_rows(directory / "labelled.txt", zip(scores.values.tolist(), labels, strict=True))
