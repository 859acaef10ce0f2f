"""The `merge` command."""

from pathlib import Path

import click

from speakerfuse.cli import options


@click.command("merge")
@click.argument("inputs", type=options.PATH, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    default="-",
    metavar="FILE",
    help="The file to write.  [default, for scores only: standard output]",
)
def run_merge(inputs: tuple[Path, ...], output: Path) -> None:
    """Merge shards, or files of features, embeddings, models or scores.

    Merging the shards of a training iteration gives the updated background model.
    """
    from speakerfuse.stages.merge import merge

    options.check_paths(inputs, output)
    merge(inputs, output)
