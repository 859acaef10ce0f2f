"""Archives of speaker-independent HMMs: model parameters, unit names and phone clustering."""

from pathlib import Path
from typing import Any

from speakerfuse.storage.archives.models import ModelArrays, write_background_model_groups
from speakerfuse.storage.archives.reader import Archive, Header
from speakerfuse.storage.archives.writer import create_archive

_CLUSTERING_DATASETS = ("confusions", "merges", "merge_rates")


def write_hmm(
    path: Path,
    header: Header,
    background_model: ModelArrays,
    units: list[str],
    phone_clustering: dict[str, Any] | None,
    statistics: ModelArrays | None = None,
) -> None:
    with create_archive(path, header) as writer:
        write_background_model_groups(writer.file, background_model, statistics)
        writer.add_strings("units", units)
        if phone_clustering:
            writer.add_strings("phones", phone_clustering["phones"])
            for name in _CLUSTERING_DATASETS:
                writer.file[name] = phone_clustering[name]


def read_units(archive: Archive) -> list[str]:
    return archive.read_strings("units")


def read_phone_clustering(archive: Archive) -> dict[str, Any] | None:
    """Return the phone clustering, or None if the HMMs were trained without phone labels."""
    if "phones" not in archive.list_members("/"):
        return None
    phones = archive.read_strings("phones")
    arrays = {name: archive.read_array(name) for name in _CLUSTERING_DATASETS}
    merge_targets, merge_sources = arrays["merges"].T
    is_valid_merge = (merge_targets >= 0) & (merge_targets < merge_sources)
    is_valid_merge &= merge_sources < len(phones)
    archive.require_valid(
        len(phones) - len(merge_sources) == archive.sizes["U"]
        and len(set(merge_sources)) == len(merge_sources)
        and bool(is_valid_merge.all()),
        f"its merges do not reduce {len(phones)} phones to {archive.sizes['U']} units",
    )
    return {"phones": phones} | arrays
