"""The `compare`, `verify` and `identify` commands."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from speakerfuse.cli import excerpts, options
from speakerfuse.cli.recognition_output import (
    format_comparison,
    format_identification,
    write_comparison_report,
)
from speakerfuse.settings import IDENTIFY_COSTS, Costs

if TYPE_CHECKING:
    from speakerfuse.recognition import Audio, Comparison, Recogniser

_report = click.option(
    "--report",
    type=options.OUTPUT,
    metavar="FILE",
    help="Also write an HTML page, with the case on the system's Tippett plot.",
)


def _add_recogniser_options[Command: Callable[..., None]](command: Command) -> Command:
    for option in (
        options.jobs,
        options.allow_commands,
        excerpts.add_excerpt_options,
        options.json_output,
        options.cohort,
        options.system,
    ):
        command = option(command)
    return command


def _load_recogniser(
    paths: Sequence[Path],
    channels: Sequence[int],
    time_ranges: Sequence[excerpts.TimeRange],
    p_target: float,
    c_miss: float,
    c_fa: float,
    **recogniser_options: Any,
) -> tuple[Recogniser, list[Audio], Costs]:
    """Return the recogniser, the selected parts of `paths`, and the costs."""
    costs = options.override_settings(Costs(), p_target=p_target, c_miss=c_miss, c_fa=c_fa)
    recordings, channel = excerpts.select_excerpts(paths, channels, time_ranges)

    from speakerfuse.recognition import Recogniser

    return Recogniser(channel=channel, **recogniser_options), recordings, costs


@click.command("compare")
@click.argument("audio", type=options.PATH, nargs=-1, metavar="[AUDIO AUDIO]")
@_report
@click.option(
    "--data",
    type=options.PATH,
    multiple=True,
    metavar="DATA",
    help="The audio of --trials. May be repeated.",
)
@click.option("--trials", type=options.PATH, metavar="LIST", help="Compare these pairs of ids.")
@click.option(
    "--pool", type=options.PATH, metavar="MAP", help="The segments of each model of --trials."
)
@options.skip_bad
@options.score_output
@_add_recogniser_options
@options.add_cost_options
def run_compare(
    audio: tuple[Path, ...],
    report: Path | None,
    data: tuple[Path, ...],
    trials: Path | None,
    pool: Path | None,
    skip_bad: bool,
    output: Path,
    json_output: bool,
    **option_values: Any,
) -> None:
    """Speaker verification on a pair of recordings.

    Decides whether the two are of the same speaker. With --data and --trials, writes each trial's
    log-likelihood ratio, or its similarity if the system gives none.
    """
    has_output = output != Path("-")
    for is_invalid, message in (
        (bool(data) != bool(trials), "Give --data and --trials together."),
        (len(audio) != (0 if data else 2), "Give two AUDIO files, or else --data and --trials."),
        (not data and (pool or skip_bad or has_output), "--pool, --skip-bad and -o need --trials."),
        (data and report, "--report describes one pair. For --trials, use `report` on the scores."),
        (has_output and json_output, "Give -o or --json, not both."),
    ):
        if is_invalid:
            raise click.UsageError(message)
    options.check_outputs([*audio, trials, pool, option_values["system"]], output, report)
    recogniser, recordings, costs = _load_recogniser(audio, **option_values)
    if trials:
        _compare_listed_trials(recogniser, data, trials, pool, skip_bad, costs, output, json_output)
        return
    result = recogniser.compare(recordings[0], recordings[1], costs)
    if report:
        write_comparison_report(report, result, costs, recogniser.get_validation())
    _print_comparison(result, json_output)


@click.command("verify")
@click.argument("name")
@click.argument("audio", type=options.PATH)
@options.gallery
@_report
@_add_recogniser_options
@options.add_cost_options
def run_verify(
    name: str,
    audio: Path,
    gallery: Path,
    report: Path | None,
    json_output: bool,
    **option_values: Any,
) -> None:
    """Verify that AUDIO is of the enrolled speaker NAME."""
    options.check_paths([audio, gallery, option_values["system"]], report)
    recogniser, (recording,), costs = _load_recogniser([audio], **option_values)
    result = recogniser.verify(gallery, name, recording, costs)
    if report:
        write_comparison_report(report, result, costs, recogniser.get_validation(gallery))
    _print_comparison(result, json_output)


@click.command("identify")
@click.argument("audio", type=options.PATH, nargs=-1, metavar="[AUDIO... | DATA]")
@click.option("--data", type=options.PATH, metavar="DATA", help="The same as the argument DATA.")
@options.gallery
@click.option(
    "--top",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    help="Number of candidates to list.",
)
@options.skip_bad
@_add_recogniser_options
@partial(options.add_cost_options, defaults=IDENTIFY_COSTS)
def run_identify(
    audio: tuple[Path, ...],
    data: Path | None,
    gallery: Path,
    top: int,
    skip_bad: bool,
    json_output: bool,
    **option_values: Any,
) -> None:
    """Identify the enrolled speaker of each recording, if any.

    --p-target is the prior probability that the speaker is in the gallery.
    """
    if not data and len(audio) == 1 and audio[0].is_dir():
        data, audio = audio[0], ()
    if bool(data) == bool(audio):
        raise click.UsageError("Give AUDIO files, or else one DATA directory.")
    recogniser, recordings, costs = _load_recogniser(audio, **option_values)
    if data:
        results = recogniser.identify_data(gallery, data, costs, top, skip_bad=skip_bad)
    else:
        results = recogniser.identify_each(gallery, recordings, costs, top, skip_bad=skip_bad)
    if json_output:
        click.echo(json.dumps(list(map(asdict, results)), indent=2))
    else:
        click.echo("\n\n".join(map(format_identification, results)))
    for reason in dict.fromkeys(result.reason for result in results if result.reason):
        click.echo(reason, err=True)


def _print_comparison(result: Comparison, json_output: bool) -> None:
    click.echo(json.dumps(asdict(result), indent=2) if json_output else format_comparison(result))
    if result.reason:
        click.echo(result.reason, err=True)


def _compare_listed_trials(
    recogniser: Recogniser,
    data: Sequence[Path],
    trials_path: Path,
    pool_path: Path | None,
    skip_bad: bool,
    costs: Costs,
    output: Path,
    json_output: bool,
) -> None:
    from speakerfuse.recognition.trial_results import collect_scores, list_id_pairs
    from speakerfuse.storage.text.maps import read_map
    from speakerfuse.storage.trial_lists import read_trials, write_trial_list

    trials, pool = read_trials(trials_path), read_map(pool_path) if pool_path else None
    id_pairs = list_id_pairs(trials)
    results = recogniser.compare_trials(data, id_pairs, costs, pool=pool, skip_bad=skip_bad)
    if json_output:
        documents = [
            {"model": model, "segment": segment} | asdict(result)
            for (model, segment), result in results.items()
        ]
        click.echo(json.dumps(documents, indent=2))
    else:
        write_trial_list(collect_scores(trials, results), output)
