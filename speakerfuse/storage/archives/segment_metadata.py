"""The id, speaker, sex and session of each segment or model in an archive."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain

import numpy as np

from speakerfuse.arrays import Bools
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.archives.writer import ArchiveWriter
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.trials import SegmentGroups


@dataclass(frozen=True)
class SegmentMetadata:
    """Parallel lists, in which '' means unknown.

    An unknown speaker is given the segment's id. A pooled segment with several speakers or
    sessions lists them all, separated by spaces.
    """

    ids: list[str]
    speakers: list[str]
    sexes: list[str]
    sessions: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @staticmethod
    def concatenate_rows(tables: Sequence[SegmentMetadata]) -> SegmentMetadata:
        columns = (
            [getattr(table, column.name) for table in tables] for column in fields(SegmentMetadata)
        )
        return SegmentMetadata(*(list(chain.from_iterable(lists)) for lists in columns))

    def select_rows(self, rows: Sequence[int]) -> SegmentMetadata:
        columns = (getattr(self, column.name) for column in fields(SegmentMetadata))
        return SegmentMetadata(*([labels[row] for row in rows] for labels in columns))

    def index_speakers(self) -> dict[str, list[int]]:
        """Return the rows of each speaker."""
        rows_by_speaker = defaultdict(list)
        for row, speakers in enumerate(self.speakers):
            for speaker in speakers.split():
                rows_by_speaker[speaker].append(row)
        return dict(rows_by_speaker)

    def compute_impostor_mask(self, candidates: SegmentMetadata) -> Bools:
        """Return the (n_rows, n_candidates) mask of impostor pairs.

        A pair is excluded if it shares a speaker, or if both sexes are known and differ.
        """
        rows_by_speaker = candidates.index_speakers()
        sexes = np.array(candidates.sexes)
        is_impostor = np.empty((len(self), len(candidates)), bool)
        for mask_row, speakers, sex in zip(is_impostor, self.speakers, self.sexes, strict=True):
            mask_row[:] = (sexes == sex) | (sexes == "") | (sex == "")
            for speaker in speakers.split():
                mask_row[rows_by_speaker.get(speaker, [])] = False
        return is_impostor

    def find_pool_rows(
        self, pool: SegmentGroups, source: object, option_name: str = "--pool"
    ) -> dict[str, list[int]]:
        """Return the rows of each entry of `pool`. `source` names the archive in the error."""
        row_by_id = {segment_id: row for row, segment_id in enumerate(self.ids)}
        if missing_ids := dict.fromkeys(
            member for members in pool.values() for member in members if member not in row_by_id
        ):
            raise InputError(
                f"{source}: is missing {format_count(len(missing_ids), 'segment')} of the "
                f"{option_name} map ({format_examples(missing_ids)}). "
                "Extract them, or remove them from the map."
            )
        return {
            group_id: [row_by_id[member] for member in members]
            for group_id, members in pool.items()
        }

    def pool_rows(self, groups: dict[str, list[int]]) -> SegmentMetadata:
        """Return one row per entry of `groups`, which maps a pooled id to row indexes."""

        def pool_labels(labels: list[str]) -> list[str]:
            return [" ".join(sorted({labels[i] for i in rows} - {""})) for rows in groups.values()]

        sexes = ["" if " " in sex else sex for sex in pool_labels(self.sexes)]
        return SegmentMetadata(
            list(groups), pool_labels(self.speakers), sexes, pool_labels(self.sessions)
        )


def collect_segment_metadata(segments: Sequence[Segment]) -> SegmentMetadata:
    field_names = ("id", "speaker", "sex", "session")
    return SegmentMetadata(
        *([getattr(segment, name) for segment in segments] for name in field_names)
    )


def write_segment_metadata(writer: ArchiveWriter, metadata: SegmentMetadata) -> None:
    writer.add_strings("ids", metadata.ids)
    writer.add_strings("speakers", metadata.speakers)
    writer.add_strings("sexes", metadata.sexes)
    writer.add_strings("sessions", metadata.sessions)


def read_segment_metadata(archive: Archive) -> SegmentMetadata:
    metadata = SegmentMetadata(
        archive.read_ids("ids"), *map(archive.read_strings, ("speakers", "sexes", "sessions"))
    )
    archive.require_valid(len(metadata) > 0, "it has no ids")
    return metadata
