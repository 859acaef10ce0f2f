"""The `extract` command."""

from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.shards import Shard


@click.command("extract")
@click.argument("data", type=options.PATH)
@options.archive_output
@options.augment
@options.make_conf_option("front_end", "augmentation")
@options.channel
@options.allow_commands
@options.skip_bad
@options.shard
@options.jobs
def run_extract(
    data: Path,
    output: Path,
    augment: bool,
    conf: Path | None,
    channel: int | None,
    allow_commands: bool,
    skip_bad: bool,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Extract MFCC features from the speech in DATA.

    DATA is a Kaldi data directory, or a directory of audio files. In the latter, an id is the
    relative path without its extension, and the first subdirectory names the speaker.
    """
    from speakerfuse.stages.extract import extract
    from speakerfuse.storage.text.settings_file import read_settings

    options.check_paths([conf], output, is_archive=True)
    settings = read_settings(conf)
    extract(
        data,
        output,
        settings.front_end,
        augmentation=settings.augmentation if augment else None,
        channel=channel,
        allow_commands=allow_commands,
        skip_bad=skip_bad,
        shard=shard,
        jobs=jobs,
    )
