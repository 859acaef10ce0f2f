"""The `job` command, through which recipes run every command, and its server, `serve-jobs`."""

import os
import shlex
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from speakerfuse.cli import options
from speakerfuse.cli.error_handling import convert_errors
from speakerfuse.shards import MAX_SHARDS

if TYPE_CHECKING:
    from speakerfuse.runner.job import Command


@click.command("job", context_settings={"allow_interspersed_args": False})
@click.argument("exp", type=options.PATH)
@click.argument("name")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--check", is_flag=True, help="Only check that the job is up to date; fail if it is stale."
)
@click.option(
    "--slurm",
    type=click.IntRange(1, MAX_SHARDS),
    envvar="SPEAKERFUSE_SLURM",
    metavar="N",
    help="Run a shardable command as a Slurm array of N shards.  [default: $SPEAKERFUSE_SLURM]",
)
@click.option(
    "--sbatch",
    default="",
    envvar="SPEAKERFUSE_SBATCH",
    metavar="OPTIONS",
    help="Extra options for sbatch.  [default: $SPEAKERFUSE_SBATCH]",
)
@click.option("--quiet", is_flag=True, help="Write warnings and errors only to the log.")
@click.pass_context
def run_job_command(
    context: click.Context,
    exp: Path,
    name: str,
    command: tuple[str, ...],
    check: bool,
    slurm: int | None,
    sbatch: str,
    quiet: bool,
) -> None:
    """Run a speakerfuse COMMAND, unless its outputs are current.

    The job is skipped if it has finished with the same inputs and settings. Its standard error goes
    to EXP/log/NAME.log, and its standard output to EXP/log/NAME.out.
    """
    from speakerfuse.runner.job import Job
    from speakerfuse.runner.run import JobError, require_finished_job, run_job
    from speakerfuse.runner.sharding import can_shard, run_sharded_job
    from speakerfuse.runner.slurm import SlurmConfig

    parse_command = partial(_parse_command, context.find_root())
    job = Job(exp, name, parse_command(list(command)))
    if check:
        require_finished_job(job)
        return
    run_shards = None
    if slurm and can_shard(job.command):
        try:
            slurm_config = SlurmConfig(slurm, shlex.split(sbatch))
        except ValueError as error:
            raise click.UsageError(f"--sbatch: {error}") from None
        run_shards = partial(
            _run_and_get_status, partial(run_sharded_job, job, slurm_config, parse_command)
        )
    try:
        warnings = run_job(job, run_shards)
    except JobError:
        if quiet:
            context.exit(1)
        raise
    for line in [] if quiet else warnings:
        click.echo(line, err=True)


@click.command("serve-jobs", hidden=True)
@click.argument("owner_pid", type=int)
@click.pass_context
def serve_jobs(context: click.Context, owner_pid: int) -> None:
    """Run a step script's jobs in one process, which saves about 1 s of imports per job.

    A request is the argument count and then `job`'s arguments, each NUL-terminated. The reply is a
    line with the exit status. The server stops when the recipe's process, OWNER_PID, has exited.
    """
    from speakerfuse.storage.audio.cache import AUDIO_CACHE

    AUDIO_CACHE.is_enabled = True
    threading.Thread(target=_terminate_after_exit, args=[owner_pid], daemon=True).start()
    root = context.find_root()
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "wb", 0) as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        fields = _read_nul_terminated_fields(requests)
        with suppress(KeyboardInterrupt):  # the script receives SIGINT too
            for argument_count in fields:
                arguments = [next(fields) for _ in range(int(argument_count))]
                replies.write(b"%d\n" % _run_and_get_status(partial(_invoke_job, root, arguments)))


def _terminate_after_exit(pid: int) -> None:
    """Wait until process `pid` has exited, then send SIGTERM to the main thread."""
    with suppress(OSError):
        while True:
            os.kill(pid, 0)
            time.sleep(0.3)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _invoke_job(root: click.Context, arguments: list[str]) -> None:
    run_job_command.invoke(run_job_command.make_context("job", arguments, root))


def _read_nul_terminated_fields(stream: BinaryIO) -> Iterator[str]:
    field = bytearray()
    while byte := stream.read(1):
        if byte == b"\0":
            yield os.fsdecode(bytes(field))
            field.clear()
        else:
            field += byte


def _run_and_get_status(action: Callable[[], object]) -> int:
    """Call `action`, print any error as a separate process would, and return the exit status."""
    try:
        with convert_errors():
            action()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except Exception:
        traceback.print_exc(file=sys.stderr)
        return 1
    return 0


def _parse_command(root: click.Context, argv: list[str]) -> Command:
    """Parse `argv`, and classify its parameters as options, settings, inputs and outputs."""
    from speakerfuse.runner.job import Command
    from speakerfuse.storage.text.settings_file import read_settings

    context, command, remaining_arguments = root, root.command, list(argv)
    command_path: list[str] = []
    while isinstance(command, click.Group):
        if not remaining_arguments:
            raise click.UsageError(f"`{' '.join(command_path)}` needs a subcommand.")
        name, subcommand, remaining_arguments = command.resolve_command(
            context, remaining_arguments
        )
        assert name
        assert subcommand
        command, command_path = subcommand, [*command_path, name]
        if isinstance(command, click.Group):
            context = click.Context(command, context, name)
    context = command.make_context(command_path[-1], remaining_arguments, context)

    option_values: dict[str, Any] = {}
    settings: dict[str, dict[str, Any]] = {}
    inputs: list[Path] = []
    outputs: list[Path] = []
    experiment_directory = None
    for parameter in command.params:
        value, parameter_type = context.params[str(parameter.name)], parameter.type
        if isinstance(parameter_type, options.SettingsFile):
            all_settings = asdict(read_settings(value))
            settings = {section: all_settings[section] for section in parameter_type.sections}
        elif parameter.name != "jobs":
            # Job records store this key: an option's last flag, or an argument's name.
            option_values[parameter.opts[-1]] = value
            if parameter_type is options.EXPERIMENT:
                experiment_directory = value
            elif parameter_type is options.OUTPUT:
                outputs += [path for path in _collect_paths(value) if path != Path("-")]
            else:
                inputs += _collect_paths(value)
    run_command = partial(_run_and_get_status, partial(command.invoke, context))
    return Command(
        argv,
        " ".join(command_path),
        option_values,
        settings,
        inputs,
        outputs,
        experiment_directory,
        run_command,
    )


def _collect_paths(value: object) -> list[Path]:
    if isinstance(value, tuple):
        return [path for item in value for path in _collect_paths(item)]
    return [value] if isinstance(value, Path) else []
