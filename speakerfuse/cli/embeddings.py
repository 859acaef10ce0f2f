"""The `download`, `embed` and `train-backend` commands."""

from pathlib import Path
from typing import Any, get_args

import click

from speakerfuse.cli import options
from speakerfuse.errors import InputError
from speakerfuse.settings import BackendMethod, BackendTraining
from speakerfuse.shards import Shard


class _ModelPath(click.Path):
    """A path or a pretrained model's name, as a Path, so that `job` detects a changed model."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        from speakerfuse.storage.model_paths import resolve_model_path

        return resolve_model_path(value)


@click.command("download")
@click.option(
    "--from", "source", type=options.PATH, metavar="FILE", help="Install this local copy instead."
)
@click.option("--check", is_flag=True, help="Only print its path; fail if it is not installed.")
def run_download(source: Path | None, check: bool) -> None:
    """Install the default network, CAM++ (28 MB), from Hugging Face.

    It is stored in $SPEAKERFUSE_CACHE, by default the user's cache directory.
    """
    if check and source:
        raise click.UsageError("Give --from or --check, not both.")
    if check:
        from speakerfuse.storage.model_paths import get_default_network_path

        if not (path := get_default_network_path()).is_file():
            raise InputError(f"{path}: the network is not installed. Run `speakerfuse download`.")
        click.echo(path)
        return
    from speakerfuse.stages.download import download

    download(source)


@click.command("embed")
@click.argument("data", type=options.PATH)
@options.archive_output
@click.option(
    "--model",
    type=_ModelPath(),
    default="campplus",
    show_default=True,
    metavar="MODEL",
    help="campplus (see `download`), starter, an ONNX network, or a system file.",
)
@options.augment
@options.make_conf_option("network", "augmentation")
@options.channel
@options.allow_commands
@options.skip_bad
@options.shard
@options.jobs
def run_embed(
    data: Path,
    output: Path,
    model: Path,
    augment: bool,
    conf: Path | None,
    channel: int | None,
    allow_commands: bool,
    skip_bad: bool,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Extract a speaker embedding from each segment of DATA.

    DATA is a Kaldi data directory, or a directory of audio files, as for `extract`.
    """
    options.check_paths([model, conf], output, is_archive=True)

    from speakerfuse.stages.embed import embed
    from speakerfuse.storage.text.settings_file import read_settings

    settings = read_settings(conf)
    embed(
        data,
        output,
        model,
        settings.network,
        augmentation=settings.augmentation if augment else None,
        channel=channel,
        allow_commands=allow_commands,
        skip_bad=skip_bad,
        shard=shard,
        jobs=jobs,
    )


@click.command("train-backend")
@click.argument("embeddings", type=options.PATH, nargs=-1, required=True)
@options.archive_output
@click.option(
    "--method",
    type=click.Choice(get_args(BackendMethod)),
    help="cosine only centres. whiten, wccn and lda project before the cosine. The last two, and "
    f"plda, need speaker labels.  [default: {BackendTraining.method}]",
)
@click.option(
    "--dimensions",
    type=int,
    metavar="N",
    help="For lda and plda: keep this many of the most discriminant directions.",
)
@click.option(
    "--shrinkage",
    type=float,
    metavar="S",
    help="From near 0 (sample covariances) to 1 (spherical ones).  "
    "[default: selected on held-out speakers]",
)
@click.option(
    "--adapt",
    type=options.PATH,
    metavar="EMBEDDINGS",
    help="Adapt to these embeddings from the target domain. They need no labels.",
)
@options.make_conf_option("backend")
def run_train_backend(
    embeddings: tuple[Path, ...],
    output: Path,
    method: BackendMethod | None,
    dimensions: int | None,
    shrinkage: float | None,
    adapt: Path | None,
    conf: Path | None,
) -> None:
    """Train a scoring back end on EMBEDDINGS, for `score --backend`."""
    options.check_paths([*embeddings, adapt, conf], output, is_archive=True)
    options.check_indexed_arks([*embeddings, adapt], output)

    from speakerfuse.stages.train_backend import train_backend
    from speakerfuse.storage.text.settings_file import read_settings

    settings = options.override_settings(
        read_settings(conf).backend, method=method, dimensions=dimensions, shrinkage=shrinkage
    )
    train_backend(embeddings, output, settings, adapt=adapt)
