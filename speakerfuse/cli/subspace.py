"""The `train-subspace` command."""

from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.settings import SubspaceTraining
from speakerfuse.shards import Shard


@click.command("train-subspace")
@click.argument("feats", type=options.PATH, nargs=-1, required=True)
@options.archive_output
@options.make_count_option(SubspaceTraining, "components", "Maximum number of Gaussians.")
@options.make_count_option(SubspaceTraining, "rank", "Maximum number of eigenchannels.")
@options.make_count_option(SubspaceTraining, "iterations", "EM iterations.")
@click.option("--init", type=options.PATH, metavar="WORLD", help="Resume from this subspace model.")
@options.make_conf_option("subspace")
@options.shard
@options.jobs
def run_train_subspace(
    feats: tuple[Path, ...],
    output: Path,
    components: int | None,
    rank: int | None,
    iterations: int | None,
    init: Path | None,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Train a supervector embedding extractor on FEATS.

    The extractor is a UBM and its eigenchannels. Training uses speakers with several segments;
    `extract --augment` adds speakers and segments.
    """
    from speakerfuse.stages.train_subspace import train_subspace
    from speakerfuse.storage.text.settings_file import read_settings

    options.check_sharded_training(init, shard, iterations)
    options.check_model_size(init, "subspace", "components", components)
    options.check_model_size(init, "subspace", "rank", rank)
    options.check_paths([*feats, init, conf], output, is_archive=True)
    settings = options.override_settings(
        read_settings(conf).subspace, components=components, rank=rank, iterations=iterations
    )
    train_subspace(feats, output, settings, init=init, shard=shard, jobs=jobs)
