"""The `enrol` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from speakerfuse.cli import excerpts, options
from speakerfuse.errors import format_count


@click.command("enrol")
@click.argument("name", required=False)
@click.argument("audio", type=options.PATH, nargs=-1)
@options.gallery
@click.option("--data", type=options.PATH, metavar="DATA", help="Enrol every speaker of DATA.")
@click.option("--replace", is_flag=True, help="Discard the speaker's earlier recordings.")
@click.option("--remove", is_flag=True, help="Remove NAME from the gallery.")
@click.option("--list", "is_listing", is_flag=True, help="List the enrolled speakers.")
@options.system
@options.json_output
@excerpts.add_excerpt_options
@options.allow_commands
@options.skip_bad
@options.jobs
def run_enrol(
    name: str | None,
    audio: tuple[Path, ...],
    gallery: Path,
    data: Path | None,
    replace: bool,
    remove: bool,
    is_listing: bool,
    json_output: bool,
    skip_bad: bool,
    channels: tuple[int, ...],
    time_ranges: tuple[excerpts.TimeRange, ...],
    **recogniser_options: Any,
) -> None:
    """Enrol the speaker NAME in a gallery.

    Adds the embedding of each AUDIO. The gallery is created if it does not exist.
    """
    has_name = name is not None
    for is_invalid, message in (
        (bool(data) + remove + is_listing > 1, "Give only one of --data, --remove and --list."),
        ((data or is_listing) and has_name, "--data and --list take no NAME or AUDIO."),
        (remove and (audio or not has_name), "--remove takes a NAME, and no AUDIO."),
        (not (data or remove or is_listing or audio), "Give a NAME and AUDIO, or else --data."),
        (
            name and audio and Path(name).suffix and Path(name).is_file(),
            f"{name} is a file. Give the speaker's NAME first.",
        ),
        (replace and (remove or is_listing), "--replace requires AUDIO or --data."),
        (skip_bad and not data, "--skip-bad requires --data."),
    ):
        if is_invalid:
            raise click.UsageError(message)
    options.check_paths([], gallery, is_archive=True)
    recordings, recogniser_options["channel"] = excerpts.select_excerpts(
        audio, channels, time_ranges
    )

    from speakerfuse import recognition

    if remove:
        recognition.remove(gallery, name or "")
        click.echo(f"{gallery}: removed '{name}'", err=True)
        return
    if is_listing:
        speakers = recognition.enrolled(gallery)
    elif data:
        recogniser = recognition.Recogniser(**recogniser_options)
        speakers = recogniser.enrol_data(gallery, data, replace=replace, skip_bad=skip_bad)
    else:
        recogniser = recognition.Recogniser(**recogniser_options)
        speakers = [recogniser.enrol(gallery, name or "", *recordings, replace=replace)]
    if json_output:
        click.echo(json.dumps(list(map(asdict, speakers)), indent=2))
        return
    for speaker in speakers:
        recording_count = format_count(speaker.recordings, "recording")
        click.echo(f"{speaker.name}: {recording_count}, {speaker.speech_seconds:.1f} s of speech")
