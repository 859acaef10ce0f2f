"""Reading and writing of trial lists, keys and scores in all formats.

Readers detect the format from the content. The path `-` is standard input or output.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Literal, cast

from speakerfuse.errors import InputError
from speakerfuse.settings import ColumnOrder, ListFormat, ListType
from speakerfuse.storage.archives.hdf5 import HDF5_SIGNATURE, is_hdf5
from speakerfuse.storage.filesystem.streams import (
    STANDARD_STREAM,
    get_display_name,
    open_input,
    open_output,
)
from speakerfuse.storage.trial_formats.hdf5 import read_list_archive, write_list_archive
from speakerfuse.storage.trial_formats.matrices import is_matrix_file, read_matrices, write_matrices
from speakerfuse.trials import Key, Scores, SegmentGroups, TrialList, Trials, get_trials


def read_trials(path: Path) -> Trials:
    """Read the trials of a trial list, a key or a score file."""
    return get_trials(cast(TrialList, read_trial_list(path, "trials")))


def read_key(path: Path, columns: Sequence[str] = ()) -> Key:
    """Read a key, keeping the extra `columns`, each given by name or by 1-based number."""
    return cast(Key, read_trial_list(path, "key", columns=columns))


def read_scores(path: Path, allow_shard: bool = False) -> Scores:
    return cast(Scores, read_trial_list(path, "scores", allow_shard=allow_shard))


def read_trial_list(
    path: Path,
    list_type: ListType | None = None,
    *,
    column_order: ColumnOrder | None = None,
    columns: Sequence[str] = (),
    allow_shard: bool = False,
    binary_list_type: Literal["key", "scores", "reject"] = "key",
) -> TrialList | SegmentGroups:
    """Read a list of `list_type`. If that is None, detect the type, which may also be a map.

    See `parse_trial_list` for lists whose values are all 0 or 1.
    """
    source, content = get_display_name(path), None
    if path == STANDARD_STREAM or not is_hdf5(path):
        with open_input(path) as stream:
            if (signature := stream.read(len(HDF5_SIGNATURE))) != HDF5_SIGNATURE:
                # Slow to import.
                from speakerfuse.storage.trial_formats.text_reader import parse_trial_list

                return parse_trial_list(
                    signature, stream, source, list_type, column_order, columns, binary_list_type
                )
            content = io.BytesIO(signature + stream.read())
    if columns:
        raise InputError(f"{source}: only a text-format key has condition columns")
    if is_matrix_file(content or path):
        return read_matrices(content or path, source, list_type)
    return read_list_archive(Path(source), content, list_type, allow_shard)


def read_list_for_conversion(
    path: Path,
    list_type: ListType | None,
    column_order: ColumnOrder | None,
    allow_ambiguous: bool = False,
) -> TrialList:
    """Read the input of `convert`.

    Without `list_type`, a column of 0s and 1s could be scores or labels. That is an error unless
    `allow_ambiguous` is set, for an output format that writes the values unchanged.
    """
    if list_type:
        trial_list = cast(TrialList, read_trial_list(path, list_type, column_order=column_order))
        return get_trials(trial_list) if list_type == "trials" else trial_list
    return cast(
        TrialList,
        read_trial_list(
            path,
            column_order=column_order,
            binary_list_type="scores" if allow_ambiguous else "reject",
        ),
    )


def write_trial_list(
    trial_list: TrialList, path: Path, file_format: ListFormat | None = None
) -> None:
    """Write `trial_list`. `file_format` defaults to HDF5 if `path` ends in .h5, otherwise text."""
    file_format = file_format or ("hdf5" if path.suffix.lower() == ".h5" else "text")

    def write_hdf5(stream: BinaryIO) -> None:
        if file_format == "hdf5":
            write_list_archive(stream, trial_list)
        else:
            write_matrices(stream, trial_list, file_format)

    with open_output(path) as stream:
        if file_format not in ("hdf5", "bosaris", "sidekit"):
            from speakerfuse.storage.trial_formats.text_writer import write_lines  # slow to import

            write_lines(stream, trial_list, file_format)
        elif stream.readable() and stream.seekable():
            write_hdf5(stream)
        else:
            write_hdf5(buffer := io.BytesIO())
            stream.write(buffer.getbuffer())
        stream.flush()
