"""The description of each NIST release. conf/nist.toml explains each field."""

from dataclasses import dataclass
from pathlib import Path

from speakerfuse.errors import InputError, add_error_context
from speakerfuse.storage.text.settings_file import parse_table, read_toml

_KEY_COLUMNS = ("segment", "duration", "speaker", "kind", "line")  # the first three are required


@dataclass(frozen=True)
class Release:
    """One section of conf/nist.toml. The field names are its keys."""

    title: str
    disc: str
    train: list[str]
    test: list[str]
    index: list[str]
    key: list[str]
    durations: list[int]
    parts: dict[str, list[str]]
    sessions: list[list[str]]
    optional_parts: list[str]
    conditions: dict[str, list[str]]
    same_line: dict[str, list[str]]
    key_columns: dict[str, int]
    never_target: str
    background: list[str]
    impostors_only: bool
    leave_out: list[str]
    published: dict[str, int]

    def __post_init__(self) -> None:
        referenced_parts = {
            part for parts in [*self.sessions, *self.conditions.values()] for part in parts
        }
        if undefined_parts := referenced_parts - self.parts.keys():
            raise InputError(f"the part '{min(undefined_parts)}' is not defined in `parts`")
        if invalid_names := [
            name for name in self.conditions if not (name.isascii() and name.isalnum())
        ]:
            raise InputError(
                f"the condition '{invalid_names[0]}' must be named with letters and digits only"
            )
        if not set(_KEY_COLUMNS[:3]) <= self.key_columns.keys() <= set(_KEY_COLUMNS):
            raise InputError(
                "key_columns must have segment, duration and speaker, and may have kind and line"
            )
        if min(self.key_columns.values()) < 1:
            raise InputError("each entry of key_columns must be at least 1")

    def expand_patterns(self, patterns: list[str]) -> list[str]:
        """Substitute `self.disc` for `{disc}` in each of `patterns`."""
        return [pattern.replace("{disc}", self.disc) for pattern in patterns]

    def get_session(self, part: str) -> str:
        """Return the name of the session that contains `part`, which is that of its first part."""
        return next((parts[0] for parts in self.sessions if part in parts), part)


def read_releases(path: Path) -> dict[str, Release]:
    """Return the release of each section of the TOML file `path`.

    A section inherits every key except `leave_out` from the section that its `like` names.
    """
    tables = read_toml(path)
    releases: dict[str, Release] = {}
    for name, table in tables.items():
        with add_error_context(f"{path}: [{name}]"):
            if not isinstance(table, dict):
                raise InputError("must be inside a release's section")
            if (base_name := table.pop("like", None)) and base_name not in list(releases):
                raise InputError(
                    f"inherits (`like`) from '{base_name}', which must be defined before it"
                )
            tables[name] = (tables[base_name] if base_name else {}) | {"leave_out": []} | table
            releases[name] = parse_table(Release, tables[name])
    for name, release in releases.items():
        if undefined_names := [
            background_name
            for background_name in release.background
            if background_name not in releases
        ]:
            raise InputError(
                f"{path}: [{name}]: its background '{undefined_names[0]}' has no section"
            )
    return releases
