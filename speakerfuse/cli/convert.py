"""The `convert` command."""

import logging
import math
from pathlib import Path
from typing import Literal, get_args

import click

from speakerfuse.cli import options
from speakerfuse.errors import InputError
from speakerfuse.settings import ColumnOrder, ListFormat, ListType

log = logging.getLogger(__name__)

_NIST_FIELDS = "sex train model test segment decision score".split()


@click.command("convert")
@click.argument("scores", type=options.PATH)
@options.score_output
@click.option(
    "--format",
    "file_format",
    type=click.Choice([*get_args(ListFormat), "nist"]),
    help="The output format, whatever the file's extension.",
)
@click.option(
    "--kind",
    "list_type",
    type=click.Choice([*get_args(ListType), "embeddings"]),
    help="The type of SCORES, if it is ambiguous.",
)
@click.option(
    "--value",
    "column_order",
    type=click.Choice(get_args(ColumnOrder)),
    help="Which field of a line is the score or label, if that is ambiguous.",
)
@click.option("--sexes", type=options.PATH, metavar="FILE", help="For nist: `model m|f` lines.")
@click.option(
    "--condition",
    type=(str, str),
    metavar="TRAIN TEST",
    help="For nist: the condition codes, such as 1S and 30.",
)
@click.option("--threshold", type=float, help="For nist: the lowest score that is decided T.")
@click.option(
    "--fields", metavar="LIST", help=f"For nist: the columns.  [default: {','.join(_NIST_FIELDS)}]"
)
@click.option(
    "--ids", type=options.PATH, metavar="FILE", help="The ids of a .npy file's rows, one per line."
)
@click.option(
    "--utt2spk", type=options.PATH, metavar="FILE", help="For embeddings: `id speaker` lines."
)
@click.option(
    "--extractor",
    metavar="NAME",
    help="Name the source of imported embeddings, so that they never mix with another's.",
)
def run_convert(
    scores: Path,
    output: Path,
    file_format: ListFormat | Literal["nist"] | None,
    list_type: ListType | Literal["embeddings"] | None,
    column_order: ColumnOrder | None,
    sexes: Path | None,
    condition: tuple[str, str] | None,
    threshold: float | None,
    fields: str | None,
    ids: Path | None,
    utt2spk: Path | None,
    extractor: str | None,
) -> None:
    """Convert SCORES, a key, a trial list or embeddings to another format.

    The extension gives the format of embeddings: .h5, .npz, .npy, or Kaldi's .ark or .scp, which
    are binary unless --format is text. Standard output gets a text ark.
    """
    from speakerfuse.storage.embedding_files import is_embedding_file
    from speakerfuse.storage.trial_lists import read_list_for_conversion, write_trial_list
    from speakerfuse.trials import Key, Labels, Scores

    options.check_paths([scores, sexes, ids, utt2spk], output)
    if list_type == "embeddings" or (not list_type and is_embedding_file(scores)):
        if column_order or sexes or condition or fields or threshold is not None:
            raise click.UsageError("--value and the options of nist do not apply to embeddings.")
        _convert_embedding_file(scores, output, file_format, ids, utt2spk, extractor)
        return
    if ids or utt2spk or extractor:
        scores.stat()  # a missing file is the more likely cause
        raise click.UsageError(
            f"--ids, --utt2spk and --extractor are for embeddings, and {scores} has none."
        )
    if file_format != "nist":
        if sexes or condition or fields or threshold is not None:
            raise click.UsageError("--sexes, --condition, --threshold and --fields are for nist.")
        preserves_values = (
            file_format in ("text", "voxceleb") if file_format else output.suffix.lower() != ".h5"
        )
        entries = read_list_for_conversion(scores, list_type, column_order, preserves_values)
        write_trial_list(entries, output, file_format)
        if isinstance(entries, Key) and entries.has_extra_columns:
            log.warning(
                "%s: its extra columns are not written. Keep it for `det --by`.", entries.source
            )
        return
    if not (sexes and condition and threshold is not None and math.isfinite(threshold)):
        raise click.UsageError("--format nist needs --sexes, --condition and a finite --threshold.")
    field_names = fields.split(",") if fields else _NIST_FIELDS
    if not set(field_names) <= set(_NIST_FIELDS):
        raise click.UsageError(f"--fields must be among {','.join(_NIST_FIELDS)}.")

    from speakerfuse.reporting.nist_submission import build_submission_rows
    from speakerfuse.storage.text.maps import read_sexes
    from speakerfuse.storage.text.tables import write_rows

    entries = read_list_for_conversion(scores, list_type or "scores", column_order)
    if not isinstance(entries, Scores):
        raise InputError(f"{scores}: --format nist needs scores, not a key or a trial list")
    model_sexes = Labels(read_sexes(sexes), str(sexes))
    write_rows(
        output,
        list(build_submission_rows(entries, model_sexes, *condition, threshold, field_names)),
    )


def _convert_embedding_file(
    source: Path,
    output: Path,
    file_format: str | None,
    ids: Path | None,
    utt2spk: Path | None,
    extractor: str | None,
) -> None:
    from speakerfuse.stages.convert_embeddings import convert_embeddings
    from speakerfuse.storage.embedding_files import OUTPUT_SUFFIXES

    suffix, is_npy_input = output.suffix.lower(), source.suffix.lower() == ".npy"
    is_text = file_format == "text" or suffix == ".txt" or output == Path("-")
    for is_invalid, message in (
        (
            file_format not in (None, "text") or (is_text and suffix in (".h5", ".npz", ".npy")),
            "For embeddings, --format can only be text, for Kaldi's files.",
        ),
        (
            not is_text and suffix not in OUTPUT_SUFFIXES,
            f"-o must end in one of {', '.join(OUTPUT_SUFFIXES)} for embeddings.",
        ),
        (
            bool(ids) != (is_npy_input or suffix == ".npy"),
            "A .npy file needs --ids FILE, and no other format takes it.",
        ),
        (
            (utt2spk or extractor) and suffix != ".h5",
            "Only a .h5 output stores --utt2spk and --extractor.",
        ),
    ):
        if is_invalid:
            raise click.UsageError(message)
    if ids and not is_npy_input:
        options.check_outputs([source], output, ids)
    convert_embeddings(
        source, output, ids=ids, utt2spk=utt2spk, extractor_name=extractor, is_text=is_text
    )
