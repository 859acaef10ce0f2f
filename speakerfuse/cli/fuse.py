"""The `fuse` command."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from speakerfuse.cli import options
from speakerfuse.cli.calibrate import CalibrationOptions, add_calibration_options
from speakerfuse.settings import Criterion


def _parse_numbers(
    _context: click.Context, option: click.Parameter, text: str | None
) -> list[float]:
    try:
        numbers = [] if text is None else [float(field) for field in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    allowed_infinities = [math.inf] if option.name == "max_scores" else []
    if not all(math.isfinite(number) or number in allowed_infinities for number in numbers):
        raise click.BadParameter(f"expected numbers such as 0.7,0.3 but found '{text}'")
    return numbers


@click.command("fuse")
@click.argument("scores", type=options.PATH, nargs=-1)
@options.score_output
@click.option(
    "--reverse",
    type=options.PATH,
    multiple=True,
    metavar="SCORES",
    help="An input whose id columns must be swapped, such as test-train scores. May be repeated.",
)
@options.add_session_options
@click.option("--trials", type=options.PATH, metavar="LIST", help="The trials to write.")
@click.option(
    "--weights",
    callback=_parse_numbers,
    metavar="W,...",
    help="The weights of SCORES, then of the --reverse inputs.  [default: 1 each]",
)
@click.option(
    "--max-scores",
    callback=_parse_numbers,
    metavar="M,...",
    help="With --weights: clip each input's scores at this upper limit, or inf, before weighting.",
)
@click.option(
    "--alpha", type=float, metavar="A", help="Fuse two inputs with the weights A and 1 - A."
)
@click.option("--key", type=options.PATH, help="Select --alpha on these development trials.")
@click.option(
    "--criterion",
    type=click.Choice(get_args(Criterion)),
    help="The metric that --key optimises.  [default: min-dcf]",
)
@click.option("--save-alpha", type=options.OUTPUT, metavar="FILE", help="Write the selected alpha.")
@click.option(
    "--train", type=options.PATH, metavar="KEY", help="Train the weights by logistic regression."
)
@add_calibration_options
@options.skip_missing
def run_fuse(
    scores: tuple[Path, ...],
    output: Path,
    reverse: tuple[Path, ...],
    sessions: Path | None,
    model_sessions: Path | None,
    test_sessions: Path | None,
    trials: Path | None,
    weights: list[float],
    max_scores: list[float],
    alpha: float | None,
    key: Path | None,
    criterion: Criterion | None,
    save_alpha: Path | None,
    skip_missing: bool,
    **option_values: Any,
) -> None:
    """Fuse SCORES, with fixed or trained weights.

    Scores are joined by their id pairs. With --sessions, each input is first averaged over each
    trial's segment pairs.
    """
    session_map_paths = (sessions, model_sessions, test_sessions)
    calibration = CalibrationOptions(**option_values)
    n_inputs = len(scores) + len(reverse)
    uses_calibration = bool(calibration.train or calibration.apply)
    is_cross_validated = bool(calibration.cross_validate or calibration.speakers)
    training_values = (
        calibration.save,
        calibration.durations,
        calibration.prior,
        calibration.regularisation,
    )
    for is_invalid, message in (
        (not n_inputs, "Give at least one score file, or - for standard input."),
        (
            weights and len(weights) != n_inputs,
            f"--weights needs one number per input: {n_inputs}, not {len(weights)}.",
        ),
        (
            max_scores and len(max_scores) != len(weights),
            "--max-scores needs --weights, and one number per input.",
        ),
        (any(session_map_paths) and not trials, "--sessions needs --trials."),
        (
            bool(weights) + (alpha is not None) + bool(key) + uses_calibration > 1,
            "Give only one of --weights, --alpha, --key, --train and --apply.",
        ),
        (
            not uses_calibration and any(value is not None for value in training_values),
            "--save, --durations, --prior and --regularisation require --train.",
        ),
        (
            (alpha is not None or key) and n_inputs != 2,
            f"--alpha and --key pool two inputs, not {n_inputs}. See --train.",
        ),
        (alpha is not None and not 0 <= alpha <= 1, "--alpha must be from 0 to 1."),
        ((criterion or save_alpha) and not key, "--criterion and --save-alpha require --key."),
        (
            is_cross_validated and not (key or calibration.train),
            "--cross-validate and --speakers require --key or --train.",
        ),
        (
            key and (any(session_map_paths) or skip_missing),
            "--key takes no --sessions or --skip-missing.",
        ),
        (
            is_cross_validated and trials and not any(session_map_paths),
            "Cross-validation writes the key's trials, so takes no --trials.",
        ),
    ):
        if is_invalid:
            raise click.UsageError(message)
    input_paths = [*scores, *reverse, *session_map_paths, trials, key]
    calibration.check_usage(input_paths, output)
    options.check_outputs([*input_paths, calibration.speakers], output, save_alpha)

    from speakerfuse.stages.fuse import fuse
    from speakerfuse.storage.text.maps import read_label_file, read_sessions
    from speakerfuse.storage.text.tables import write_rows
    from speakerfuse.storage.trial_lists import read_key, read_scores, read_trials, write_trial_list

    inputs = [*map(read_scores, scores), *(read_scores(path).swap_sides() for path in reverse)]
    requested_trials = read_trials(trials) if trials else None
    fuse_scores = partial(
        fuse,
        trials=requested_trials,
        sessions=read_sessions(*session_map_paths),
        skip_missing=skip_missing,
        max_scores=max_scores,
    )
    if uses_calibration:
        if any(session_map_paths):
            inputs = [
                replace(fuse_scores([system_scores]), source=system_scores.source)
                for system_scores in inputs
            ]
        fused_scores = calibration.compute_llrs(inputs, requested_trials, skip_missing)
    elif key:
        from speakerfuse.stages.opinion_pool import cross_validate_pool, find_best_alpha

        search_arguments = inputs[0], inputs[1], read_key(key), criterion or "min-dcf"
        alpha, speakers_path = find_best_alpha(*search_arguments), calibration.speakers
        if is_cross_validated:
            fused_scores = cross_validate_pool(
                *search_arguments,
                read_label_file(speakers_path, "id speaker") if speakers_path else None,
            )
        else:
            fused_scores = fuse_scores(inputs, [alpha, 1 - alpha])
        if save_alpha:
            write_rows(save_alpha, [[alpha]])
    else:
        fused_scores = fuse_scores(
            inputs, (weights or None) if alpha is None else [alpha, 1 - alpha]
        )
    write_trial_list(fused_scores, output)
