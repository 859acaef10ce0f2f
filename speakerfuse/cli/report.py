"""The `report` command."""

from pathlib import Path
from typing import Any

import click

from speakerfuse.cli import options
from speakerfuse.settings import Costs


@click.command("report")
@click.argument("scores", type=options.PATH, nargs=-1)
@click.option("--key", type=options.PATH, help="The key of SCORES.")
@options.system_names
@click.option(
    "--speakers",
    type=options.PATH,
    metavar="FILE",
    help="`id speaker` lines: the speakers to resample for the confidence intervals.",
)
@click.option(
    "--row",
    "rows",
    type=(str, str, str, str, options.PATH, options.PATH),
    multiple=True,
    metavar="SYSTEM SCORING TRAIN TEST SCORES KEY",
    help="Instead of SCORES, one of an experiment's score files. May be repeated.",
)
@click.option(
    "--subset",
    "subsets",
    type=(str, str, str, options.PATH),
    multiple=True,
    metavar="TRAIN TEST NAME KEY",
    help="A subset of a condition's trials, to evaluate separately too. May be repeated.",
)
@click.option(
    "--data",
    type=options.PATH,
    multiple=True,
    metavar="DATA",
    help="A data set whose counts to show. May be repeated.",
)
@click.option(
    "--include",
    "attachments",
    type=(str, options.PATH),
    multiple=True,
    metavar="HEADING FILE",
    help="An extra PNG figure or TSV table. May be repeated.",
)
@click.option(
    "--notes",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="Warnings to show, one per line.",
)
@click.option("--title", default="Speaker recognition results", show_default=True)
@click.option(
    "-o", "--output", type=options.OUTPUT, required=True, metavar="HTML", help="The page to write."
)
@click.option("--table", type=options.OUTPUT, metavar="TSV", help="Also write the results as TSV.")
@click.option(
    "--subset-table",
    type=options.OUTPUT,
    metavar="TSV",
    help="Also write the subsets' results as TSV.",
)
@click.option(
    "--plots", type=options.OUTPUT, metavar="DIR", help="Also write the plots as PNG files."
)
@options.condition_columns
@options.add_cost_options
@options.calibrated
@options.skip_missing
def run_report(
    scores: tuple[Path, ...],
    key: Path | None,
    system_names: tuple[str, ...],
    speakers: Path | None,
    rows: tuple[tuple[Any, ...], ...],
    subsets: tuple[tuple[Any, ...], ...],
    data: tuple[Path, ...],
    attachments: tuple[tuple[str, Path], ...],
    notes: tuple[Path, ...],
    title: str,
    output: Path,
    table: Path | None,
    subset_table: Path | None,
    plots: Path | None,
    condition_columns: tuple[str, ...],
    calibrated: bool,
    skip_missing: bool,
    **cost_options: float,
) -> None:
    """Write an HTML report of SCORES.

    The page is self-contained, with error rates, plots, counts and settings.
    """
    if bool(scores) != bool(key) or (scores and rows) or not (scores or rows or attachments):
        raise click.UsageError("Give SCORES and --key, or else at least one --row.")
    options.check_name_count(system_names, scores)
    costs = options.override_settings(Costs(), **cost_options)
    if scores:
        named_paths = zip(system_names or map(str, scores), scores, strict=True)
        rows = tuple(("", name, "", "", path, key) for name, path in named_paths)
    _check_row_names(rows, used_in_file_names=bool(plots))
    input_paths = [
        value
        for values in (*rows, *subsets, *attachments)
        for value in values
        if isinstance(value, Path)
    ]
    if Path("-") in (*input_paths, output, table, subset_table):
        raise click.UsageError("report requires file paths; '-' is not supported.")
    options.check_outputs([*input_paths, *notes, speakers], output, table, subset_table)

    from speakerfuse.reporting.report_outputs import OutputPaths, write_report
    from speakerfuse.reporting.results import EvaluationOptions, ResultRow, TrialSubset

    summary = write_report(
        [ResultRow(*row) for row in rows],
        OutputPaths(output, table, subset_table, plots),
        title,
        EvaluationOptions(
            costs, condition_columns, calibrated=calibrated, skip_missing=skip_missing
        ),
        subsets=[TrialSubset(*subset) for subset in subsets],
        speakers_path=speakers,
        data_directories=data,
        attachments=attachments,
        note_paths=notes,
    )
    click.echo(summary)


def _check_row_names(rows: tuple[tuple[Any, ...], ...], used_in_file_names: bool) -> None:
    names = [row[:4] for row in rows]
    if len(set(names)) < len(names):
        raise click.UsageError("Two --row options have the same SYSTEM, SCORING, TRAIN and TEST.")
    if used_in_file_names and any("/" in system + train + test for system, _, train, test in names):
        raise click.UsageError(
            "With --plots, SYSTEM, TRAIN and TEST are used in file names, so cannot contain a /."
        )
