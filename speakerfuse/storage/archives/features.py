"""Feature archives: all frames in one dataset, with a table of offsets."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.parallel import split_into_batches
from speakerfuse.settings import FrontEnd
from speakerfuse.storage.archives.buffered_dataset import BufferedDataset
from speakerfuse.storage.archives.reader import Archive, Header
from speakerfuse.storage.archives.segment_metadata import (
    collect_segment_metadata,
    read_segment_metadata,
    write_segment_metadata,
)
from speakerfuse.storage.archives.writer import create_archive
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.trials import SegmentGroups

_CHUNK_FRAMES = 2048
_BATCH_FRAMES = 16 * _CHUNK_FRAMES


def write_features(
    path: Path, header: Header, feature_dim: int, items: Iterable[tuple[Segment, Floats, Ints]]
) -> tuple[int, int]:
    """Stream (segment, frames, positions) `items` to `path`. Return (n_segments, n_frames)."""
    with create_archive(path, header) as writer:
        file = writer.file
        frames = BufferedDataset(file, "frames", (feature_dim,), np.float32, _CHUNK_FRAMES)
        positions = BufferedDataset(file, "positions", (), np.int32, _CHUNK_FRAMES)
        segments, offsets = [], [0]
        for segment, segment_frames, segment_positions in writer.iter_while_writable(items):
            frames.append_rows(segment_frames)
            positions.append_rows(segment_positions)
            segments.append(segment)
            offsets.append(offsets[-1] + len(segment_frames))
        frames.flush_buffer()
        positions.flush_buffer()
        file["offsets"] = np.array(offsets, np.int64)
        spans = [(segment.start, segment.end) for segment in segments]
        file["spans"] = np.array(spans, float).reshape(-1, 2)
        file["recording_seconds"] = np.array(
            [segment.recording_seconds for segment in segments], float
        )
        file["channels"] = np.array([segment.channel for segment in segments], np.int32)
        file["speeds"] = np.array([segment.speed for segment in segments], float)
        file["copies"] = np.array([segment.augmentation_index for segment in segments], np.int32)
        writer.add_strings("recordings", [segment.recording for segment in segments])
        write_segment_metadata(writer, collect_segment_metadata(segments))
    return len(segments), offsets[-1]


def concatenate_frames(frame_arrays: list[Floats]) -> Floats:
    return frame_arrays[0] if len(frame_arrays) == 1 else np.concatenate(frame_arrays)


class FeatureArchive(Archive):
    """A feature archive that reads frames on demand.

    With `pool`, each group becomes one segment, whose members are stored segments. Without it,
    each segment is its only member.
    """

    def __init__(
        self, path: Path, pool: SegmentGroups | None = None, allow_shard: bool = False
    ) -> None:
        self._pool = pool
        super().__init__(path, "features", allow_shard=allow_shard)

    def _read_tables(self) -> None:
        self.metadata = read_segment_metadata(self)
        self._offsets = self.read_array("offsets")
        self.n_frames, self.feature_dim = self.get_shape("frames")
        self.lengths: Ints = np.diff(self._offsets)
        self.require_valid(
            self._offsets[0] == 0
            and self._offsets[-1] == self.n_frames
            and bool((self.lengths > 0).all()),
            f"its offsets must increase strictly from 0 to the frame count, {self.n_frames}",
        )
        self._member_rows = [[row] for row in range(len(self.metadata))]
        if self._pool is not None:
            self._pool_segments(self._pool)

    def _pool_segments(self, pool: SegmentGroups) -> None:
        groups = self.metadata.find_pool_rows(pool, self.path)
        self.metadata = self.metadata.pool_rows(groups)
        self._member_rows = list(groups.values())
        self.lengths = np.array([self.lengths[rows].sum() for rows in self._member_rows])

    def read_segment_frames(self, index: int) -> Floats:
        """Return the (n_frames, feature_dim) frames of the segment at `index` in `metadata`."""
        return concatenate_frames(self.read_member_frames(index))

    def read_member_frames(self, index: int) -> list[Floats]:
        """Return the (n_frames, feature_dim) frames of each member of the segment at `index`."""
        return self.read_member_frames_batch([index])[0]

    def read_member_frames_batch(self, indexes: Iterable[int]) -> list[list[Floats]]:
        """Return `read_member_frames` for each of `indexes`.

        Consecutive rows are read in one call, whose fixed cost equals that of 2,000 frames.
        """
        member_rows = [self._member_rows[index] for index in indexes]
        sorted_rows, frames_by_row = sorted({row for rows in member_rows for row in rows}), {}
        for _, entries in groupby(enumerate(sorted_rows), lambda entry: entry[1] - entry[0]):
            consecutive_rows = [row for _, row in entries]
            offsets = self._offsets[consecutive_rows[0] : consecutive_rows[-1] + 2].tolist()
            frames = self.read_frames(base_offset := offsets[0], offsets[-1])
            for row, (start, stop) in zip(consecutive_rows, pairwise(offsets), strict=True):
                frames_by_row[row] = frames[start - base_offset : stop - base_offset]
        return [[frames_by_row[row] for row in rows] for rows in member_rows]

    def get_member_lengths(self, index: int) -> Ints:
        """Return the frame count of each member of the segment at `index`."""
        rows = np.array(self._member_rows[index])
        lengths: Ints = self._offsets[rows + 1] - self._offsets[rows]
        return lengths

    def read_segments(self) -> list[Segment]:
        """Return the stored segments with their time intervals. The archive must not be pooled."""
        recordings, spans = self.read_strings("recordings"), self.read_array("spans")
        numeric_columns = [
            self.read_array(name) for name in ("recording_seconds", "channels", "speeds", "copies")
        ]
        metadata = self.metadata
        location_columns = metadata.ids, recordings, *spans.T.tolist()
        label_columns = metadata.speakers, metadata.sexes, metadata.sessions
        columns = *location_columns, *label_columns, *(array.tolist() for array in numeric_columns)
        return list(map(Segment, *columns, strict=True))

    def iter_stored_segments(self) -> Iterator[tuple[Segment, Floats, Ints]]:
        """Yield (segment, frames, positions) for each segment. The archive must not be pooled."""
        segments = self.read_segments()
        for rows in split_into_batches(range(len(segments)), self.lengths.tolist(), _BATCH_FRAMES):
            offsets = self._offsets[rows[0] : rows[-1] + 2]
            frames, positions = (
                np.split(
                    self.read_array(name, slice(offsets[0], offsets[-1])),
                    offsets[1:-1] - offsets[0],
                )
                for name in ("frames", "positions")
            )
            yield from zip(segments[rows[0] : rows[-1] + 1], frames, positions, strict=True)

    def read_frame_positions(self, index: int) -> Ints:
        """Return each stored frame's index in segment `index`, before any frames were dropped."""
        return self.read_array("positions", slice(*self._offsets[index : index + 2]))

    def compute_frame_centres(self, index: int) -> Floats:
        """Return the (n_frames,) frame centres of segment `index`, in seconds from its start."""
        half_frame_seconds = self.front_end.frame_samples / 2 / self.front_end.sample_rate
        speed = float(self.read_array("speeds", index))
        return (
            self.read_frame_positions(index) * self.front_end.shift_seconds + half_frame_seconds
        ) * speed

    @cached_property
    def front_end(self) -> FrontEnd:
        return self.parse_settings(FrontEnd, "front_end")

    def read_frames(self, start: int, stop: int) -> Floats:
        """Return frames `start` to `stop` of the archive, regardless of segment boundaries."""
        return self.read_array("frames", slice(start, stop))
