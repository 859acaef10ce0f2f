"""TOML settings files and corpus tables."""

import difflib
import json
import re
import tomllib
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from speakerfuse.errors import InputError, add_error_context
from speakerfuse.settings import Settings
from speakerfuse.storage.filesystem.streams import MAX_DOCUMENT_SIZE, check_document_size

_TYPE_NAMES = {int: "an integer", float: "a number", bool: "true or false", str: "a quoted string"}


def read_settings(*paths: Path | None) -> Settings:
    """Return the default settings, overridden by each of `paths` in order. None is skipped."""
    settings = Settings()
    for path in filter(None, paths):
        document = read_toml(path)
        with add_error_context(path):
            sections = {
                name: _parse_section(name, table, settings) for name, table in document.items()
            }
        settings = replace(settings, **sections)
    return settings


def format_toml(settings: Settings) -> str:
    lines = []
    for section, values in asdict(settings).items():
        lines += ["", f"[{section}]"]
        lines += [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()
        ]
    return "\n".join(lines)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = check_document_size(stream.read(MAX_DOCUMENT_SIZE + 1), path)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # includes huge integers and deep nesting
        from speakerfuse.storage.text.tables import format_character_hint  # slow to import

        hint = ""
        if match := re.search(r"at line (\d+), column (\d+)\)$", str(error)):
            hint = format_character_hint(text.split("\n")[int(match[1]) - 1][int(match[2]) - 1 :])
        raise InputError(f"{path}: not valid TOML: {error}. {hint}".rstrip()) from None


def parse_table[Table](dataclass_type: type[Table], table: dict[str, Any]) -> Table:
    """Construct `dataclass_type` from `table`, checking keys and values against its type hints."""
    field_types = get_type_hints(dataclass_type)
    values = {key: _parse_value(key, value, field_types) for key, value in table.items()}
    missing_keys = [
        key for key in field_types if key not in values and not hasattr(dataclass_type, key)
    ]
    if missing_keys:
        raise InputError(f"is missing {', '.join(missing_keys)}")
    return dataclass_type(**values)


def _parse_section(name: str, table: object, base_settings: Settings) -> Any:
    """Return the section `name` of `base_settings`, overridden by `table`."""
    section_types = get_type_hints(Settings)
    if name not in section_types or not isinstance(table, dict):
        for section, section_type in section_types.items():
            if name in get_type_hints(section_type):
                raise InputError(f"{name} belongs under a line [{section}]")
        raise InputError(f"there is no section [{name}]. {_format_suggestion(name, section_types)}")
    with add_error_context(f"[{name}]"):
        return parse_table(section_types[name], asdict(getattr(base_settings, name)) | table)


def _parse_value(key: str, value: Any, field_types: dict[str, Any]) -> Any:
    if key not in field_types:
        raise InputError(f"there is no setting {key}. {_format_suggestion(key, field_types)}")
    expected_type = field_types[key]
    if type(value) is int and value.bit_length() > 63:  # TOML's limit, which tomllib does not check
        raise InputError(f"{key} is too large for a 64-bit integer")
    if expected_type is float and type(value) is int:
        return float(value)
    if not _has_type(value, expected_type):
        raise InputError(f"{key} is {value!r}, but must be {_describe_type(expected_type)}")
    return value


def _has_type(value: Any, expected_type: Any) -> bool:
    container_type, type_arguments = get_origin(expected_type), get_args(expected_type)
    if container_type in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return type(value) is container_type and all(
            _has_type(item, type_arguments[-1]) for item in items
        )
    return type(value) is expected_type or value in type_arguments


def _describe_type(expected_type: Any) -> str:
    container_names = {list: "a list in [ ]", dict: "a table in { }"}
    if container_name := container_names.get(get_origin(expected_type)):
        return f"{container_name}, each entry {_describe_type(get_args(expected_type)[-1])}"
    choices = ", ".join(map(repr, get_args(expected_type)))
    return _TYPE_NAMES.get(expected_type) or f"one of {choices}"


def _format_suggestion(name: str, valid_names: Collection[str]) -> str:
    if close_matches := difflib.get_close_matches(name.lower(), valid_names, n=1):
        return f"Did you mean {close_matches[0]}?"
    return f"Valid names: {', '.join(valid_names)}."
