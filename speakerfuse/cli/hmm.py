"""The `train-hmm` and `decode` commands."""

from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.settings import HmmTraining
from speakerfuse.shards import Shard


@click.command("train-hmm")
@click.argument("feats", type=options.PATH, nargs=-1, required=True)
@options.archive_output
@click.option(
    "--labels",
    type=options.PATH,
    metavar="PATH",
    help="Phone labels for part of FEATS: a CTM, .phn or .ptlola file, or a directory of them.",
)
@options.make_count_option(HmmTraining, "classes", "Number of units: merged phones, or clusters.")
@options.make_count_option(HmmTraining, "iterations", "Viterbi training iterations.")
@click.option("--init", type=options.PATH, metavar="HMM", help="Resume from this HMM set.")
@options.make_conf_option("hmm", "labels")
@options.shard
@options.jobs
def run_train_hmm(
    feats: tuple[Path, ...],
    output: Path,
    labels: Path | None,
    classes: int | None,
    iterations: int | None,
    init: Path | None,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Train speaker-independent subword HMMs on FEATS.

    Phone labels are optional.
    """
    from speakerfuse.stages.train_hmm import train_hmm
    from speakerfuse.storage.text.phone_labels import read_phone_labels
    from speakerfuse.storage.text.settings_file import read_settings

    options.check_sharded_training(init, shard, iterations)
    options.check_model_size(init, "hmm", "classes", classes)
    options.check_paths([*feats, labels, init, conf], output, is_archive=True)
    settings = read_settings(conf)
    hmm_settings = options.override_settings(settings.hmm, classes=classes, iterations=iterations)
    phone_labels = read_phone_labels(labels, settings.labels) if labels else None
    if phone_labels:
        options.check_paths({alignment.path for alignment in phone_labels.alignments}, output)
    train_hmm(feats, output, hmm_settings, labels=phone_labels, init=init, shard=shard, jobs=jobs)


@click.command("decode")
@click.argument("hmm", type=options.PATH)
@click.argument("feats", type=options.PATH)
@options.ctm_output
@options.jobs
def run_decode(hmm: Path, feats: Path, output: Path, jobs: int | None) -> None:
    """Decode FEATS into the units of HMM, and write them as CTM."""
    from speakerfuse.stages.decode import decode
    from speakerfuse.storage.text.ctm import write_ctm

    options.check_paths([hmm, feats], output)
    write_ctm(output, decode(hmm, feats, jobs=jobs))
