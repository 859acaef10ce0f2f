"""The `calibrate` command, and the calibration options that it shares with `fuse`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from speakerfuse.cli import options
from speakerfuse.settings import CalibrationTraining

if TYPE_CHECKING:
    from speakerfuse.trials import Scores, Trials

_CALIBRATION_OPTIONS = [
    click.option("--save", type=options.OUTPUT, metavar="FILE", help="Write the trained weights."),
    click.option("--apply", type=options.PATH, metavar="FILE", help="Use weights from --save."),
    click.option(
        "--cross-validate",
        is_flag=True,
        help="Score each of the key's trials with weights trained on other speakers.",
    ),
    click.option(
        "--speakers",
        type=options.PATH,
        metavar="FILE",
        help="Cross-validate, with the speaker labels in these `id speaker` lines.",
    ),
    click.option(
        "--durations",
        type=options.PATH,
        metavar="FILE",
        help="`id seconds` lines, for duration-dependent weights.",
    ),
    click.option(
        "--prior",
        type=float,
        metavar="P",
        help=f"The target prior in the training loss.  [default: {CalibrationTraining.prior}]",
    ),
    click.option(
        "--regularisation",
        type=float,
        metavar="R",
        help=f"The L2 penalty on the weights.  [default: {CalibrationTraining.regularisation}]",
    ),
]


def add_calibration_options[Command: Callable[..., None]](command: Command) -> Command:
    for option in reversed(_CALIBRATION_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class CalibrationOptions:
    """The values of --train and of the calibration options. Each field has its option's name."""

    train: Path | None
    save: Path | None
    apply: Path | None
    cross_validate: bool
    speakers: Path | None
    durations: Path | None
    prior: float | None
    regularisation: float | None

    def check_usage(self, inputs: Sequence[Path | None], output: Path) -> None:
        """Reject conflicting options, settings out of range, and outputs that are also inputs."""
        specified_names = {
            name for name, value in vars(self).items() if value is not None and value is not False
        }
        if self.apply and (unused_names := specified_names - {"apply", "durations"}):
            raise click.UsageError(
                f"--apply cannot be combined with --{min(unused_names).replace('_', '-')}."
            )
        self._build_settings()
        input_paths = [*inputs, self.train, self.apply, self.speakers, self.durations]
        options.check_outputs(input_paths, output, self.save)

    def compute_llrs(
        self, system_scores: list[Scores], trials: Trials | None, skip_missing: bool
    ) -> Scores:
        """Load or train a calibration, and map `system_scores` to log-likelihood ratios."""
        from speakerfuse.stages import calibrate as stage
        from speakerfuse.storage.text.calibration import read_calibration, write_calibration
        from speakerfuse.storage.text.maps import read_durations, read_label_file
        from speakerfuse.storage.trial_lists import read_key

        durations = read_durations(self.durations) if self.durations else None
        inputs = stage.CalibrationInputs(system_scores, durations, skip_missing)
        if self.apply:
            return stage.apply_calibration(inputs, read_calibration(self.apply), trials)
        assert self.train
        key = read_key(self.train)
        calibration = stage.train_calibration(inputs, key, self._build_settings())
        if self.cross_validate or self.speakers:
            speakers = read_label_file(self.speakers, "id speaker") if self.speakers else None
            llrs = stage.cross_validate_calibration(inputs, key, self._build_settings(), speakers)
        else:
            llrs = stage.apply_calibration(inputs, calibration, trials)
            click.echo(
                "metrics on the training trials are optimistically biased; see --cross-validate",
                err=True,
            )
        if self.save:
            write_calibration(self.save, calibration)
        return llrs

    def _build_settings(self) -> CalibrationTraining:
        return options.override_settings(
            CalibrationTraining(), prior=self.prior, regularisation=self.regularisation
        )


@click.command("calibrate")
@click.argument("scores", type=options.PATH)
@options.score_output
@click.option(
    "--key", "--train", "train", type=options.PATH, metavar="KEY", help="Train on these trials."
)
@add_calibration_options
@options.skip_missing
def run_calibrate(scores: Path, output: Path, skip_missing: bool, **option_values: Any) -> None:
    """Calibrate SCORES to log-likelihood ratios.

    The weights are trained by logistic regression.
    """
    calibration = CalibrationOptions(**option_values)
    if not (calibration.train or calibration.apply):
        raise click.UsageError("Give --key to train on, or --apply.")
    calibration.check_usage([scores], output)

    from speakerfuse.storage.trial_lists import read_scores, write_trial_list

    write_trial_list(calibration.compute_llrs([read_scores(scores)], None, skip_missing), output)
