"""Case-insensitive path patterns with named fields, such as `train/{part}/{speaker}.wav`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from speakerfuse.errors import InputError, format_examples
from speakerfuse.storage.filesystem.paths import iter_visible_files
from speakerfuse.storage.text.tables import sanitise_id

_TOKEN_REGEX = re.compile(r"\{[\w:]*\}|(?:\*\*/)+|\*+|\([^()]*\)|.", re.DOTALL)
_SEX_REGEX = "females?|males?|f|m"


def list_corpus_files(directories: Iterable[Path], experiment_directory: Path) -> list[Path]:
    """Return the unique absolute file paths under `directories`, outside `experiment_directory`."""
    excluded_directories = {experiment_directory.resolve()}
    files = (
        path
        for directory in directories
        for path in iter_visible_files(directory, excluded_directories=excluded_directories)
    )
    return list({path.resolve(): path.absolute() for path in files}.values())


def match_files(
    files: Sequence[Path], patterns: Sequence[str], field_names: Sequence[str] = ()
) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield each of `files` whose suffix matches one of `patterns`, with lower-case field values.

    Every pattern must use exactly the fields in `field_names`.
    """
    regexes = [_compile_pattern(pattern, field_names) for pattern in patterns]
    for path in files:
        if match := next(filter(None, (regex.search(path.as_posix()) for regex in regexes)), None):
            fields = match.groupdict().items()
            yield path, {name: sanitise_id(value.lower()) for name, value in fields}


def format_example_paths(files: Iterable[Path], directory: Path, limit: int = 6) -> str:
    """Return one relative path from each of the first `limit` directories under `directory`."""
    root = directory.absolute()
    path_by_parent = {
        path.parent: str(path.relative_to(root)) for path in files if path.is_relative_to(root)
    }
    return format_examples(path_by_parent.values(), limit) or "no file"


def _compile_pattern(pattern: str, field_names: Sequence[str]) -> re.Pattern[str]:
    """Translate `pattern` into a regular expression with a group for each of `field_names`."""
    regex_parts, used_fields = [], set()
    for token in _TOKEN_REGEX.findall(pattern.removeprefix("./").lstrip("/")):
        if token[0] == "{" and token[1:]:
            name, _, width = token[1:-1].partition(":")
            if name not in field_names:
                valid_fields = " ".join(f"{{{field}}}" for field in field_names) or "none"
                raise InputError(
                    f"the pattern '{pattern}' has {token}, but its fields are: {valid_fields}"
                )
            if not re.fullmatch("([1-9][0-9]?)?", width):
                raise InputError(f"the pattern '{pattern}' has {token}, but a width is 1 to 99")
            quantifier = f"{{{width}}}" if width else "+" if name == "duration" else "+?"
            field_regex = {"sex": _SEX_REGEX, "duration": rf"\d{quantifier}"}.get(
                name, f"[^/]{quantifier}"
            )
            regex_parts.append(
                f"(?P={name})" if name in used_fields else f"(?P<{name}>{field_regex})"
            )
            used_fields.add(name)
        elif token[0] == "(" and token[1:]:
            regex_parts.append(f"(?:{'|'.join(map(re.escape, token[1:-1].split('|')))})")
        elif token[0] == "*":  # consecutive wildcards are one token, to limit backtracking
            regex_parts.append("(?:[^/]*/)*?" if token[-1] == "/" else "[^/]*?")
        else:
            regex_parts.append(re.escape(token))
    if missing_fields := [f"{{{name}}}" for name in field_names if name not in used_fields]:
        raise InputError(f"the pattern '{pattern}' is missing {' and '.join(missing_fields)}")
    return re.compile(f"/{''.join(regex_parts)}$", re.IGNORECASE)
