"""The `recipe` command, which lists, runs or copies the bundled shell recipes."""

import os
import shutil
import sys
from pathlib import Path

import click

from speakerfuse.cli import options
from speakerfuse.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has recipes/ and conf/ inside the package; a checkout has them beside it.
_BUNDLE_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"
_RESOURCE_ROOT = _BUNDLE_DIRECTORY if _BUNDLE_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent


class _ArgumentForwardingCommand(click.Command):
    """A command that forwards the arguments after NAME, --help included, to the recipe."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if (
            args[1:]
            and not args[0].startswith("-")
            and not any(argument.startswith("--copy") for argument in args)
        ):
            args = ["--", *args]
        return super().parse_args(ctx, args)


@click.command("recipe", cls=_ArgumentForwardingCommand)
@click.argument("name", required=False)
@click.argument("arguments", nargs=-1)
@click.option(
    "--copy",
    type=options.PATH,
    metavar="DIR",
    help="Copy the recipe, its step scripts and its settings to DIR.",
)
def run_recipe(name: str | None, arguments: tuple[str, ...], copy: Path | None) -> None:
    """Run the recipe NAME, or copy it for editing. Without NAME, list them.

    `speakerfuse recipe NAME --help` lists its ARGUMENTS.
    """
    if name is None and not copy:
        for name in _list_recipes():
            summary = _get_script_path(name).read_text().splitlines()[2].removeprefix("# ")
            click.echo(f"{name:<12} {summary}")
    elif name is None or name not in _list_recipes():
        raise click.UsageError(f"Name one of the recipes: {', '.join(_list_recipes())}.")
    elif copy and arguments:
        raise click.UsageError("--copy accepts no recipe arguments.")
    elif copy:
        _copy_recipe(name, copy)
    else:
        # The recipe must call this installation, regardless of PATH.
        environment = os.environ | {"SPEAKERFUSE_PYTHON": sys.executable}
        os.execvpe("bash", ["bash", str(_get_script_path(name)), *arguments], environment)


def _list_recipes() -> list[str]:
    return sorted(path.parent.name for path in _RESOURCE_ROOT.glob("recipes/*/run.sh"))


def _get_script_path(name: str) -> Path:
    return _RESOURCE_ROOT / "recipes" / name / "run.sh"


def _copy_recipe(name: str, output_directory: Path) -> None:
    """Copy the recipe `name`. Existing files may have been edited, so are not overwritten."""
    if (script := output_directory / _get_script_path(name).relative_to(_RESOURCE_ROOT)).exists():
        raise InputError(f"{script}: already exists. Name another directory.")
    modified_paths = []
    for subdirectory in (f"recipes/{name}", "recipes/steps", "conf"):
        for source in filter(Path.is_file, sorted((_RESOURCE_ROOT / subdirectory).rglob("*"))):
            target = output_directory / source.relative_to(_RESOURCE_ROOT)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
            elif target.read_bytes() != source.read_bytes():
                modified_paths.append(target)
    for target in modified_paths:
        click.echo(f"Warning: kept {target}, which differs from the package's", err=True)
    click.echo(script)
