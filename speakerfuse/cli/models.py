"""The `train-ubm`, `adapt`, `group-sessions` and `score` commands."""

from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.settings import NORM_TOP_COUNTS, Adaptation, Scoring, UbmTraining
from speakerfuse.shards import Shard


@click.command("train-ubm")
@click.argument("feats", type=options.PATH, nargs=-1, required=True)
@options.archive_output
@options.make_count_option(UbmTraining, "components", "Number of Gaussians.")
@options.make_count_option(UbmTraining, "iterations", "EM iterations over all frames.")
@click.option("--init", type=options.PATH, metavar="UBM", help="Resume from this UBM.")
@options.make_conf_option("ubm")
@options.shard
@options.jobs
def run_train_ubm(
    feats: tuple[Path, ...],
    output: Path,
    components: int | None,
    iterations: int | None,
    init: Path | None,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Train the universal background model of a GMM-UBM system."""
    from speakerfuse.stages.train_ubm import train_ubm
    from speakerfuse.storage.text.settings_file import read_settings

    options.check_sharded_training(init, shard, iterations)
    options.check_model_size(init, "ubm", "components", components)
    options.check_paths([*feats, init, conf], output, is_archive=True)
    settings = options.override_settings(
        read_settings(conf).ubm, components=components, iterations=iterations
    )
    train_ubm(feats, output, settings, init=init, shard=shard, jobs=jobs)


@click.command("adapt")
@click.argument("world", type=options.PATH)
@click.argument("feats", type=options.PATH)
@options.archive_output
@options.pool
@click.option(
    "--relevance", type=float, help=f"MAP relevance factor.  [default: {Adaptation.relevance:g}]"
)
@options.make_conf_option("adaptation")
@options.shard
@options.jobs
def run_adapt(
    world: Path,
    feats: Path,
    output: Path,
    pool: Path | None,
    relevance: float | None,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Build a speaker model for each segment of FEATS.

    WORLD is the background model. A UBM or an HMM set gives models by MAP adaptation. A subspace
    model gives supervector embeddings.
    """
    from speakerfuse.stages.adapt import adapt
    from speakerfuse.stages.inputs.model_families import is_embedding_extractor
    from speakerfuse.storage.text.settings_file import read_settings

    options.check_paths([world, feats, pool, conf], output, is_archive=True)
    settings = options.override_settings(read_settings(conf).adaptation, relevance=relevance)
    adapt(world, feats, output, settings, pool=_read_pool_map(pool), shard=shard, jobs=jobs)
    if relevance is not None and is_embedding_extractor(world):
        click.echo(f"Warning: --relevance is ignored for the models of {world}", err=True)


@click.command("group-sessions")
@click.argument("feats", type=options.PATH)
@click.argument("models", type=options.PATH, metavar="MAP")
@click.option(
    "--sessions",
    type=options.OUTPUT,
    required=True,
    metavar="MAP",
    help="Write each model's sessions.",
)
@click.option(
    "--pool",
    type=options.OUTPUT,
    required=True,
    metavar="MAP",
    help="Write each session's segments.",
)
def run_group_sessions(feats: Path, models: Path, sessions: Path, pool: Path) -> None:
    """Write the session maps for multilateral scoring.

    Groups each model's segments by session.
    """
    from speakerfuse.stages.group_sessions import group_sessions
    from speakerfuse.storage.text.maps import read_map
    from speakerfuse.storage.text.tables import write_rows

    options.check_outputs([feats, models], sessions, pool)
    for path, groups in zip((sessions, pool), group_sessions(feats, read_map(models)), strict=True):
        write_rows(path, ([name, *members] for name, members in groups.items()))


@click.command("score")
@click.argument("models", type=options.PATH)
@click.argument("feats", type=options.PATH)
@options.score_output
@click.option("--trials", type=options.PATH, metavar="LIST", help="Score only these trials.")
@click.option(
    "--impostors", is_flag=True, help="Score only pairs of different speakers of the same sex."
)
@click.option(
    "--reverse", is_flag=True, help="Swap the trial list's columns, for test-train scoring."
)
@options.pool
@options.add_session_options
@click.option(
    "--test-pool", type=options.PATH, metavar="MAP", help="For embeddings: each test's segments."
)
@click.option(
    "--backend",
    type=options.PATH,
    metavar="FILE",
    help="For embeddings: a back end from `train-backend`.  [default: the plain cosine]",
)
@click.option(
    "--cohort",
    type=options.PATH,
    metavar="EMBEDDINGS",
    help="For embeddings: apply AS-norm against these impostors.",
)
@click.option(
    "--cohort-top",
    type=click.IntRange(3),
    metavar="N",
    help=f"The highest cohort scores that AS-norm uses.  [default: {NORM_TOP_COUNTS['as']}]",
)
@click.option(
    "--measure",
    metavar="NAME",
    help="The score type; the first listed is the default. GMM: llr, llr-sum. "
    "HMM: frames, units, llr, llr-sum. OPD: opd, baseline, primary. Embeddings: cosine or plda.",
)
@click.option(
    "--top",
    type=int,
    metavar="N",
    help=f"For GMMs, the Gaussians scored in each frame; 0 for all.  [default: {Scoring.top}]",
)
@click.option(
    "--beam",
    type=float,
    metavar="B",
    help="For HMMs, the beam: prune paths this far below the background model's best "
    f"log-likelihood; 0 for no pruning.  [default: {Scoring.beam:g}]",
)
@options.skip_missing
@options.make_conf_option("scoring")
@options.shard
@options.jobs
def run_score(
    models: Path,
    feats: Path,
    output: Path,
    trials: Path | None,
    impostors: bool,
    reverse: bool,
    pool: Path | None,
    sessions: Path | None,
    model_sessions: Path | None,
    test_sessions: Path | None,
    test_pool: Path | None,
    backend: Path | None,
    cohort: Path | None,
    cohort_top: int | None,
    measure: str | None,
    top: int | None,
    beam: float | None,
    skip_missing: bool,
    conf: Path | None,
    shard: Shard | None,
    jobs: int | None,
) -> None:
    """Score MODELS against the segments of FEATS.

    By default it scores all pairs. The output columns are always `model segment score`.

    Both may instead be embeddings: archives, or .ark, .scp or .npz files. --pool then gives each
    model's segments. For supervectors from `adapt`, FEATS may also be a model
    archive built from the same WORLD.
    """
    session_map_paths = (sessions, model_sessions, test_sessions)
    if trials and impostors:
        raise click.UsageError("Give --trials or --impostors, not both.")
    if (reverse or any(session_map_paths)) and not trials:
        raise click.UsageError("--reverse and --sessions require --trials.")
    if shard and output.suffix.lower() != ".h5":
        raise click.UsageError("--shard needs -o FILE.h5: text has no shard metadata for `merge`.")
    if cohort_top and not cohort:
        raise click.UsageError("--cohort-top requires --cohort.")
    options.check_paths(
        [models, feats, trials, pool, *session_map_paths, test_pool, backend, cohort, conf], output
    )

    options.check_indexed_arks([models, feats, cohort], output)

    from speakerfuse.stages.inputs.backend_scorer import BackendOptions
    from speakerfuse.stages.score import score
    from speakerfuse.storage.text.settings_file import read_settings
    from speakerfuse.storage.trial_lists import read_trials, write_trial_list
    from speakerfuse.trials import SessionMaps

    settings = options.override_settings(
        read_settings(conf).scoring, measure=measure, top=top, beam=beam
    )
    trial_list = read_trials(trials) if trials else None
    session_maps = SessionMaps()
    if any(session_map_paths):
        from speakerfuse.storage.text.maps import read_sessions

        session_maps = read_sessions(*session_map_paths)
    if trial_list and reverse:
        trial_list, session_maps = trial_list.swap_sides(), session_maps.swap_sides()
    scores = score(
        models,
        feats,
        trial_list or ("impostors" if impostors else "all"),
        settings,
        pool=_read_pool_map(pool),
        sessions=session_maps,
        backend_options=BackendOptions(
            backend,
            cohort,
            cohort_top or BackendOptions.cohort_top,
            _read_pool_map(test_pool),
            reverse,
        ),
        skip_missing=skip_missing,
        shard=shard,
        jobs=jobs,
    )
    for name, value in {"top": top, "beam": beam}.items():
        if value is not None and name not in scores.provenance["scoring"]:
            click.echo(f"Warning: --{name} is ignored for the models of {models}", err=True)
    write_trial_list(scores, output)


def _read_pool_map(pool: Path | None) -> dict[str, list[str]] | None:
    if not pool:
        return None
    from speakerfuse.storage.text.maps import read_map  # slow to import

    return read_map(pool)
