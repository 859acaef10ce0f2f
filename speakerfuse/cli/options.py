"""Options and argument checks that several commands share."""

import re
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from speakerfuse.errors import InputError
from speakerfuse.settings import Costs
from speakerfuse.shards import Shard

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
# The stage checks that a file exists: a missing file is bad input (status 1), not bad usage (2).
PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
# `job` compares parameter types with these by identity, to find what a command writes: a file,
# or an experiment's lists.
OUTPUT = click.Path(path_type=Path, allow_dash=True, readable=False)
EXPERIMENT = click.Path(path_type=Path, readable=False)


class SettingsFile(click.Path):
    """A path type that tells `job` which `sections` of the settings a command reads."""

    def __init__(self, sections: tuple[str, ...]) -> None:
        super().__init__(path_type=Path, allow_dash=True, readable=False)
        self.sections = sections


def _parse_shard(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> Shard | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}/[0-9]{1,9}", text):
        raise click.BadParameter(f"expected K/N, such as 2/8, but found '{text}'")
    try:
        return Shard(*map(int, text.split("/")))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


archive_output = click.option(
    "-o", "--output", type=OUTPUT, required=True, metavar="FILE", help="The archive to write."
)
score_output = click.option(
    "-o",
    "--output",
    type=OUTPUT,
    default="-",
    metavar="SCORES",
    help="HDF5 if it ends in .h5, otherwise text.  [default: standard output]",
)
ctm_output = click.option(
    "-o",
    "--output",
    type=OUTPUT,
    default="-",
    metavar="CTM",
    help="The label file to write.  [default: standard output]",
)
experiment = click.option(
    "--exp",
    "experiment_directory",
    type=EXPERIMENT,
    required=True,
    metavar="DIR",
    help="The experiment directory.",
)
shard = click.option(
    "--shard",
    callback=_parse_shard,
    metavar="K/N",
    help="Process shard K of N; `merge` combines the outputs.",
)
augment = click.option(
    "--augment",
    is_flag=True,
    help="Split each speaker's speech into chunks, with speed perturbation and simulated channels.",
)
skip_bad = click.option(
    "--skip-bad", is_flag=True, help="Skip audio that cannot be used, and list it."
)
jobs = click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    envvar="SPEAKERFUSE_JOBS",
    metavar="N",
    help="Number of threads.  [default: $SPEAKERFUSE_JOBS, or the cores available]",
)
channel = click.option(
    "--channel", type=click.IntRange(1), metavar="N", help="The audio channel to read, from 1."
)
allow_commands = click.option(
    "--allow-commands", is_flag=True, help="Run the shell commands in wav.scp."
)
pool = click.option(
    "--pool",
    type=PATH,
    metavar="MAP",
    help="Concatenate each line's segments into one segment with that line's id.",
)
skip_missing = click.option(
    "--skip-missing", is_flag=True, help="Skip trials with a missing input, and count them."
)
calibrated = click.option(
    "--calibrated", is_flag=True, help="The scores are log-likelihood ratios (natural log)."
)
condition_columns = click.option(
    "--by",
    "condition_columns",
    multiple=True,
    metavar="COLUMN",
    help="Also evaluate each value of this column of the key.",
)
system = click.option(
    "--system",
    type=PATH,
    metavar="FILE",
    help="A file from `pack`, campplus or starter.  [default: the gallery's built-in system, or "
    "else campplus if it is installed, or else starter]",
)
cohort = click.option(
    "--cohort",
    type=PATH,
    metavar="DATA",
    help="Other speakers' recordings from the same domain, for AS-norm. They need no labels.",
)
gallery = click.option(
    "--gallery",
    type=PATH,
    required=True,
    metavar="FILE",
    help="The archive of enrolled speakers' embeddings.",
)
json_output = click.option("--json", "json_output", is_flag=True, help="Print JSON.")
tsv_output = click.option("--tsv", "tsv_output", is_flag=True, help="Print tab-separated values.")
system_names = click.option(
    "--name", "system_names", multiple=True, help="A system's name. Give one per score file."
)


def make_conf_option(*sections: str) -> Decorator:
    """Return the --conf option of a command that reads these `sections` of the settings."""
    help_text = "A settings file, such as conf/gmm.toml."
    return click.option("--conf", type=SettingsFile(sections), metavar="FILE", help=help_text)


def make_count_option(section: type, name: str, help_text: str) -> Decorator:
    """Return an integer option that overrides the setting `name` of the dataclass `section`."""
    default = getattr(section, name)
    return click.option(
        f"--{name}", type=int, metavar="N", help=f"{help_text}  [default: {default}]"
    )


def add_cost_options[Command: Callable[..., None]](
    command: Command, defaults: Costs = Costs()
) -> Command:
    """Add the parameters of the detection cost function to `command`."""
    for flag, default, help_text in (
        ("--c-fa", defaults.c_fa, "Cost of a false alarm."),
        ("--c-miss", defaults.c_miss, "Cost of a miss."),
        ("--p-target", defaults.p_target, "Prior probability of a target."),
    ):
        command = click.option(flag, default=default, show_default=True, help=help_text)(command)
    return command


def add_session_options[Command: Callable[..., None]](command: Command) -> Command:
    """Add the session maps of multilateral scoring to `command`."""
    for flag, help_text in (
        ("--test-sessions", "Like --sessions, for the trial list's second column only."),
        ("--model-sessions", "Like --sessions, for the trial list's first column only."),
        ("--sessions", "Expand each id of the trial list to its line's segments, without pooling."),
    ):
        command = click.option(flag, type=PATH, metavar="MAP", help=help_text)(command)
    return command


def override_settings[Section](section: Section, **option_values: Any) -> Section:
    """Return `section` with its fields replaced by the `option_values` that are not None."""
    overrides = {name: value for name, value in option_values.items() if value is not None}
    try:
        return replace(section, **overrides)  # type: ignore[type-var]
    except InputError as error:
        raise click.UsageError(str(error)) from None


def check_sharded_training(init: Path | None, shard: Shard | None, iterations: int | None) -> None:
    if shard and (not init or iterations not in (None, 1)):
        raise click.UsageError(
            "--shard accumulates the statistics of one iteration against --init. "
            "Create the initial model with --iterations 0."
        )


def check_model_size(init: Path | None, section: str, name: str, size: int | None) -> None:
    """Reject a `size` that differs from the setting `name` stored in the initial model `init`."""
    if init and size is not None:
        from speakerfuse.storage.archives.reader import Archive

        with Archive(init) as archive:
            if archive.header.provenance.get(section, {}).get(name, size) != size:
                raise click.UsageError(f"--init fixes the model's size, so omit --{name}.")


def check_name_count(names: Sized, score_paths: Sized) -> None:
    if len(names) not in (0, len(score_paths)):
        raise click.UsageError(
            f"Give one --name per score file: {len(score_paths)}, not {len(names)}."
        )


def check_plot_suffix(plot_path: Path | None) -> None:
    if plot_path and plot_path.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.UsageError(f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}.")


def check_outputs(inputs: Sequence[Path | None], *outputs: Path | None) -> None:
    """Apply `check_paths` to each of `outputs`, and require them to be distinct."""
    resolved_paths = [path.resolve() for path in outputs if path]
    if len(set(resolved_paths)) < len(resolved_paths):
        raise click.UsageError("Give the outputs different paths.")
    for output in outputs:
        check_paths(inputs, output)


def check_indexed_arks(inputs: Iterable[Path | None], output: Path) -> None:
    """Reject an `output` that is an ark file to which a .scp file of `inputs` refers."""
    if output.is_file():
        from speakerfuse.storage.embedding_files import list_indexed_arks

        check_paths([ark for path in inputs if path for ark in list_indexed_arks(path)], output)


def check_paths(
    inputs: Iterable[Path | None], output: Path | None = None, is_archive: bool = False
) -> None:
    """Reject an `output` that would overwrite an input, and `inputs` that read stdin twice."""
    input_paths = [path for path in inputs if path]
    if input_paths.count(Path("-")) > 1:
        raise click.UsageError("Only one input can be standard input.")
    if output is None or output == Path("-"):
        if is_archive:
            raise click.UsageError(
                "This archive cannot be written to standard output. Name a file."
            )
        return
    if output.is_dir():
        raise InputError(f"{output}: is a directory. Name a file to write.")
    if output.is_file() and any(path.is_file() and path.samefile(output) for path in input_paths):
        raise click.UsageError(
            f"{output} is also an input, and would be overwritten. Name another output."
        )
