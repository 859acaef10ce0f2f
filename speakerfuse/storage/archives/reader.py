"""The header and the validating reader that all HDF5 archive types share."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
from numpy.typing import NDArray

from speakerfuse import __version__
from speakerfuse.errors import InputError, add_error_context
from speakerfuse.settings import FrontEnd, HmmTraining, OpdTraining, SubspaceTraining, UbmTraining
from speakerfuse.shards import Shard, ShardInfo
from speakerfuse.storage.archives.hdf5 import (
    HDF5_ERRORS,
    collect_datasets,
    format_hdf5_error,
    is_hdf5,
    open_hdf5,
)
from speakerfuse.storage.archives.layouts import Layout, build_layout, validate_layout
from speakerfuse.storage.archives.stored_settings import complete_settings
from speakerfuse.storage.text.settings_file import parse_table
from speakerfuse.trials import Provenance

FORMAT_VERSION = 1
MAX_COMPRESSION = 100  # the ratio of the datasets' declared size to the file size
# Much wider than any real value, but narrow enough that float32 densities cannot overflow.
_VALID_RANGES = {
    **dict.fromkeys(("frames", "models", "means", "centres", "profiles"), (-1e9, 1e9)),
    **dict.fromkeys(("weights", "seconds", "speeds"), (1e-30, 1e9)),
    **dict.fromkeys(("loadings_scales", "whiteners_scales"), (0, 1e12)),
    "common_scales": (0, 1),
    **dict.fromkeys(("counts", "visits", "frame_counts", "peaks", "peak_counts"), (0, 1e15)),
    "speech_seconds": (0, 1e9),
    "n_segments": (1, 1e15),
    "variances": (1e-12, 1e20),
    "stays": (1e-12, 1 - 1e-12),
}
_UNBOUNDED_RANGE = -math.inf, math.inf
_TRAINING_SECTIONS: dict[str, tuple[str, type]] = {
    "gmm": ("ubm", UbmTraining),
    "hmm": ("hmm", HmmTraining),
    "subspace": ("subspace", SubspaceTraining),
    "opd": ("opd", OpdTraining),
}
_VALIDATION_CHUNK_SIZE = 1 << 22

ArchiveType = Literal[
    "features",
    "ubm",
    "hmm",
    "subspace",
    "statistics",
    "models",
    "embeddings",
    "backend",
    "scores",
    "key",
    "system",
    "gallery",
]
_PRODUCER_COMMANDS = {
    "features": "extract",
    "ubm": "train-ubm",
    "hmm": "train-hmm",
    "subspace": "train-subspace",
    "statistics": "train-ubm --shard",
    "models": "adapt",
    "embeddings": "embed",
    "backend": "train-backend",
    "scores": "score",
    "key": "convert",
    "system": "pack",
    "gallery": "enrol",
}


@dataclass(frozen=True)
class Header:
    archive_type: ArchiveType
    provenance: Provenance
    fingerprint: str
    shard_info: ShardInfo | None = None

    def derive_shard_header(self, shard: Shard | None) -> Header:
        if not shard:
            return self
        shard_fingerprint = compute_digest(self.fingerprint, str(shard))
        shard_info = ShardInfo(shard, self.fingerprint)
        return Header(self.archive_type, self.provenance, shard_fingerprint, shard_info)


def compute_fingerprint(*inputs: object) -> str:
    """Return a digest of the package version and `inputs`."""
    return compute_digest(__version__, *inputs)


def compute_digest(*values: object) -> str:
    """Return a truncated SHA-256 of `values`, which are arrays or JSON-serialisable objects."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(json.dumps(value, sort_keys=True).encode())
    return digest.hexdigest()[:16]


class Archive:
    """An open, validated archive. Damage is reported as an InputError that names the file."""

    def __init__(
        self,
        path: Path,
        *expected_types: ArchiveType,
        content: BinaryIO | None = None,
        allow_shard: bool = False,
    ):
        """Open `content`, or `path` if `content` is None.

        If `expected_types` are given, the archive must have one of them, and may be a shard only
        with `allow_shard`.
        """
        self.path = path
        if content is None and not is_hdf5(path):
            path.stat()  # raises OSError if the path is missing or inaccessible
            hint = f" Create one with {_format_commands(expected_types)}." if expected_types else ""
            raise InputError(f"{path}: not an HDF5 archive.{hint}")
        with self.convert_read_errors():
            self._file = open_hdf5(content or path)
        self._layout: Layout = {}
        try:
            with self.convert_read_errors():
                self._validate_structure(expected_types, allow_shard)
            self._read_tables()
        except BaseException:
            self._file.close()  # otherwise the exception's traceback keeps the file open
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def require_layout(self, layout: Layout) -> dict[str, int]:
        """Validate the datasets of `layout`, and return the size of each symbolic dimension."""
        self._layout |= layout
        with self.convert_read_errors():
            return validate_layout(self._datasets, layout)

    def is_empty_shard(self) -> bool:
        """Return whether this is a shard without data, as when shards outnumber work items."""
        if not self.header.shard_info:
            return False
        if self.header.archive_type == "statistics":
            return "statistics" not in self.list_members("/")
        return not self.sizes.get("N" if self.header.archive_type == "scores" else "S", 1)

    def get_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._datasets[name].shape)

    def read_array(self, name: str, selection: Any = ()) -> NDArray[Any]:
        """Read `selection` of the numeric dataset `name`, checking its range and finiteness."""
        with self.convert_read_errors():
            values: NDArray[Any] = self._datasets[name][selection]
        if values.size:
            min_value, max_value = float(values.min()), float(values.max())
            is_finite = math.isfinite(min_value) and math.isfinite(max_value)
            self.require_valid(is_finite, f"{name} contains NaN or infinity")
            base_name = name.rpartition("/")[2].removeprefix("shape_")
            lower_bound, upper_bound = _VALID_RANGES.get(base_name, _UNBOUNDED_RANGE)
            if min_value < lower_bound or max_value > upper_bound:
                invalid_value = min_value if min_value < lower_bound else max_value
                raise self._make_damage_error(
                    f"{name} contains {invalid_value:g}, "
                    f"which is not from {lower_bound:.12g} to {upper_bound:.12g}"
                )
        return values

    def read_group(self, group: str) -> dict[str, NDArray[Any]]:
        """Read the layout's datasets that are direct members of `group`, keyed by base name."""
        split_paths = (path.rpartition("/") for path in sorted(self._layout))
        return {
            name: self.read_array(f"{parent}/{name}")
            for parent, _, name in split_paths
            if parent == group
        }

    def read_strings(self, name: str) -> list[str]:
        with self.convert_read_errors():
            return list(self._datasets[name].asstr("utf-8")[()])

    def read_ids(self, name: str) -> list[str]:
        ids = self.read_strings(name)
        self.require_valid(
            " ".join(ids).split() == ids and len(set(ids)) == len(ids),
            f"an id in {name} is repeated, empty, or has white space in it",
        )
        return ids

    def parse_settings[Section](self, section_type: type[Section], *keys: str) -> Section:
        """Return the provenance entry at the path `keys` as a `section_type` dataclass."""
        with self.convert_read_errors():
            table: Any = self.header.provenance
            for key in keys:
                table = table[key]
            field_names = [field.name for field in fields(section_type)]  # type: ignore[arg-type]
            try:
                return parse_table(section_type, {name: table[name] for name in field_names})
            except InputError as error:
                raise self._make_damage_error(str(error)) from None

    def list_members(self, group: str) -> list[str]:
        with self.convert_read_errors():
            return list(self._file[group])

    def validate_values(self) -> None:
        """Read every dataset of the layout in chunks, to detect damage."""
        for name, spec in self._layout.items():
            if spec.startswith("str"):
                self.read_strings(name)
            elif (size := self._datasets[name].size) <= _VALIDATION_CHUNK_SIZE:
                self.read_array(name)
            else:
                rows_per_chunk = max(_VALIDATION_CHUNK_SIZE * self.get_shape(name)[0] // size, 1)
                for start in range(0, self.get_shape(name)[0], rows_per_chunk):
                    self.read_array(name, slice(start, start + rows_per_chunk))

    def require_valid(self, condition: bool, reason: str) -> None:
        """Report the archive as damaged, with `reason`, unless `condition` is true."""
        if not condition:
            raise self._make_damage_error(reason)

    def require_matching_dimensions(
        self, sizes: dict[str, int], front_end: FrontEnd, training_settings: object
    ) -> None:
        """Check the stored feature dimensions in `sizes` against the stored settings."""
        self.require_valid(
            sizes["D"] == front_end.feature_dim,
            f"feature dimension is {sizes['D']}, "
            f"but the front-end settings give {front_end.feature_dim}",
        )
        if isinstance(training_settings, SubspaceTraining):
            alignment_dim = len(training_settings.get_alignment_columns(front_end))
            self.require_valid(
                sizes["V"] == alignment_dim,
                f"alignment feature dimension is {sizes['V']}, "
                f"but the subspace settings give {alignment_dim}",
            )

    def _validate_structure(
        self, expected_types: tuple[ArchiveType, ...], allow_shard: bool
    ) -> None:
        """Set `header` and `sizes`, validating the header, the layout and the stored settings."""
        with add_error_context(self.path):
            self.header = header = self._read_header(expected_types)
            self._datasets = collect_datasets(self._file, MAX_COMPRESSION)
            if expected_types and header.shard_info and not allow_shard:
                raise InputError(f"is only shard {header.shard_info.shard}. `merge` them first.")
        root_members = set(self.list_members("/"))
        is_shard = bool(header.shard_info)
        self.sizes = self.require_layout(
            build_layout(header.archive_type, header.provenance, root_members, is_shard)
        )
        if "D" in self.sizes:
            self._validate_settings()
        if "E" in self.sizes:
            stored_dim = header.provenance["extractor"]["dimension"]
            self.require_valid(
                type(stored_dim) is int and self.sizes["E"] == stored_dim,
                f"embedding dimension is {self.sizes['E']}, but its extractor gives {stored_dim}",
            )

    def _read_tables(self) -> None:
        """Load the datasets that a subclass keeps in memory."""

    def _read_header(self, expected_types: tuple[ArchiveType, ...]) -> Header:
        attributes = self._file.attrs
        if "kind" not in attributes or "format_version" not in attributes:
            raise InputError("an HDF5 file, but not a complete speakerfuse archive")
        self.format_version = version = int(attributes["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"format version {version} is newer than this speakerfuse reads "
                f"({FORMAT_VERSION}). Upgrade speakerfuse."
            )
        # Messages say "kind", which is the attribute's name and the label that `info` prints.
        archive_type, provenance = attributes["kind"], json.loads(attributes["settings"])
        if archive_type not in _PRODUCER_COMMANDS:
            raise ValueError(f"unknown kind '{archive_type}'")
        if expected_types and archive_type not in expected_types:
            raise InputError(
                f"expected an archive of kind {' or '.join(map(repr, expected_types))} "
                f"(from {_format_commands(expected_types)}), but its kind is '{archive_type}'"
            )
        if not (
            isinstance(provenance, dict)
            and all(isinstance(section, dict) for section in provenance.values())
        ):
            raise ValueError("its settings are not in sections")
        shard_info = None
        if "shard" in attributes or archive_type == "statistics":
            shard_info = ShardInfo(
                Shard(*map(int, attributes["shard"])), str(attributes["whole_fingerprint"])
            )
        return Header(
            archive_type, complete_settings(provenance), str(attributes["fingerprint"]), shard_info
        )

    def _validate_settings(self) -> None:
        """Validate the stored settings of a feature or model archive against its dimensions."""
        provenance = self.header.provenance
        front_end = self.parse_settings(FrontEnd, "front_end")
        training_settings: object = None
        if self.header.archive_type != "features":
            section, section_type = _TRAINING_SECTIONS[provenance["world"]["family"]]
            training_settings = self.parse_settings(section_type, section)
        has_opd_features = "opd_of" in provenance["front_end"] and "V" not in self.sizes
        if not has_opd_features:
            self.require_matching_dimensions(self.sizes, front_end, training_settings)

    @contextmanager
    def convert_read_errors(self) -> Iterator[None]:
        """Convert HDF5_ERRORS from the block to an InputError that reports damage."""
        try:
            yield
        except HDF5_ERRORS as error:
            raise self._make_damage_error(format_hdf5_error(error)) from None

    def _make_damage_error(self, reason: str) -> InputError:
        return InputError(f"{self.path}: the archive is damaged ({reason}). Regenerate it.")


def _format_commands(archive_types: tuple[ArchiveType, ...]) -> str:
    """Return the commands that produce `archive_types`, for an error message."""
    commands = (_PRODUCER_COMMANDS[archive_type] for archive_type in archive_types)
    return " or ".join(f"`speakerfuse {command}`" for command in commands)


def require_same_provenance(
    first: tuple[object, Provenance],
    second: tuple[object, Provenance],
    sections: Iterable[str],
    hint: str = "Regenerate both with the same settings.",
) -> None:
    """Raise InputError if two (file name, provenance) pairs differ in any of `sections`."""
    (first_name, first_provenance), (second_name, second_provenance) = first, second
    for section in sections:
        first_values = complete_settings(first_provenance.get(section, {}), section)
        second_values = complete_settings(second_provenance.get(section, {}), section)
        differences = [
            f"{key} is {first_values.get(key, 'unset')} against {second_values.get(key, 'unset')}"
            for key in first_values | second_values
            if first_values.get(key) != second_values.get(key)
        ]
        if differences:
            section_label = "background model" if section == "world" else section.replace("_", " ")
            raise InputError(
                f"{first_name} and {second_name} differ in their {section_label}: "
                f"{', '.join(differences)}. {hint}"
            )
