"""The `det` command."""

from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.settings import Costs

_DEFAULT_FALSE_ALARM_RATE = 0.01


def _make_output_option(flag: str, help_text: str) -> options.Decorator:
    return click.option(flag, type=options.OUTPUT, metavar="FILE", help=help_text)


@click.command("det")
@click.argument("scores", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--key", type=options.PATH, required=True, help="Lines of `model segment target|nontarget`."
)
@options.json_output
@options.tsv_output
@options.system_names
@click.option(
    "--intervals",
    is_flag=True,
    help="Report 95 % confidence intervals, also for the differences from the first system.",
)
@click.option(
    "--speakers",
    type=options.PATH,
    metavar="FILE",
    help="Like --intervals, resampling the speakers in these `id speaker` lines.",
)
@click.option(
    "--resamples",
    type=click.IntRange(100, 100_000),
    metavar="N",
    help="Number of bootstrap resamples.  [default: 1000]",
)
@options.condition_columns
@click.option(
    "--labels",
    type=options.PATH,
    metavar="FILE",
    help="Also evaluate each label of these `segment label` or `model label` lines.",
)
@options.add_cost_options
@click.option(
    "--miss-rate",
    default=0.2,
    show_default=True,
    help="The miss rate at which to report the false-alarm rate.",
)
@click.option(
    "--thresholds", is_flag=True, help="Report the thresholds for minDCF and a false-alarm rate."
)
@click.option(
    "--false-alarm-rate",
    type=float,
    metavar="R",
    help=f"Like --thresholds, for this rate.  [default: {_DEFAULT_FALSE_ALARM_RATE}]",
)
@options.calibrated
@_make_output_option("--plot", "Plot the DET curves: PNG, SVG or PDF.")
@_make_output_option("--tippett", "Draw a Tippett plot.")
@_make_output_option("--histogram", "Plot the score histograms.")
@_make_output_option("--bayes-error", "Plot the normalised Bayes error.")
@click.option("--title", default="", help="The plots' title.")
@_make_output_option("--points", "Write the DET curves' points as TSV.")
@options.skip_missing
def run_det(
    scores: tuple[Path, ...],
    key: Path,
    json_output: bool,
    tsv_output: bool,
    system_names: tuple[str, ...],
    intervals: bool,
    speakers: Path | None,
    resamples: int | None,
    condition_columns: tuple[str, ...],
    labels: Path | None,
    miss_rate: float,
    thresholds: bool,
    false_alarm_rate: float | None,
    calibrated: bool,
    plot: Path | None,
    tippett: Path | None,
    histogram: Path | None,
    bayes_error: Path | None,
    title: str,
    points: Path | None,
    skip_missing: bool,
    **cost_options: float,
) -> None:
    """Evaluate SCORES: EER, DCF, Cllr and DET plots."""
    if json_output and tsv_output:
        raise click.UsageError("Give --json or --tsv, not both.")
    options.check_name_count(system_names, scores)
    plot_options = {
        "det": plot,
        "tippett": tippett,
        "histogram": histogram,
        "bayes_error": bayes_error,
    }
    plot_paths = {plot_type: path for plot_type, path in plot_options.items() if path}
    for path in plot_paths.values():
        options.check_plot_suffix(path)
    if not (0 <= miss_rate <= 1 and 0 <= (false_alarm_rate or 0) <= 1):
        raise click.UsageError("--miss-rate and --false-alarm-rate must be fractions from 0 to 1.")
    if points == Path("-") and (json_output or tsv_output):
        raise click.UsageError("--points - replaces the table, so takes no --json or --tsv.")
    costs = options.override_settings(Costs(), **cost_options)
    options.check_outputs([*scores, key, speakers, labels], *plot_paths.values(), points)

    from speakerfuse.reporting import det_tables
    from speakerfuse.reporting.det_results import evaluate_score_files

    results = evaluate_score_files(
        scores,
        key,
        costs,
        system_names=system_names,
        condition_columns=condition_columns,
        labels_path=labels,
        with_intervals=intervals,
        speakers_path=speakers,
        n_resamples=resamples,
        miss_rate=miss_rate,
        skip_missing=skip_missing,
        calibrated=calibrated,
    )
    if plot_paths:
        from speakerfuse.reporting.plots.detection import save_detection_plots

        save_detection_plots(results, plot_paths, title)
    if points:
        det_tables.write_points(results, points)
    # JSON always has the thresholds. The tables have them only if `false_alarm_rate` is set.
    if false_alarm_rate is None and (thresholds or json_output):
        false_alarm_rate = _DEFAULT_FALSE_ALARM_RATE
    if json_output:
        assert false_alarm_rate is not None
        click.echo(det_tables.format_json(results, miss_rate, false_alarm_rate))
    elif tsv_output:
        det_tables.print_tsv(results, false_alarm_rate)
    elif points != Path("-"):
        click.echo(det_tables.format_tables(results, miss_rate, false_alarm_rate))
