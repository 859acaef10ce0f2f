"""Equivalent speakerfuse and Kaldi scripts, and the differences between their outputs."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.plda import compute_eer_excess
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.trial_lists import read_scores


@dataclass(frozen=True)
class KaldiComparison:
    """Two scripts that run in the work directory, whose path `compute_difference` receives."""

    name: str
    speakerfuse_script: str
    kaldi_script: str
    compute_difference: Callable[[Path], float]
    tolerance: float
    min_speed_up: float | None = None
    max_megabytes: float = np.inf


def _compute_mfcc_difference(work_directory: Path) -> float:
    """Return 1 minus the minimum correlation of a coefficient, on speakerfuse's speech frames.

    The toolkits' windows, liftering and VAD differ, so the values themselves cannot be equal.
    """
    kaldi_matrices = inputs.read_ark(work_directory / "mfcc.ark")
    with FeatureArchive(work_directory / "features.h5") as features:
        positions = np.split(features.read_array("positions"), features.read_array("offsets")[1:-1])
        kaldi_segments = [
            kaldi_matrices[segment_id][rows, 1:]
            for segment_id, rows in zip(features.metadata.ids, positions, strict=True)
        ]
        kaldi_mfccs = np.concatenate([frames - frames.mean(axis=0) for frames in kaldi_segments])
        mfccs = features.read_array("frames", np.s_[:, : kaldi_mfccs.shape[1]])
    return 1 - min(
        float(np.corrcoef(column, kaldi_column)[0, 1])
        for column, kaldi_column in zip(mfccs.T, kaldi_mfccs.T, strict=True)
    )


def _read_logged_number(prefix_pattern: str, log_path: Path) -> float:
    """Return the last number in `log_path` that follows `prefix_pattern`."""
    return float(re.findall(prefix_pattern + r"(-?[\d.]+)", log_path.read_text())[-1])


def _compute_log_likelihood_difference(work_directory: Path) -> float:
    return abs(
        _read_logged_number("log-likelihood ", work_directory / "em.log")
        - _read_logged_number("likelihood per frame = ", work_directory / "kaldi_em.log")
    )


def _compute_score_difference(work_directory: Path) -> float:
    def read_log_likelihoods(model_name: int | str) -> np.ndarray:
        return np.loadtxt(work_directory / "log_likelihoods" / f"{model_name}.txt", usecols=1)

    scores = read_scores(work_directory / "all_pairs.h5")
    llrs = scores.values.reshape(len(scores.trials.models), -1)
    speaker_log_likelihoods = np.array([read_log_likelihoods(row) for row in range(len(llrs))])
    kaldi_llrs = speaker_log_likelihoods - read_log_likelihoods("ubm")
    return float(np.abs(llrs - kaldi_llrs).max())


def _compute_eer_difference(work_directory: Path) -> float:
    eer: float = json.loads((work_directory / "eer.json").read_text())[0]["eer"]
    return abs(eer - float((work_directory / "kaldi_eer.txt").read_text()) / 100)


def _build_plda_comparison(list_name: str, min_speed_up: float | None) -> KaldiComparison:
    path = f"plda/{list_name}"
    return KaldiComparison(
        f"PLDA, {list_name} list",
        f"speakerfuse score {path}_enrol.ark {path}_test.ark --backend plda/backend.h5 "
        f"--trials {path}.trials --jobs=1 -o {path}.speakerfuse.txt",
        f"ivector-plda-scoring plda/kaldi.plda ark:{path}_enrol.ark ark:{path}_test.ark "
        f"{path}.trials {path}.kaldi.txt",
        partial(compute_eer_excess, list_name),
        tolerance=0.002,
        min_speed_up=min_speed_up,
    )


FEATURES = KaldiComparison(
    "features",
    "speakerfuse extract exp/data/test_30 -o features.h5 --jobs 1",
    """
    extract-segments scp:exp/data/test_30/wav.scp exp/data/test_30/segments ark:- |
      compute-mfcc-feats --dither=0 --sample-frequency=8000 --num-mel-bins=19 \
        --low-freq=200 --high-freq=3800 ark:- ark:mfcc.ark
    compute-vad ark:mfcc.ark ark:vad.ark
    add-deltas ark:mfcc.ark ark:- | apply-cmvn-sliding --center=true ark:- ark:- |
      select-voiced-frames ark:- ark:vad.ark ark:kaldi_features.ark
    """,
    _compute_mfcc_difference,
    tolerance=0.05,
    min_speed_up=5,
)
EM_ITERATION = KaldiComparison(
    "one EM iteration",
    "speakerfuse train-ubm exp/features/test_30.h5 --init exp/gmm/world.h5 --iterations 1 "
    "-o next_ubm.h5 --jobs 1 2>em.log",
    "gmm-global-acc-stats models/ubm.mdl ark:features.ark stats.acc 2>kaldi_em.log",
    _compute_log_likelihood_difference,
    tolerance=0.002,
    min_speed_up=10,
)
SCORING = KaldiComparison(
    "scoring",
    "speakerfuse score exp/gmm/models/enrol.h5 exp/features/test_30.h5 -o all_pairs.h5 --jobs 1",
    """
    gmm-gselect --n=5 models/ubm.mdl ark:features.ark ark:selection.ark
    mkdir -p log_likelihoods
    for model in models/*.mdl; do
      name=${model##*/}
      gmm-global-get-frame-likes --average=true --gselect=ark:selection.ark "$model" \
        ark:features.ark "ark,t:log_likelihoods/${name%.mdl}.txt"
    done
    """,
    _compute_score_difference,
    tolerance=0.02,
    min_speed_up=100,
)
EER = KaldiComparison(
    "EER from HDF5 scores and key",
    "speakerfuse det scores.h5 --key key.h5 --json >eer.json",
    "compute-eer labelled.txt >kaldi_eer.txt",
    _compute_eer_difference,
    tolerance=0.001,
    min_speed_up=3,
)
EER_FROM_TEXT = replace(
    EER,
    name="EER from text scores and key",
    speakerfuse_script="speakerfuse det scores.txt --key key.txt --json >eer.json",
    min_speed_up=0.5,
    max_megabytes=1500,
)
KALDI_COMPARISONS = {
    "features": [FEATURES],
    "em": [EM_ITERATION],
    "scoring": [SCORING],
    "plda": [_build_plda_comparison("dense", 5), _build_plda_comparison("sparse", None)],
    "eer": [EER, EER_FROM_TEXT],
}
