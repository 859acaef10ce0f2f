"""The tile scorer of embedding files, with an optional trained back end and AS-norm."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.embeddings.linear_backend import LinearBackend
from speakerfuse.numerics.embeddings.trial_scores import (
    compute_cohort_statistics,
    compute_trial_scores,
)
from speakerfuse.numerics.scores.normalisation import MIN_COHORT_SCORES
from speakerfuse.settings import NORM_TOP_COUNTS, Scoring
from speakerfuse.stages.inputs.embedding_sides import EmbeddingSide, pool_sides
from speakerfuse.storage.archives.backend import read_backend
from speakerfuse.storage.archives.embeddings import require_same_extractor_settings
from speakerfuse.storage.embedding_files import read_embedding_file
from speakerfuse.trials import Provenance, SegmentGroups, Trials

_TRIALS_PER_TILE = 1 << 19
_MIN_COHORT_STD = 1e-6


@dataclass(frozen=True)
class BackendOptions:
    """The inputs of `score` that apply only to embedding files."""

    backend: Path | None = None
    cohort: Path | None = None
    cohort_top: int = NORM_TOP_COUNTS["as"]
    test_pool: SegmentGroups | None = None
    is_reversed: bool = False  # the trials' columns are swapped, so the maps' sides are too


@dataclass(frozen=True)
class TrialBlock:
    trial_indices: Ints


@dataclass(frozen=True)
class BackendScorer:
    backend: LinearBackend
    models: EmbeddingSide
    tests: EmbeddingSide
    provenance: Provenance
    # For AS-norm, the (2, n) means and standard deviations of the models' and tests' cohort scores.
    cohort_statistics: tuple[Floats, Floats] | None

    @property
    def measures(self) -> tuple[str, ...]:
        return (self.backend.measure,)

    @property
    def test_frame_counts(self) -> Ints:
        return self.tests.frame_counts

    def build_provenance(self, settings: Scoring) -> Provenance:
        return self.provenance | {"scoring": {"measure": settings.measure}}

    def plan_tiles(self, trials: Trials) -> list[TrialBlock]:
        """Split `trials` into blocks of few models, so that a dense list gives dense blocks."""
        n_blocks = -(-len(trials) // _TRIALS_PER_TILE)
        # 16-bit keys are radix-sorted.
        shift = max(len(trials.models).bit_length() - 16, 0)
        order = np.argsort((trials.model_index >> shift).astype(np.uint16), kind="stable")
        return list(map(TrialBlock, np.array_split(order, n_blocks)))

    def score_tile(self, trials: Trials, settings: Scoring, tile: TrialBlock) -> Floats:
        indexes = trials.model_index[tile.trial_indices], trials.segment_index[tile.trial_indices]
        scores = compute_trial_scores(
            self.backend, self.models.vectors, self.tests.vectors, *indexes
        )
        if not self.cohort_statistics:
            return scores
        z_scores, t_scores = (
            (scores - means[index]) / stds[index]
            for (means, stds), index in zip(self.cohort_statistics, indexes, strict=True)
        )
        normalised: Floats = (z_scores + t_scores) / 2
        return normalised


def load_backend_scorer(
    models_path: Path,
    tests_path: Path,
    pool: SegmentGroups | None,
    trials: Trials | None,
    options: BackendOptions,
) -> BackendScorer:
    """Read the embedding files and the back end, and check that they share an extractor."""
    paths = dict.fromkeys(filter(None, (models_path, tests_path, options.cohort)))
    tables = {path: read_embedding_file(path) for path in paths}
    sources = [(table.path, table.header) for table in tables.values()]
    provenance = {"extractor": tables[models_path].header.provenance["extractor"]}
    backend = LinearBackend()
    if options.backend:
        header, arrays = read_backend(options.backend)
        backend, provenance["backend"] = LinearBackend(**arrays), header.provenance["backend"]
        sources.append((options.backend, header))
    require_same_extractor_settings(*sources)

    @cache
    def project_side(path: Path) -> EmbeddingSide:
        return EmbeddingSide.from_table(tables[path], backend)

    models, tests = project_side(models_path), project_side(tests_path)
    maps = pool or {}, options.test_pool or {}
    if trials and options.is_reversed:
        tests, models = pool_sides(tests, models, *maps, trials.swap_sides())
    else:
        models, tests = pool_sides(models, tests, *maps, trials)
    statistics = None
    if options.cohort:
        if trials:
            models, tests = models.select_ids(trials.models), tests.select_ids(trials.segments)
        cohort, top_count = project_side(options.cohort), options.cohort_top
        statistics = (
            _compute_statistics(backend, models, cohort, top_count),
            _compute_statistics(backend, tests, cohort, top_count),
        )
        provenance["normalisation"] = {"method": "as", "top": top_count, "by_label": False}
        provenance["cohort"] = {"digest": cohort.header.fingerprint}
    return BackendScorer(backend, models, tests, provenance, statistics)


def _compute_statistics(
    backend: LinearBackend, side: EmbeddingSide, cohort: EmbeddingSide, top_count: int
) -> Floats:
    """Return the (2, n) means and deviations of each row's scores against other speakers."""
    rows_by_speaker = cohort.metadata.index_speakers()
    row_by_id = {segment_id: row for row, segment_id in enumerate(cohort.metadata.ids)}

    def get_impostor_mask(rows: slice) -> Bools:
        row_speakers = side.metadata.speakers[rows]
        is_impostor = np.ones((len(row_speakers), len(cohort.metadata)), bool)
        for mask_row, speakers, segment_ids in zip(
            is_impostor, row_speakers, side.segment_ids[rows], strict=True
        ):
            for segment_id in row_by_id.keys() & segment_ids.split():
                mask_row[row_by_id[segment_id]] = False
            for speaker in rows_by_speaker.keys() & speakers.split():
                mask_row[rows_by_speaker[speaker]] = False
        return is_impostor

    means, stds, counts = compute_cohort_statistics(
        backend, side.vectors, cohort.vectors, top_count, get_impostor_mask
    )
    for reason, is_invalid in {
        f"fewer than {MIN_COHORT_SCORES} embeddings of other speakers": counts < MIN_COHORT_SCORES,
        "scores with zero variance": stds < _MIN_COHORT_STD,
    }.items():
        if invalid_ids := [side.metadata.ids[row] for row in np.flatnonzero(is_invalid)]:
            raise InputError(
                f"{cohort.path}: has {reason} for {format_count(len(invalid_ids), 'id')} of "
                f"{side.path} ({format_examples(invalid_ids)}). Use a cohort of several speakers."
            )
    return np.array([means, stds])
