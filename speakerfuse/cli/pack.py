"""The `pack` and `train-calibration` commands."""

from pathlib import Path

import click

from speakerfuse.cli import options


@click.command("pack")
@click.argument("sources", type=options.PATH, nargs=-1, metavar="[WORLD... | SYSTEM]")
@options.archive_output
@options.cohort
@click.option(
    "--train",
    type=options.PATH,
    multiple=True,
    metavar="DATA",
    help="Calibrate on these speakers, who must be new to the extractors. May be repeated.",
)
@click.option("--save", type=options.OUTPUT, metavar="FILE", help="Also write the calibration.")
@click.option("--apply", type=options.PATH, metavar="FILE", help="Use a calibration from --save.")
@click.option(
    "--multi-condition",
    type=options.PATH,
    metavar="FILE",
    help="Use a calibration from `train-calibration` instead of the shipped one.",
)
@click.option("--credit", metavar="TEXT", help="Attribution of the training data, shown by `info`.")
@click.option(
    "--if-enough",
    is_flag=True,
    help="If there are too few speakers, omit the cohort or calibration.",
)
@options.channel
@options.allow_commands
@options.jobs
def run_pack(
    sources: tuple[Path, ...],
    output: Path,
    cohort: Path | None,
    train: tuple[Path, ...],
    save: Path | None,
    apply: Path | None,
    multi_condition: Path | None,
    credit: str | None,
    if_enough: bool,
    channel: int | None,
    allow_commands: bool,
    jobs: int | None,
) -> None:
    """Build a system file for the recognition commands.

    It is the --system of compare, enrol, verify and identify.

    The sources are embedding extractors (WORLD) from `train-subspace`, or a SYSTEM whose cohort or
    calibration is to be replaced: a file, campplus or starter. The default is campplus if it is
    installed, or else starter.
    """
    if train and apply:
        raise click.UsageError("Give --train or --apply, not both.")
    if save and not train:
        raise click.UsageError("--save requires --train.")
    options.check_paths([*sources, apply, multi_condition], output, is_archive=True)
    options.check_outputs([*sources, apply, multi_condition], output, save)

    from speakerfuse.recognition.audio_loader import AudioOptions
    from speakerfuse.recognition.packing import pack

    pack(
        sources,
        output,
        cohort=cohort,
        train=train,
        apply=apply,
        save=save,
        multi_condition=multi_condition,
        credit=credit,
        if_enough=if_enough,
        audio_options=AudioOptions(channel, allow_commands, jobs),
    )


@click.command("train-calibration")
@click.argument("data", type=options.PATH, nargs=-1, required=True)
@click.option(
    "-o", "--output", type=options.OUTPUT, required=True, metavar="FILE", help="The JSON to write."
)
@options.system
@click.option(
    "--conditions",
    "n_conditions",
    type=click.IntRange(2, 1000),
    default=48,
    show_default=True,
    help="Number of conditions to simulate.",
)
@click.option(
    "--caution",
    "cautions",
    multiple=True,
    metavar="TEXT",
    help="A limit of the data, for the cautions of --json and --report. May be repeated.",
)
@options.channel
@options.allow_commands
@options.jobs
def run_train_calibration(
    data: tuple[Path, ...],
    output: Path,
    system: Path | None,
    n_conditions: int,
    cautions: tuple[str, ...],
    channel: int | None,
    allow_commands: bool,
    jobs: int | None,
) -> None:
    """Train a calibration that needs no cohort.

    It is trained on simulated rooms, noise and codecs. Each DATA is a population of labelled
    speakers, who must be new to the extractor. `pack --multi-condition` takes the result.
    """
    options.check_paths([system], output)

    from speakerfuse.recognition.audio_loader import AudioOptions
    from speakerfuse.recognition.multi_condition_training import train_calibration

    audio_options = AudioOptions(channel, allow_commands, jobs)
    train_calibration(data, output, system, n_conditions, cautions, audio_options)
