"""The text writer for trial lists, keys and scores."""

import select
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from speakerfuse.settings import ListFormat
from speakerfuse.trials import Key, Scores, TrialList, Trials, get_trials

_ROWS_PER_WRITE = 1 << 16
_NIST_VALUE_HEADERS = {Scores: "\tLLR", Key: "\ttargettype", Trials: ""}


def write_lines(stream: BinaryIO, trial_list: TrialList, file_format: ListFormat) -> None:
    """Write one line per trial. Scores use the shortest text that round-trips as float64."""
    trials = get_trials(trial_list)
    models, segments = pa.array(trials.models), pa.array(trials.segments)
    labels = ("1", "0") if file_format == "voxceleb" else ("target", "nontarget")
    if file_format == "nist-tsv":
        stream.write(f"modelid\tsegmentid{_NIST_VALUE_HEADERS[type(trial_list)]}\n".encode())
    for start in range(0, len(trials), _ROWS_PER_WRITE):
        rows = slice(start, start + _ROWS_PER_WRITE)
        columns = [models.take(trials.model_index[rows]), segments.take(trials.segment_index[rows])]
        value_column = 0 if file_format == "voxceleb" else 2
        if isinstance(trial_list, Scores):
            columns.insert(value_column, pa.array(trial_list.values[rows]).cast(pa.string()))
        elif isinstance(trial_list, Key):
            columns.insert(value_column, pc.if_else(trial_list.is_target[rows], *labels))
        lines = pc.binary_join_element_wise(*columns, "\t" if file_format == "nist-tsv" else " ")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        _write_complete_lines(stream, text[0].as_buffer().to_pybytes() + b"\n")


def _write_complete_lines(stream: BinaryIO, content: bytes) -> None:
    """Write `content` in chunks that end at a newline.

    Pipe writes of up to PIPE_BUF bytes are atomic, so a killed writer never truncates a number.
    """
    max_write_size = len(content) if stream.seekable() else select.PIPE_BUF
    start = 0
    while start < len(content):
        end = content.rfind(b"\n", start, start + max_write_size) + 1
        end = end or content.index(b"\n", start) + 1
        stream.write(content[start:end])
        stream.flush()
        start = end
