"""The HDF5 formats of BOSARIS and SIDEKIT, which store (n_models, n_segments) matrices."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from speakerfuse.errors import InputError, add_error_context
from speakerfuse.settings import ListFormat, ListType
from speakerfuse.storage.archives.hdf5 import (
    HDF5_ERRORS,
    collect_datasets,
    format_hdf5_error,
    is_hdf5,
    open_hdf5,
)
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.archives.writer import create_hdf5
from speakerfuse.trials import Key, Scores, TrialList, Trials, get_trials

MAX_CELLS = 500_000_000
_ID_DATASETS = {"bosaris": ("ID/row_ids", "ID/column_ids"), "sidekit": ("modelset", "segset")}
_MAX_IDS = 10_000_000
_MAX_COMPRESSION = 1100  # sparse masks approach gzip's maximum compression ratio

type Datasets = dict[str, h5py.Dataset]


def is_matrix_file(file: Path | BinaryIO) -> bool:
    try:
        with open_hdf5(file) as hdf5_file:
            return not {"ID", "modelset"}.isdisjoint(hdf5_file)
    except HDF5_ERRORS:
        return False


def is_archive(path: Path) -> bool:
    """Return whether `path` is an HDF5 file that is not in the BOSARIS or SIDEKIT format."""
    return is_hdf5(path) and not is_matrix_file(path)


def read_matrices(file: Path | BinaryIO, source: str, list_type: ListType | None) -> TrialList:
    """Read a BOSARIS or SIDEKIT `file`. `source` is its name for error messages."""
    try:
        with add_error_context(source), open_hdf5(file) as hdf5_file:
            return _parse_datasets(collect_datasets(hdf5_file, _MAX_COMPRESSION), source, list_type)
    except HDF5_ERRORS as error:
        reason = format_hdf5_error(error)
        raise InputError(
            f"{source}: not a valid BOSARIS or SIDEKIT file, or damaged ({reason})"
        ) from None


def _parse_datasets(datasets: Datasets, source: str, list_type: ListType | None) -> TrialList:
    file_format = "sidekit" if "modelset" in datasets else "bosaris"
    models, segments = (_read_ids(datasets, name) for name in _ID_DATASETS[file_format])
    if math.prod(shape := (len(models), len(segments))) > MAX_CELLS:
        raise InputError(f"its matrices are {shape}, and the limit is {MAX_CELLS:,} cells")

    def read_matrix(name: str) -> NDArray[Any]:
        if (stored_shape := datasets[name].shape) not in (shape, shape[::-1]):
            raise InputError(f"{name} has the shape {stored_shape}, but the ids give {shape}")
        matrix: NDArray[Any] = datasets[name][()]
        return matrix if stored_shape == shape else matrix.T  # MATLAB may write the transpose

    has_scores = "scores" in datasets and (list_type != "key" or "trial_mask" not in datasets)
    if list_type in ("key", "scores") and has_scores != (list_type == "scores"):
        raise InputError(
            "contains scores, not a key" if has_scores else "contains trials, but no scores"
        )
    mask = read_matrix("score_mask" if has_scores else "trial_mask")
    rows, columns = (indexes.astype(np.int32) for indexes in np.nonzero(mask))
    if not len(rows):
        raise InputError("its mask has no trial")
    trials = Trials(models, segments, rows, columns).select_rows(slice(None))  # drops unused ids
    if has_scores:
        scores = read_matrix("scores")[rows, columns].astype(float)
        if len(invalid_rows := np.flatnonzero(~np.isfinite(scores))):
            raise InputError(
                f"the score of '{next(trials.format_pairs(invalid_rows))}' is not a finite number"
            )
        fingerprint = compute_digest(models, segments, rows, columns, scores)
        return Scores(trials, scores, source, fingerprint=fingerprint)
    signs = mask[rows, columns]
    if not np.isin(signs, (-1, 1)).all():
        raise InputError("its trial_mask contains values other than 1, -1 and 0")
    return Key(trials, signs > 0, source) if list_type == "key" or signs.min() < 0 else trials


def _read_ids(datasets: Datasets, name: str) -> list[str]:
    if (n_ids := datasets[name].size) > _MAX_IDS:
        raise InputError(f"{name} has {n_ids:,} ids, and the limit is {_MAX_IDS:,}")
    ids = [bytes.decode(raw_id).strip() for raw_id in np.ravel(datasets[name][()]).tolist()]
    for entry_id, count in Counter(ids).items():
        if count > 1 or entry_id.split() != [entry_id]:
            raise InputError(f"'{entry_id}' in {name} is repeated, empty, or has white space in it")
    return ids


def write_matrices(stream: BinaryIO, trial_list: TrialList, file_format: ListFormat) -> None:
    """Write `trial_list` with sorted ids, as both toolkits store them."""
    trials = get_trials(trial_list)
    shape = len(trials.models), len(trials.segments)
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(
            f"{file_format} would need a matrix of {shape[0]:,} by {shape[1]:,}, and the limit is "
            f"{MAX_CELLS:,} cells. Choose another format."
        )
    id_arrays = [
        np.array([entry_id.encode() for entry_id in ids])
        for ids in (trials.models, trials.segments)
    ]
    ranks = [np.argsort(np.argsort(id_array)) for id_array in id_arrays]
    cell_indexes = ranks[0][trials.model_index], ranks[1][trials.segment_index]
    cell_values: dict[str, Any] = {"trial_mask": np.int8(1)}
    if isinstance(trial_list, Scores):
        cell_values = {"scores": trial_list.values, "score_mask": np.int8(1)}
    elif isinstance(trial_list, Key):
        cell_values = {"trial_mask": np.where(trial_list.is_target, 1, -1).astype(np.int8)}
    with create_hdf5(stream) as writer:
        for name, id_array in zip(_ID_DATASETS[file_format], id_arrays, strict=True):
            writer.file[name] = np.sort(id_array)
        if file_format == "bosaris":
            writer.file["file_format"] = np.array([b"2.0"], "S4")
        for name, values in cell_values.items():
            matrix = np.zeros(shape, values.dtype)
            matrix[cell_indexes] = values
            writer.file[name] = matrix
