"""The `train-opd`, `opd-vectors` and `opd-shapes` commands."""

from pathlib import Path
from typing import get_args

import click

from speakerfuse.cli import options
from speakerfuse.reporting import tables
from speakerfuse.settings import OpdTask
from speakerfuse.shards import Shard

_model_option = click.option(
    "--model",
    metavar="ID",
    help="For verification models, use this one and its background speakers.",
)


@click.command("train-opd")
@click.argument("feats", type=options.PATH)
@options.archive_output
@click.option("--task", type=click.Choice(get_args(OpdTask)), required=True)
@click.option(
    "--validation",
    type=options.PATH,
    metavar="FEATS",
    help="Held-out speech for the secondary models.  [default: half of each segment]",
)
@click.option(
    "--background",
    type=options.PATH,
    metavar="FEATS",
    help="For verification, the background speakers.",
)
@options.pool
@options.make_conf_option("verify", "identify")
@options.shard
@options.jobs
def run_train_opd(
    feats: Path,
    output: Path,
    task: OpdTask,
    validation: Path | None,
    background: Path | None,
    pool: Path | None,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Train OPD models for each segment of FEATS.

    Each has a primary and a secondary model.
    """
    if (task == "verify") != bool(background):
        raise click.UsageError("--task verify needs --background, and identify takes none.")
    options.check_paths([feats, validation, background, pool, conf], output, is_archive=True)

    from speakerfuse.stages.train_opd import train_opd
    from speakerfuse.storage.text.maps import read_map
    from speakerfuse.storage.text.settings_file import read_settings

    train_opd(
        feats,
        output,
        task,
        getattr(read_settings(conf), task),
        validation=validation,
        background=background,
        pool=read_map(pool) if pool else None,
        shard=shard,
        jobs=jobs,
    )


@click.command("opd-vectors")
@click.argument("models", type=options.PATH)
@click.argument("feats", type=options.PATH)
@options.archive_output
@_model_option
@options.jobs
def run_opd_vectors(
    models: Path, feats: Path, output: Path, model: str | None, jobs: int | None
) -> None:
    """Write each frame's OPD vector under MODELS.

    The output is a feature archive.
    """
    from speakerfuse.stages.opd_outputs import write_opd_vectors

    options.check_paths([models, feats], output, is_archive=True)
    write_opd_vectors(models, feats, output, model=model, jobs=jobs)


@click.command("opd-shapes")
@click.argument("models", type=options.PATH)
@click.argument("feats", type=options.PATH)
@click.option(
    "--plot", type=options.OUTPUT, metavar="FILE", help="Plot the mean shapes: PNG, SVG or PDF."
)
@click.option(
    "--segment",
    "plotted_segments",
    multiple=True,
    metavar="ID",
    help="A segment to plot. May be repeated.  [default: the first of two speakers]",
)
@_model_option
@options.pool
@options.jobs
def run_opd_shapes(
    models: Path,
    feats: Path,
    plot: Path | None,
    plotted_segments: tuple[str, ...],
    model: str | None,
    pool: Path | None,
    jobs: int | None,
) -> None:
    """Flag segments of FEATS whose OPD shape is an outlier.

    The reference is the validation speech of MODELS. Prints `segment oddness flagged` as TSV, where
    `oddness` is the outlier score. A score above 1 is flagged.
    """
    if (plotted_segments or model) and not plot:
        raise click.UsageError("--segment and --model require --plot.")
    options.check_plot_suffix(plot)
    options.check_paths([models, feats, pool], plot)

    from speakerfuse.stages.opd_outputs import compute_mean_shapes, compute_outlier_scores
    from speakerfuse.storage.text.maps import read_map

    pool_map = read_map(pool) if pool else None
    if plot:
        from speakerfuse.reporting.plots.opd_shapes import save_shapes_plot

        save_shapes_plot(
            compute_mean_shapes(models, feats, plotted_segments, model=model, pool=pool_map), plot
        )
    outlier_scores = compute_outlier_scores(models, feats, pool=pool_map, jobs=jobs)
    rows = (
        [name, value, "short" if value is None else "yes" if value > 1 else "no"]
        for name, value in outlier_scores.items()
    )
    tables.print_tsv([["segment", "oddness", "flagged"], *rows])
