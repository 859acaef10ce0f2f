"""The `rank` command."""

import json
from pathlib import Path
from typing import Any

import click

from speakerfuse.cli import options
from speakerfuse.reporting import tables


@click.command("rank")
@click.argument("scores", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--key",
    type=options.PATH,
    help="Each test segment's candidate models, with the targets labelled.",
)
@click.option(
    "--speakers",
    type=options.PATH,
    metavar="FILE",
    help="Instead of --key, `id speaker` lines such as utt2spk; every model is then a candidate.",
)
@click.option(
    "--rank",
    "ranks",
    type=click.IntRange(2),
    multiple=True,
    default=[2, 5],
    show_default=True,
    metavar="N",
    help="Also report the top-N accuracy. May be repeated.",
)
@options.json_output
@options.tsv_output
@click.option("--confusions", is_flag=True, help="Print the confusion matrix as TSV.")
@options.system_names
def run_rank(
    scores: tuple[Path, ...],
    key: Path | None,
    speakers: Path | None,
    ranks: tuple[int, ...],
    json_output: bool,
    tsv_output: bool,
    confusions: bool,
    system_names: tuple[str, ...],
) -> None:
    """Compute the closed-set identification accuracy of SCORES."""
    if bool(key) == bool(speakers):
        raise click.UsageError("Give --key or --speakers.")
    if json_output + tsv_output + confusions > 1:
        raise click.UsageError("Give only one of --json, --tsv and --confusions.")
    if confusions and len(scores) > 1:
        raise click.UsageError("--confusions takes one score file.")
    options.check_name_count(system_names, scores)
    options.check_paths([*scores, key, speakers])

    from speakerfuse.stages.rank import build_closed_set_key, rank
    from speakerfuse.storage.text.maps import read_label_file
    from speakerfuse.storage.trial_lists import read_key, read_scores

    systems = list(map(read_scores, scores))
    if speakers:
        trial_key = build_closed_set_key(systems[0], read_label_file(speakers, "id speaker"))
        for system_scores in systems[1:]:  # every system must score the same candidates
            systems[0].get_values(system_scores.trials)
    elif key:
        trial_key = read_key(key)
    results = [rank(system, trial_key) for system in systems]
    if confusions:
        models, matrix = results[0].compute_confusions()
        tables.print_matrix("speaker", models, ([f"{count:g}" for count in row] for row in matrix))
        return
    rows: list[dict[str, Any]] = [
        {"name": name, "accuracy": result.ranking.compute_top_k_accuracy(1)}
        | {f"rank_{k}": result.ranking.compute_top_k_accuracy(k) for k in sorted(ranks)}
        | {"tests": len(result.ranking.n_higher_nontargets), "models": len(trial_key.trials.models)}
        for name, result in zip(
            system_names or [system.source for system in systems], results, strict=True
        )
    ]
    if json_output:
        click.echo(json.dumps(rows, indent=2))
    elif tsv_output:
        tables.print_tsv([rows[0], *(row.values() for row in rows)])
    else:
        format_specs = {str: "", float: ".2%", int: ","}
        column_names = ["system", *(name.replace("_", " ") for name in list(rows[0])[1:])]
        cells = (
            [format(value, format_specs[type(value)]) for value in row.values()] for row in rows
        )
        click.echo(tables.format_aligned([column_names, *cells]))
