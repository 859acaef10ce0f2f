"""OPD vectors and background-normalised scores, from the primary models' log-likelihoods."""

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.settings import OpdEntries

_MIN_LOG_POSTERIOR = np.float32(-30)  # smaller posteriors have denormal squares, which are slow


def compute_opd_vectors(log_likelihoods: Floats, entries: OpdEntries) -> Floats:
    """Return (n_frames, n_models) OPD vectors from (n_models, n_frames) `log_likelihoods`."""
    if entries == "centred":
        log_likelihoods = log_likelihoods - log_likelihoods.mean(axis=0)
    elif entries == "share":
        relative_likelihoods = np.exp(
            np.maximum(log_likelihoods - log_likelihoods.max(axis=0), _MIN_LOG_POSTERIOR)
        )
        log_likelihoods = relative_likelihoods / relative_likelihoods.sum(axis=0)
    return np.ascontiguousarray(log_likelihoods.T)


def compute_background_llr(target_scores: Floats, background_scores: Floats) -> Floats:
    """Return the (n_segments,) LLRs of the target against its averaged background speakers.

    Both arguments are mean log-likelihoods: `target_scores` is (n_segments,) and
    `background_scores` is (n_speakers, n_segments).
    """
    llrs: Floats = (
        target_scores
        - np.logaddexp.reduce(background_scores, axis=0)
        + np.log(len(background_scores))
    )
    return llrs
