"""The `info` and `validate` commands."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

import click

from speakerfuse.cli import options
from speakerfuse.errors import InputError
from speakerfuse.reporting import tables


@click.command("info")
@click.argument("paths", type=options.PATH, nargs=-1, required=True)
@options.json_output
@click.option("--ids", is_flag=True, help="List `id speaker sex session` as TSV.")
@click.option("--confusions", is_flag=True, help="Print an HMM set's confusion matrix as TSV.")
@click.option(
    "--durations",
    is_flag=True,
    help="List the `id seconds` of speech in an archive.",
)
def run_info(
    paths: tuple[Path, ...], json_output: bool, ids: bool, confusions: bool, durations: bool
) -> None:
    """Describe archives, DATA, embedding files, score files or trial lists."""
    from speakerfuse.stages.describe import (
        describe,
        load_phone_clustering,
        load_segment_metadata,
        load_speech_seconds,
    )

    if json_output + ids + confusions + durations > 1:
        raise click.UsageError("Give only one of --json, --ids, --confusions and --durations.")
    if confusions:
        for clustering in map(load_phone_clustering, paths):
            tables.print_matrix("labelled", clustering.phones, clustering.confusions.tolist())
    elif durations:
        for path in paths:
            click.echo(
                "\n".join(
                    f"{name} {seconds}" for name, seconds in load_speech_seconds(path).items()
                )
            )
    elif ids:
        for path in paths:
            click.echo(
                "\n".join(map("\t".join, zip(*astuple(load_segment_metadata(path)), strict=True)))
            )
    elif json_output:
        click.echo(json.dumps([{"path": str(path)} | describe(path) for path in paths], indent=2))
    else:
        for path in paths:
            _print_metadata(str(path), describe(path), "")


def _print_metadata(name: str, value: Any, indent: str) -> None:
    """Print `name: value`, with nested dictionaries as indented lines."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value, 1))
    elif isinstance(value, list) and value and isinstance(value[0], str):
        value = " ".join(value)
    if isinstance(value, dict):
        click.echo(f"{indent}{name}:")
        for key, item in value.items():
            _print_metadata(key, item, indent + "  ")
    else:
        click.echo(f"{indent}{name}: {value}")


@click.command("validate")
@click.argument("paths", type=options.PATH, nargs=-1)
@options.make_conf_option("front_end")
@options.channel
@options.allow_commands
@options.jobs
def run_validate(
    paths: tuple[Path, ...],
    conf: Path | None,
    channel: int | None,
    allow_commands: bool,
    jobs: int | None,
) -> None:
    """Read each input completely, and report its errors.

    Takes DATA, whose audio it decodes as `extract` would, archives, embedding files, score
    files, trial lists, keys, maps, phone labels and settings files.
    """
    from speakerfuse.stages.validate import validate
    from speakerfuse.storage.text.settings_file import read_settings

    if not paths and not conf:
        raise click.UsageError("Give at least one path, or --conf.")
    settings = read_settings(conf).front_end
    error_messages = []
    for path in paths:
        try:
            input_type = validate(
                path, settings, channel=channel, allow_commands=allow_commands, jobs=jobs
            )
        except InputError as error:
            error_messages.append(str(error))
        except OSError as error:
            error_messages.append(f"{error.filename}: {error.strerror}")
        else:
            click.echo(f"{path}: valid {input_type}")
    if error_messages:
        raise InputError("\n".join(error_messages))
