"""Score normalisation with cohort scores: Z-, T-, ZT-, S-, AS- and cohort normalisation."""

from dataclasses import replace

from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.scores.normalisation import apply_cohort_norm, apply_t_norm, apply_z_norm
from speakerfuse.settings import NORM_COHORTS, NORM_TOP_COUNTS, NormMethod
from speakerfuse.storage.archives.reader import compute_fingerprint, require_same_provenance
from speakerfuse.trials import Labels, Scores

_COMPARED_SECTIONS = (
    "front_end",
    "world",
    "adaptation",
    "extractor",
    "backend",
    "scoring",
    "normalisation",
)


def normalise(
    scores: Scores,
    method: NormMethod = "z",
    *,
    cohort: Scores | None = None,
    test_cohort: Scores | None = None,
    impostor_cohort: Scores | None = None,
    top: int | None = None,
    labels: Labels | None = None,
) -> Scores:
    """Return `scores` normalised by `method`.

    `cohort` scores the models against impostor segments, `test_cohort` impostor models against the
    test segments, and `impostor_cohort` those impostor models against impostor segments. `top` is
    the number of highest cohort scores that the adaptive methods use.
    """
    cohorts_by_name = {
        "cohort": cohort,
        "test_cohort": test_cohort,
        "impostor_cohort": impostor_cohort,
    }
    cohorts = [
        cohort_scores for name in NORM_COHORTS[method] if (cohort_scores := cohorts_by_name[name])
    ]
    if len(cohorts) < len(NORM_COHORTS[method]):
        raise InputError(f"the method '{method}' needs {' and '.join(NORM_COHORTS[method])}")
    # Only archives record their background model or extractor; text files cannot be checked.
    provenances = [
        (input_scores.source, input_scores.provenance)
        for input_scores in [scores, *cohorts]
        if input_scores.provenance.keys() & {"world", "extractor"}
    ]
    for entry in provenances[1:]:
        require_same_provenance(provenances[0], entry, _COMPARED_SECTIONS)
    if cohort:
        _require_same_frame_counts(scores, cohort, "model")
    if test_cohort:
        _require_same_frame_counts(scores.swap_sides(), test_cohort.swap_sides(), "segment")

    top = (top or NORM_TOP_COUNTS[method]) if method in NORM_TOP_COUNTS else 0
    if method == "z":
        normalised = apply_z_norm(scores, cohorts[0], labels=labels)
    elif method == "t":
        normalised = apply_t_norm(scores, cohorts[0], labels=labels)
    elif method == "zt":
        normalised_cohort = apply_z_norm(cohorts[1], cohorts[2], labels=labels)
        normalised = apply_t_norm(
            apply_z_norm(scores, cohorts[0], labels=labels), normalised_cohort, labels=labels
        )
    elif method == "cohort":
        normalised = apply_cohort_norm(scores, cohorts[0], cohorts[1], top)
    else:
        z_scores, t_scores = (
            apply_z_norm(scores, cohorts[0], top, labels),
            apply_t_norm(scores, cohorts[1], top, labels),
        )
        normalised = replace(scores, values=(z_scores.values + t_scores.values) / 2)

    parameters: dict[str, object] = {"method": method, "top": top, "by_label": labels is not None}
    if previous_parameters := scores.provenance.get("normalisation"):
        parameters["after"] = previous_parameters
    provenance = scores.provenance | {"normalisation": parameters}
    input_fingerprints = [input_scores.fingerprint for input_scores in [scores, *cohorts]]
    fingerprint = compute_fingerprint(
        provenance, input_fingerprints, labels.by_id if labels else None
    )
    return replace(normalised, provenance=provenance, fingerprint=fingerprint, shard_rows=None)


def _require_same_frame_counts(scores: Scores, cohort: Scores, side: str) -> None:
    """Raise InputError if a first-column id has different frame counts in `scores` and `cohort`."""
    cohort_frame_counts = cohort.model_frames
    if mismatched_ids := [
        model_id
        for model_id, n_frames in scores.model_frames.items()
        if cohort_frame_counts.get(model_id, n_frames) != n_frames
    ]:
        raise InputError(
            f"{scores.source} and {cohort.source} have different speech under the same id for "
            f"{format_count(len(mismatched_ids), side)} ({format_examples(mismatched_ids)}). Score "
            "the cohort again."
        )
