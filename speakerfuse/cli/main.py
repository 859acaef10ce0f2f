"""The `speakerfuse` entry point: its commands, logging and exit status."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from speakerfuse import __version__
from speakerfuse.cli import (
    calibrate,
    convert,
    det,
    embeddings,
    features,
    fuse,
    gallery,
    hmm,
    inspection,
    job,
    merge,
    models,
    opd,
    pack,
    prepare,
    rank,
    recipe,
    recognise,
    report,
    subspace,
    znorm,
)
from speakerfuse.cli.error_handling import convert_errors


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of an experiment's stages, not alphabetical

    def invoke(self, ctx: click.Context) -> Any:
        with convert_errors():
            return super().invoke(ctx)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


@click.group(
    "speakerfuse",
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        recognise.run_compare,
        gallery.run_enrol,
        recognise.run_verify,
        recognise.run_identify,
        recipe.run_recipe,
        prepare.run_prepare,
        embeddings.run_download,
        embeddings.run_embed,
        embeddings.run_train_backend,
        features.run_extract,
        models.run_train_ubm,
        hmm.run_train_hmm,
        hmm.run_decode,
        subspace.run_train_subspace,
        models.run_adapt,
        models.run_group_sessions,
        opd.run_train_opd,
        models.run_score,
        opd.run_opd_vectors,
        opd.run_opd_shapes,
        znorm.run_znorm,
        calibrate.run_calibrate,
        fuse.run_fuse,
        det.run_det,
        rank.run_rank,
        report.run_report,
        pack.run_pack,
        pack.run_train_calibration,
        convert.run_convert,
        merge.run_merge,
        inspection.run_info,
        inspection.run_validate,
        job.run_job_command,
        job.serve_jobs,
    ],
)
@click.version_option(__version__)
def run_cli() -> None:
    """Speaker verification and identification.

    The stage commands read and write HDF5 archives, and can pipe scores to each other.
    """
    logger = logging.getLogger("speakerfuse")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)


def main() -> None:
    # Set before NumPy loads: --jobs has its own thread pool, and idle BLAS threads busy-wait.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Cyclic garbage collection, during imports and at exit, would be a third of start-up time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Raise SystemExit on these signals, so that a terminated job removes its partial output.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup sets SIGHUP to SIG_IGN
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    run_cli(prog_name="speakerfuse")
