"""The `prepare` command, with a subcommand for each corpus."""

from functools import partial
from pathlib import Path
from typing import get_args

import click

from speakerfuse.cli import options
from speakerfuse.settings import Fold, VoxCelebList

_corpus_option = click.option(
    "--corpus", type=options.PATH, required=True, metavar="DIR", help="The corpus directory."
)
_table_option = click.option(
    "--table",
    type=options.PATH,
    required=True,
    metavar="FILE",
    help="The release's layout: conf/nist.toml or conf/king.toml, or an edited copy.",
)


@click.group("prepare")
def run_prepare() -> None:
    """Write a corpus's data directories, maps and trial lists."""


@run_prepare.command("librispeech")
@_corpus_option
@options.experiment
@click.option(
    "--fold", type=click.Choice(get_args(Fold)), required=True, help="The speakers to evaluate."
)
@click.option("--download", is_flag=True, help="First download any missing subsets.")
@click.option(
    "--mirror",
    default="https://www.openslr.org/resources",
    show_default=True,
    metavar="URL",
    help="The base URL for --download.",
)
@options.jobs
def run_prepare_librispeech(
    corpus: Path,
    experiment_directory: Path,
    fold: Fold,
    download: bool,
    mirror: str,
    jobs: int | None,
) -> None:
    """Prepare LibriSpeech, arranged as a NIST 1998 evaluation."""
    from speakerfuse.corpora.librispeech import download_librispeech, prepare_librispeech

    if download:
        download_librispeech(corpus, mirror)
    prepare_librispeech(corpus, experiment_directory, fold, jobs)


@run_prepare.command("librispeech-phones")
@_corpus_option
@options.ctm_output
@click.option("--check", is_flag=True, help="Only check that the aligner is installed.")
@options.jobs
def run_prepare_librispeech_phones(
    corpus: Path, output: Path, check: bool, jobs: int | None
) -> None:
    """Write phone labels for LibriSpeech's train-clean-5, by forced alignment."""
    from speakerfuse.corpora.aligner import require_aligner
    from speakerfuse.corpora.librispeech import label_librispeech

    options.check_paths([], output)
    require_aligner()
    if not check:
        label_librispeech(corpus, output, jobs)


@run_prepare.command("demo")
@options.experiment
@click.option(
    "--speakers",
    "n_speakers",
    type=click.IntRange(8, 100_000),
    default=40,
    show_default=True,
    help="Number of speakers. Half of them are the background set.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.jobs
def run_prepare_demo(
    experiment_directory: Path, n_speakers: int, seed: int, jobs: int | None
) -> None:
    """Synthesise a corpus, with phone labels."""
    from speakerfuse.corpora.synthetic import prepare_demo

    prepare_demo(experiment_directory, n_speakers, seed, jobs)


@run_prepare.command("folder")
@_corpus_option
@options.experiment
@options.channel
@options.allow_commands
@options.skip_bad
@options.jobs
def run_prepare_recordings(
    corpus: Path,
    experiment_directory: Path,
    channel: int | None,
    allow_commands: bool,
    skip_bad: bool,
    jobs: int | None,
) -> None:
    """Prepare a corpus of your own recordings.

    --corpus has <speaker>/<file> or <speaker>/<session>/<file>, or is a Kaldi data directory.
    """
    from speakerfuse.corpora.folder import prepare_recordings, select_labelled_recordings
    from speakerfuse.stages.inputs.recordings import read_recordings
    from speakerfuse.stages.inputs.speech_regions import scan_recordings

    recordings = select_labelled_recordings(
        corpus, read_recordings(corpus, channel, allow_commands)
    )
    prepare_recordings(
        corpus, experiment_directory, scan_recordings(corpus, recordings, skip_bad, jobs)
    )


@run_prepare.command("nist")
@click.argument("release")
@_corpus_option
@options.experiment
@_table_option
@click.option(
    "--background",
    type=options.PATH,
    multiple=True,
    metavar="DIR",
    help="Other releases' discs, or a Kaldi data directory. May be repeated.",
)
@click.option("--key", type=options.PATH, multiple=True, help="A key file. May be repeated.")
@options.skip_bad
@options.jobs
def run_prepare_nist(
    release: str,
    corpus: Path,
    experiment_directory: Path,
    table: Path,
    background: tuple[Path, ...],
    key: tuple[Path, ...],
    skip_bad: bool,
    jobs: int | None,
) -> None:
    """Prepare one of NIST's evaluations of 1996 to 1998. RELEASE is a section of the table."""
    from speakerfuse.corpora.nist.evaluation import prepare_nist
    from speakerfuse.stages.inputs.speech_regions import filter_usable_segments

    segment_filter = partial(filter_usable_segments, corpus, jobs) if skip_bad else None
    prepare_nist(release, table, corpus, experiment_directory, background, key, segment_filter)


@run_prepare.command("king")
@_corpus_option
@options.experiment
@_table_option
@click.option(
    "--pattern", help="The end of each audio path, such as 'wb/w{session}_{speaker}.wav'."
)
@click.option(
    "--speakers",
    default="",
    metavar="LIST",
    help="The speakers of the first set.  [default: the first 19]",
)
@options.channel
@options.allow_commands
@options.skip_bad
@options.jobs
def run_prepare_king(
    corpus: Path,
    experiment_directory: Path,
    table: Path,
    pattern: str | None,
    speakers: str,
    channel: int | None,
    allow_commands: bool,
    skip_bad: bool,
    jobs: int | None,
) -> None:
    """Prepare KING, or a Kaldi data directory, for closed-set identification."""
    from speakerfuse.corpora.king import KingTable, find_king_recordings, prepare_king
    from speakerfuse.errors import add_error_context
    from speakerfuse.stages.inputs.recordings import apply_default_channel, read_recordings
    from speakerfuse.stages.inputs.speech_regions import scan_recordings
    from speakerfuse.storage.text.settings_file import parse_table, read_toml

    document = read_toml(table)
    with add_error_context(table):
        layout = parse_table(KingTable, document)
    if (corpus / "wav.scp").exists() and not pattern:
        recordings = read_recordings(corpus, channel, allow_commands)
    else:
        recordings = apply_default_channel(
            find_king_recordings(
                corpus, experiment_directory, [pattern] if pattern else layout.files
            ),
            channel,
        )
    speaker_ids = speakers.replace(",", " ").split()
    prepare_king(
        corpus,
        experiment_directory,
        scan_recordings(corpus, recordings, skip_bad, jobs),
        layout,
        speaker_ids,
    )


@run_prepare.command("voxceleb")
@_corpus_option
@options.experiment
@click.option(
    "--lists",
    type=options.PATH,
    metavar="DIR",
    help="The directory of the published trial lists.  [default: --corpus]",
)
@click.option(
    "--only",
    type=click.Choice(get_args(VoxCelebList)),
    multiple=True,
    help="Prepare this list. May be repeated.  [default: all that are found]",
)
@click.option("--background", type=options.PATH, metavar="DATA", help="Other speakers' speech.")
def run_prepare_voxceleb(
    corpus: Path,
    experiment_directory: Path,
    lists: Path | None,
    only: tuple[VoxCelebList, ...],
    background: Path | None,
) -> None:
    """Prepare VoxCeleb1's O, E and H trial lists."""
    from speakerfuse.corpora.voxceleb import prepare_voxceleb

    prepare_voxceleb(corpus, experiment_directory, lists, background, only)


@run_prepare.command("kaldi")
@click.argument("name")
@click.option(
    "--data", type=options.PATH, required=True, metavar="DIR", help="The directories and lists."
)
@options.experiment
def run_prepare_kaldi(name: str, data: Path, experiment_directory: Path) -> None:
    """Import existing Kaldi data directories and trials, for the recipe NAME."""
    from speakerfuse.corpora.kaldi import prepare_kaldi

    prepare_kaldi(data, experiment_directory, name)


@run_prepare.command("check")
@click.option("--enrol", type=options.PATH, required=True, metavar="DATA")
@click.option("--cohort", type=options.PATH, required=True, metavar="DATA")
@click.option("--background", type=options.PATH, multiple=True, metavar="DATA")
@click.option(
    "--condition",
    "conditions",
    type=(options.PATH,) * 3,
    multiple=True,
    metavar="MAP DATA LIST",
    help="A condition's model map, test data and trials. May be repeated.",
)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    default="-",
    metavar="FILE",
    help="Write warnings to this file.",
)
def run_prepare_check(
    enrol: Path,
    cohort: Path,
    background: tuple[Path, ...],
    conditions: tuple[tuple[Path, Path, Path], ...],
    output: Path,
) -> None:
    """Check that an experiment's lists are consistent and have no data leakage."""
    from speakerfuse.stages.inputs.experiment_lists import Condition, check_experiment_lists
    from speakerfuse.storage.text.tables import write_rows

    options.check_paths([path for condition in conditions for path in condition], output)
    notes = check_experiment_lists(
        enrol, cohort, background, [Condition(*paths) for paths in conditions]
    )
    write_rows(output, [[note] for note in notes])


@run_prepare.command("settings")
@click.argument("files", type=options.PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=options.OUTPUT, default="-", metavar="FILE")
def run_prepare_settings(files: tuple[Path, ...], output: Path) -> None:
    """Write all settings, merged from FILES; later files override earlier ones."""
    from speakerfuse.storage.text.settings_file import format_toml, read_settings
    from speakerfuse.storage.text.tables import write_rows

    options.check_paths(files, output)
    header_comment = (
        "# Generated from other files, and replaced when a recipe runs. Edit those instead."
    )
    write_rows(output, [[header_comment], [format_toml(read_settings(*files))]])
