"""Alignments of training frames to HMM states. Unaligned frames get `UNLABELLED`."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.hmm.model import STATES_PER_UNIT, Hmm, find_unit_starts, make_chunk_slices
from speakerfuse.numerics.hmm.viterbi import find_best_path

UNLABELLED = -1
# Finite, so that a path exists even if a label is shorter than a unit's minimum of three frames.
_MISMATCH_COST = np.float32(200)


@dataclass(frozen=True)
class FrameLabels:
    units: Ints  # (n_frames,) or UNLABELLED
    starts: Ints  # the frames at which a new label begins, ascending from 0

    def remap_units(self, unit_map: Ints) -> FrameLabels:
        """Return labels in which unit u is replaced by `unit_map[u]`."""
        lookup_table = np.append(unit_map, UNLABELLED).astype(np.int16)
        return FrameLabels(lookup_table[self.units], self.starts)


def align_labels_uniformly(_hmm: Hmm, _frames: Floats, labels: FrameLabels) -> Ints:
    """Return (n_frames,) states that divide each label's frames equally among its three states."""
    lengths = np.diff(labels.starts, append=len(labels.units))
    frame_offsets = np.arange(len(labels.units)) - np.repeat(labels.starts, lengths) + 0.5
    state_offsets = (frame_offsets * STATES_PER_UNIT / np.repeat(lengths, lengths)).astype(int)
    return np.where(
        labels.units == UNLABELLED, UNLABELLED, labels.units * STATES_PER_UNIT + state_offsets
    )


def align_decoded_uniformly(hmm: Hmm, frames: Floats, _labels: FrameLabels) -> Ints:
    """Decode `frames` and align each decoded unit uniformly to its three states.

    This is for an initial `hmm`, in which the states of a unit do not yet differ.
    """
    path = hmm.decode_frames(frames)
    return align_labels_uniformly(
        hmm, frames, FrameLabels(path // STATES_PER_UNIT, find_unit_starts(path))
    )


def force_align_frames(hmm: Hmm, frames: Floats, labels: FrameLabels) -> Ints:
    """Return the (n_frames,) best path, constrained to `labels` on the labelled frames.

    Frames in which the path cannot follow the labels get `UNLABELLED`.
    """
    is_labelled = labels.units != UNLABELLED
    if not is_labelled.any():
        return hmm.decode_frames(frames)
    entry_costs = is_labelled * _MISMATCH_COST
    entry_costs[labels.starts] = 0
    # The last row, for UNLABELLED, is all zeros.
    mismatch_costs = np.zeros((hmm.n_units + 1, hmm.n_states), np.float32)
    mismatch_costs[:-1] = (
        np.repeat(1 - np.eye(hmm.n_units), STATES_PER_UNIT, axis=1) * _MISMATCH_COST
    )
    paths = []
    for chunk in make_chunk_slices(len(frames)):
        _, emissions = hmm.compute_log_densities(frames[chunk])
        emissions -= mismatch_costs[labels.units[chunk]]
        paths.append(find_best_path(hmm.transitions, emissions, entry_costs[chunk]))
    path = np.concatenate(paths)
    return np.where(is_labelled & (path // STATES_PER_UNIT != labels.units), UNLABELLED, path)


def force_align_labelled_frames(hmm: Hmm, frames: Floats, labels: FrameLabels) -> Ints:
    """Return the path of `force_align_frames`, with `UNLABELLED` for unlabelled frames."""
    return np.where(labels.units == UNLABELLED, UNLABELLED, force_align_frames(hmm, frames, labels))
