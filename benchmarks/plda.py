"""Synthetic embeddings and trial lists, and each toolkit's PLDA trained on them."""

from pathlib import Path

import numpy as np

from benchmarks.resource_usage import measure_usage
from speakerfuse.stages.evaluate import evaluate
from speakerfuse.storage.embedding_formats.kaldi import write_ark
from speakerfuse.storage.text.tables import write_rows
from speakerfuse.storage.trial_lists import read_key, read_scores

_EMBEDDING_DIM = 192
_N_SPEAKERS = 1000
_TRAINING_SESSIONS = 10
_NOISE_STD = 8
_N_TRIALS = 1_000_000
# Each list's (models, tests): an evaluation like NIST's, and a sparse one like VoxCeleb's.
_LIST_SIZES = {"dense": (1000, 5000), "sparse": (75_000, 75_000)}
_TRAINING_SCRIPT = """
    cd plda
    speakerfuse convert train.ark --utt2spk utt2spk -o train.h5
    speakerfuse train-backend train.h5 --method plda -o backend.h5
    ivector-compute-plda ark:spk2utt ark:train.ark kaldi.plda
"""


def prepare_plda(work_directory: Path) -> None:
    """Write embeddings of a two-covariance model, trial lists, keys and back ends to plda/."""
    rng, directory = np.random.default_rng(0), work_directory / "plda"
    directory.mkdir(exist_ok=True)
    row_scales = np.geomspace(1, 0.1, _EMBEDDING_DIM)[:, None]
    speaker_loadings, session_loadings = (
        scale * row_scales * rng.normal(size=(_EMBEDDING_DIM, _EMBEDDING_DIM)) for scale in (1, 2)
    )

    def write_embeddings(name: str, speaker_means: np.ndarray, n_rows: int) -> list[str]:
        """Write `name`.ark, whose row i is of speaker i % _N_SPEAKERS, and return its ids."""
        speaker_index = np.arange(n_rows) % _N_SPEAKERS
        vectors = speaker_means[speaker_index] + _NOISE_STD * rng.normal(
            size=(n_rows, _EMBEDDING_DIM)
        )
        vectors += rng.normal(size=vectors.shape) @ session_loadings
        ids = [f"{name}-{speaker:04d}-{row:06d}" for row, speaker in enumerate(speaker_index)]
        with (directory / f"{name}.ark").open("wb") as stream:
            write_ark(stream, ids, vectors, is_text=False)
        return ids

    training_means, means = rng.normal(size=(2, _N_SPEAKERS, _EMBEDDING_DIM)) @ speaker_loadings
    ids = write_embeddings("train", training_means, _N_SPEAKERS * _TRAINING_SESSIONS)
    write_rows(directory / "utt2spk", ((name, row % _N_SPEAKERS) for row, name in enumerate(ids)))
    write_rows(directory / "spk2utt", ([row, *ids[row::_N_SPEAKERS]] for row in range(_N_SPEAKERS)))
    for list_name, (n_models, n_tests) in _LIST_SIZES.items():
        model_ids = write_embeddings(f"{list_name}_enrol", means, n_models)
        test_ids = write_embeddings(f"{list_name}_test", means, n_tests)
        pair_codes = rng.choice(n_models * n_tests, _N_TRIALS, replace=False)
        pairs = np.transpose(np.divmod(pair_codes, n_tests)).tolist()
        trials = [(model_ids[i], test_ids[j], int((i - j) % _N_SPEAKERS == 0)) for i, j in pairs]
        write_rows(directory / f"{list_name}.trials", (trial[:2] for trial in trials))
        write_rows(directory / f"{list_name}.key", trials)
    measure_usage(_TRAINING_SCRIPT, work_directory)


def compute_eer_excess(list_name: str, work_directory: Path) -> float:
    """Return speakerfuse's EER minus Kaldi's, on the list `list_name`."""
    directory = work_directory / "plda"
    key = read_key(directory / f"{list_name}.key")
    eer, kaldi_eer = (
        evaluate(read_scores(directory / f"{list_name}.{toolkit}.txt"), key).metrics.eer
        for toolkit in ("speakerfuse", "kaldi")
    )
    print(f"  EER of PLDA on the {list_name} list: {eer:.2%}, and Kaldi's {kaldi_eer:.2%}")
    return eer - kaldi_eer
