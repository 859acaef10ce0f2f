import numpy as np
import pytest
from harness import run_rejected, run_scoring, write_file, write_rows
from scipy.special import logsumexp

MODELS = [f"m{i}" for i in range(4)]
SEGMENTS = [f"s{i}" for i in range(7)]
IMPOSTORS = [f"i{i}" for i in range(24)]
LABELS = {name: "ab"[int(name[1:]) % 2] for name in MODELS + SEGMENTS + IMPOSTORS}
MODEL_AXIS, SEGMENT_AXIS = 0, 1


@pytest.fixture
def score_tables():
    """{file name: {trial: score}} for sparse, non-square score files in random order."""
    rng = np.random.default_rng(0)
    tables = {}
    for path, models, segments in [
        ("raw", MODELS, SEGMENTS),
        ("z", [*MODELS, "unused"], IMPOSTORS),
        ("t", IMPOSTORS, SEGMENTS),
        ("zt", IMPOSTORS, IMPOSTORS),
    ]:
        trials = [
            (model, segment) for model in models for segment in segments if rng.random() < 0.8
        ]
        tables[path] = {trials[i]: rng.normal(3, 2) for i in rng.permutation(len(trials))}
        write_rows(path, ((*trial, score) for trial, score in tables[path].items()))
    write_rows("labels", LABELS.items())
    return tables


def standardise_scores(scores, cohort, axis, top_k=None, match_labels=False):
    """Standardise each score by the `top_k` highest `cohort` scores with the same id on `axis`."""
    standardised_scores = {}
    for trial, score in scores.items():
        cohort_scores = [
            cohort_score
            for cohort_trial, cohort_score in cohort.items()
            if cohort_trial[axis] == trial[axis]
            and (not match_labels or LABELS[cohort_trial[1 - axis]] == LABELS[trial[1 - axis]])
        ]
        top_scores = sorted(cohort_scores, reverse=True)[:top_k]
        standardised_scores[trial] = (score - np.mean(top_scores)) / np.std(top_scores)
    return standardised_scores


def average_scores(first_scores, second_scores):
    return {trial: (score + second_scores[trial]) / 2 for trial, score in first_scores.items()}


def test_each_method_matches_its_definition(score_tables):
    raw_scores, z_cohort, t_cohort, zt_cohort = score_tables.values()

    def compute_z_norm(**options):
        return standardise_scores(raw_scores, z_cohort, MODEL_AXIS, **options)

    def compute_t_norm(**options):
        return standardise_scores(raw_scores, t_cohort, SEGMENT_AXIS, **options)

    cohort_options = "--cohort z --test-cohort t"
    for options, expected_scores in {
        "--cohort z": compute_z_norm(),
        "--cohort z --labels labels": compute_z_norm(match_labels=True),
        "--method t --test-cohort t": compute_t_norm(),
        "--method t --test-cohort t --labels labels": compute_t_norm(match_labels=True),
        f"--method s {cohort_options}": average_scores(compute_z_norm(), compute_t_norm()),
        f"--method as --top 5 {cohort_options}": average_scores(
            compute_z_norm(top_k=5), compute_t_norm(top_k=5)
        ),
        f"--method zt {cohort_options} --impostor-cohort zt": standardise_scores(
            compute_z_norm(), standardise_scores(t_cohort, zt_cohort, MODEL_AXIS), SEGMENT_AXIS
        ),
    }.items():
        scores = run_scoring(f"znorm raw {options}")
        assert list(scores) == list(raw_scores)
        assert scores == pytest.approx(expected_scores), options


def test_cohort_method_matches_published_formula(score_tables):
    raw_scores, z_cohort, t_cohort, _ = score_tables.values()
    expected_scores = {}
    for (model, segment), score in raw_scores.items():
        nearest_impostors = sorted(
            IMPOSTORS, key=lambda impostor: -z_cohort.get((model, impostor), -np.inf)
        )[:5]
        cohort_scores = [
            t_cohort[impostor, segment]
            for impostor in nearest_impostors
            if (impostor, segment) in t_cohort
        ]
        log_mean_likelihood = logsumexp(cohort_scores) - np.log(len(cohort_scores))
        expected_scores[model, segment] = score - log_mean_likelihood
    scores = run_scoring("znorm raw --method cohort --top 5 --cohort z --test-cohort t")
    assert scores == pytest.approx(expected_scores)


@pytest.mark.parametrize(
    ("cohort_scores", "expected_reason"),
    [([], "no scores"), ([1, 2], "fewer than 3 scores"), ([0.1] * 7, "scores with zero variance")],
)
def test_invalid_cohort_error_names_model(cohort_scores, expected_reason):
    write_file("raw", "valid s 1\ninvalid s 1\n")
    rows = [("valid", f"i{i}", i) for i in range(5)]
    rows += [("invalid", f"i{i}", score) for i, score in enumerate(cohort_scores)]
    write_rows("cohort", rows)
    message = run_rejected("znorm raw --cohort cohort -o out")
    assert f"cohort: {expected_reason} for 1 model ('invalid')" in message


def test_missing_label_is_rejected(score_tables):
    write_file("labels", "s0 a\n")
    assert "labels: no label for 6 ids" in run_rejected("znorm raw --cohort z --labels labels")


@pytest.mark.parametrize(
    "options", ["", "--cohort z --test-cohort t", "--method s --cohort z", "--cohort z --top 5"]
)
def test_options_inconsistent_with_method_are_rejected(score_tables, options):
    assert "--method" in run_rejected(f"znorm raw {options}", status=2)
