"""Completeness of the command lines in uses.py."""

import click
from inputs import uses

from speakerfuse.cli import options
from speakerfuse.cli.main import run_cli


def iter_leaf_commands(group, prefix=""):
    """Yield (full name, command) for each command under `group` that is not itself a group."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_leaf_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def is_input_path(parameter):
    value_types = getattr(parameter.type, "types", [parameter.type])
    output_types = (options.OUTPUT, options.EXPERIMENT)
    return any(
        isinstance(value_type, click.Path) and value_type not in output_types
        for value_type in value_types
    )


def test_every_input_path_parameter_has_test_case():
    command_lines = uses.COMMAND_LINES + uses.FILE_READERS + uses.DATA_READERS + uses.COHORT_READERS
    untested_parameters = []
    for command_name, command in iter_leaf_commands(run_cli):
        tested_names = set(uses.PARAMETERS_TESTED_ELSEWHERE.get(command_name, ()))
        for command_line in command_lines:
            if command_line.startswith(f"{command_name} "):
                argv = command_line.removeprefix(command_name).split()
                parsed_values = command.make_context(command_name, argv).params
                tested_names |= {name for name, value in parsed_values.items() if "@" in str(value)}
        untested_parameters += [
            (command_name, parameter.name)
            for parameter in command.params
            if is_input_path(parameter) and parameter.name not in tested_names
        ]
    assert not untested_parameters, "Add a command line for each to tests/inputs/uses.py."
