"""Tile scorers: from feature frames, and from embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.family import EmbeddingFamily
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.numerics.model_family import ModelFamily
from speakerfuse.numerics.tiling import Tile, plan_tiles, split_tile
from speakerfuse.settings import Scoring
from speakerfuse.stages.inputs.model_families import load_model_family, require_same_front_end
from speakerfuse.storage.archives.features import FeatureArchive, concatenate_frames
from speakerfuse.storage.archives.models import ModelArchive
from speakerfuse.storage.archives.reader import Archive, require_same_provenance
from speakerfuse.trials import Provenance, SegmentGroups, Trials

_BLOCK_MODELS = 192
_FRAMES_PER_EMBEDDING = 128  # the cost of one embedding in the size of a tile


@dataclass(frozen=True)
class _ModelScorer[Family: (ModelFamily, EmbeddingFamily)](ABC):
    """Scores tiles of the models in an archive from `adapt` or `train-opd`."""

    family: Family
    models: ModelArchive

    @property
    def measures(self) -> tuple[str, ...]:
        return self.family.measures

    def build_provenance(self, settings: Scoring) -> Provenance:
        used_options = {name: getattr(settings, name) for name in self.family.scoring_options}
        return self.models.header.provenance | {"scoring": used_options}

    def score_tile(self, trials: Trials, settings: Scoring, tile: Tile) -> Floats:
        """Return the scores of the trials `tile.trial_indices`."""
        n_blocks = -(-len(tile.model_indices) // _BLOCK_MODELS)
        model_blocks = np.array_split(tile.model_indices, n_blocks)
        matrix = self.compute_scores(model_blocks, tile.segment_indices, settings)
        values: Floats = matrix[
            tile.model_indices.searchsorted(trials.model_index[tile.trial_indices]),
            tile.segment_indices.searchsorted(trials.segment_index[tile.trial_indices]),
        ]
        return values

    @abstractmethod
    def compute_scores(
        self, model_blocks: Sequence[Ints], test_rows: Ints, settings: Scoring
    ) -> Floats:
        """Return the (n_models, n_tests) scores. `model_blocks` holds the models' rows."""


@dataclass(frozen=True)
class FrameScorer(_ModelScorer[ModelFamily]):
    """Scores models against the frames of test segments."""

    tests: FeatureArchive

    @property
    def test_frame_counts(self) -> Ints:
        return self.tests.lengths

    def plan_tiles(self, trials: Trials) -> list[Tile]:
        tiles = plan_tiles(trials, self.test_frame_counts)
        return [subtile for tile in tiles for subtile in split_tile(tile, trials)]

    def compute_scores(
        self, model_blocks: Sequence[Ints], test_rows: Ints, settings: Scoring
    ) -> Floats:
        segments = list(map(concatenate_frames, self.tests.read_member_frames_batch(test_rows)))
        return self.family.score_segments(
            lambda: map(self.models.read_models, model_blocks), segments, settings
        )


@dataclass(frozen=True)
class EmbeddingScorer(_ModelScorer[EmbeddingFamily]):
    """Scores enrolment embeddings against test embeddings, which are stored or else extracted."""

    tests: FeatureArchive | ModelArchive

    @property
    def test_frame_counts(self) -> Ints:
        tests = self.tests
        return tests.frame_counts if isinstance(tests, ModelArchive) else tests.lengths

    def plan_tiles(self, trials: Trials) -> list[Tile]:
        # Not split into subtiles, each of which would extract the test embeddings again.
        return list(plan_tiles(trials, np.full_like(self.test_frame_counts, _FRAMES_PER_EMBEDDING)))

    def compute_scores(
        self, model_blocks: Sequence[Ints], test_rows: Ints, settings: Scoring
    ) -> Floats:
        tests = self._load_embeddings(self.tests, test_rows)
        enrolments = (self._load_embeddings(self.models, rows) for rows in model_blocks)
        backend = self.family.backend
        return np.concatenate([backend.compute_scores(block, tests) for block in enrolments])

    def _load_embeddings(self, archive: FeatureArchive | ModelArchive, rows: Ints) -> Embeddings:
        family = self.family
        if isinstance(archive, ModelArchive):
            seconds = archive.frame_counts[rows] * family.shift_seconds
            digest = archive.header.provenance["world"]["digest"]
            return Embeddings.from_vectors(archive.read_models(rows), seconds, digest)
        return concatenate_embeddings(
            [family.embed_segments(archive.read_member_frames(row)) for row in rows]
        )


type TileScorer = FrameScorer | EmbeddingScorer


@contextmanager
def open_tile_scorer(
    models_path: Path, tests_path: Path, pool: SegmentGroups | None
) -> Iterator[TileScorer]:
    """Open both archives, check that they match, and yield the scorer of the models' family."""
    with ModelArchive(models_path) as models:
        family = load_model_family(models)
        if isinstance(family, EmbeddingFamily):
            with _open_embedding_tests(models, tests_path, pool) as tests:
                require_same_front_end(models, tests)
                yield EmbeddingScorer(family, models, tests)
        else:
            with FeatureArchive(tests_path, pool) as features:
                require_same_front_end(models, features)
                yield FrameScorer(family, models, features)


def _open_embedding_tests(
    models: ModelArchive, path: Path, pool: SegmentGroups | None
) -> FeatureArchive | ModelArchive:
    with Archive(path, "features", "models") as archive:
        header = archive.header
    if header.archive_type == "features":
        return FeatureArchive(path, pool)
    if pool is not None:
        raise InputError(f"{path}: models cannot be pooled. Give --pool to `adapt`.")
    # The adaptation settings do not affect an embedding.
    sections = dict.fromkeys(["front_end", "world", *models.header.provenance])
    sections.pop("adaptation", None)
    require_same_provenance(
        (models.path, models.header.provenance), (path, header.provenance), sections
    )
    return ModelArchive(path)
