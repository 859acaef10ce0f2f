"""A recipe's job: a parsed command with its input, output and log paths."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Command:
    """A parsed command line."""

    argv: list[str]
    name: str
    options: dict[str, Any]  # the options that can change the result, except the settings file
    settings: dict[str, dict[str, Any]]  # the settings sections that the command reads
    inputs: list[Path]
    outputs: list[Path]
    experiment_directory: Path | None  # the output directory of `prepare`; None for other commands
    run_command: Callable[[], int]  # prints any error, and returns the exit status


@dataclass(frozen=True)
class Job:
    experiment_directory: Path
    name: str
    command: Command

    @property
    def log_path(self) -> Path:
        return self.experiment_directory / "log" / f"{self.name}.log"

    @property
    def stdout_path(self) -> Path:
        """The file for the command's standard output. It is removed if empty."""
        return self.experiment_directory / "log" / f"{self.name}.out"

    @property
    def record_path(self) -> Path:
        """The completion record: dependency versions, output versions and warnings."""
        return self.experiment_directory / "done" / f"{self.name}.json"
