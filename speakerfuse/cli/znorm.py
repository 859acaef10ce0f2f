"""The `znorm` command."""

from pathlib import Path
from typing import get_args

import click

from speakerfuse.cli import options
from speakerfuse.settings import NORM_COHORTS, NORM_TOP_COUNTS, NormMethod


@click.command("znorm")
@click.argument("scores", type=options.PATH)
@options.score_output
@click.option(
    "--cohort",
    type=options.PATH,
    metavar="SCORES",
    help="Scores of the models against impostor speech.",
)
@click.option(
    "--test-cohort",
    type=options.PATH,
    metavar="SCORES",
    help="Scores of impostor models against the segments.",
)
@click.option(
    "--impostor-cohort",
    type=options.PATH,
    metavar="SCORES",
    help="Scores of those impostor models against impostor speech.",
)
@click.option("--method", type=click.Choice(get_args(NormMethod)), default="z", show_default=True)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="Number of top impostors, for the methods as and cohort.  "
    f"[default: {NORM_TOP_COUNTS['as']}; {NORM_TOP_COUNTS['cohort']}]",
)
@click.option(
    "--labels",
    type=options.PATH,
    metavar="FILE",
    help="`id label` lines, such as handset types. Statistics are computed per label.",
)
def run_znorm(
    scores: Path,
    output: Path,
    method: NormMethod,
    top: int | None,
    labels: Path | None,
    **cohort_options: Path | None,
) -> None:
    """Normalise SCORES with a cohort, as in Z-norm or AS-norm.

    \b
    z       Z-norm: by each model's scores in --cohort
    t       T-norm: by each segment's scores in --test-cohort
    s       S-norm: the mean of Z-norm and T-norm
    as      AS-norm: S-norm from the highest impostor scores only
    zt      ZT-norm: Z-norm, then T-norm with impostors normalised by --impostor-cohort
    cohort  subtract the scores of the impostors nearest to the model
    """
    cohort_paths = {name: path for name, path in cohort_options.items() if path}
    if set(cohort_paths) != set(NORM_COHORTS[method]):
        flags = " and ".join("--" + name.replace("_", "-") for name in NORM_COHORTS[method])
        raise click.UsageError(f"--method {method} takes {flags}, and no other cohort.")
    if (top and method not in NORM_TOP_COUNTS) or (labels and method == "cohort"):
        raise click.UsageError(f"--method {method} takes no {'--labels' if labels else '--top'}.")
    options.check_paths([scores, *cohort_paths.values(), labels], output)

    from speakerfuse.stages.normalise import normalise
    from speakerfuse.storage.text.maps import read_label_file
    from speakerfuse.storage.trial_lists import read_scores, write_trial_list

    normalised_scores = normalise(
        read_scores(scores),
        method,
        top=top,
        labels=read_label_file(labels) if labels else None,
        **{name: read_scores(path) for name, path in cohort_paths.items()},
    )
    write_trial_list(normalised_scores, output)
