"""`train-backend`, and `score` on embedding files."""

import json
import shutil

import h5py
import numpy as np
import pytest
from harness import (
    load_scores,
    read_datasets,
    run_command,
    run_rejected,
    run_scoring,
    write_file,
    write_rows,
)
from scipy.stats import multivariate_normal

DIM = 12


def write_embeddings(name, vectors, speakers):
    """Write `name`.npz and, with labels, `name`.h5. Row i has the id `name`i."""
    ids = [f"{name}{row}" for row in range(len(vectors))]
    np.savez(f"{name}.npz", ids=ids, vectors=vectors)
    write_rows(f"{name}.utt2spk", zip(ids, speakers, strict=True))
    run_command(f"convert {name}.npz --utt2spk {name}.utt2spk -o {name}.h5")
    return dict(zip(ids, vectors, strict=True))


def write_experiment(domain_std=0.0):
    """Write train, enrol and test sets with an offset and strong session variability, and a key.

    The sets other than train have a further session direction of `domain_std`.
    """
    rng, vectors = np.random.default_rng(0), {}
    session_stds, offset = np.r_[4, 4, 4, np.full(DIM - 3, 0.4)], rng.normal(size=DIM)
    means = rng.normal(size=(300, DIM))
    for name, speakers in {
        "train": np.repeat(np.arange(100, 300), 4),
        "domain": np.repeat(np.arange(40, 100), 4),
        "enrol": np.repeat(np.arange(40), 2),
        "test": np.repeat(np.arange(40), 3),
    }.items():
        stds = session_stds + (name != "train") * domain_std * (np.arange(DIM) == DIM - 1)
        rows = offset + means[speakers] + stds * rng.normal(size=(len(speakers), DIM))
        vectors |= write_embeddings(name, rows, speakers)
    write_rows("models", ([f"m{i}", f"enrol{2 * i}", f"enrol{2 * i + 1}"] for i in range(40)))
    write_rows(
        "key", ([f"m{i}", f"test{j}", int(i == j // 3)] for i in range(40) for j in range(120))
    )
    return vectors


@pytest.fixture
def vectors():
    return write_experiment()


def measure_eer(options=""):
    run_command(f"score enrol.h5 test.h5 --trials key --pool models {options} -o scores.h5")
    return json.loads(run_command("det scores.h5 --key key --json").stdout)[0]["eer"]


def normalise(vector):
    return vector / np.linalg.norm(vector)


def test_default_score_is_the_cosine_of_the_mean_unit_vector(vectors):
    scores = run_scoring("score enrol.npz test.npz --pool models")
    model = normalise(normalise(vectors["enrol2"]) + normalise(vectors["enrol3"]))
    assert len(scores) == 40 * 120
    assert scores["m1", "test7"] == pytest.approx(model @ normalise(vectors["test7"]), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "max_ratio"),
    [
        ("--method whiten", 0.7),
        ("--method wccn", 0.3),
        ("--method lda --dimensions 9", 0.3),
        ("--method plda", 0.3),
    ],
)
def test_trained_backend_reduces_the_eer(vectors, options, max_ratio):
    run_command(f"train-backend train.h5 {options} -o backend.h5")
    assert measure_eer("--backend backend.h5") < max_ratio * measure_eer()


def test_cosine_backend_centres_without_labels(vectors):
    run_command("train-backend train.npz --method cosine -o backend.h5")
    mean = np.mean([normalise(vectors[f"train{row}"]) for row in range(800)], axis=0)
    enrolment, test = (normalise(normalise(vectors[name]) - mean) for name in ("enrol0", "test5"))
    scores = run_scoring("score enrol.h5 test.h5 --backend backend.h5")
    assert scores["enrol0", "test5"] == pytest.approx(enrolment @ test, abs=1e-6)


def test_plda_score_equals_a_float64_calculation_from_the_archive(vectors):
    run_command("train-backend train.h5 --method plda -o backend.h5")
    mean, projection, variances = (
        read_datasets("backend.h5")[f"backend/{name}"]
        for name in ("mean", "projection", "between_variances")
    )

    def compute_log_density(*names):
        rows = np.array([normalise(normalise(vectors[name]) - mean) @ projection for name in names])
        rows /= np.sqrt((rows**2 / (1 + variances)).mean(axis=1, keepdims=True))
        covariance = np.eye(rows.size) + np.kron(np.ones((len(rows),) * 2), np.diag(variances))
        return multivariate_normal(cov=covariance).logpdf(rows.ravel())

    scores = run_scoring("score enrol.h5 test.h5 --pool models --backend backend.h5")
    for test in ("test0", "test50"):
        expected = compute_log_density("enrol0", "enrol1", test)
        expected -= compute_log_density("enrol0", "enrol1") + compute_log_density(test)
        assert scores["m0", test] == pytest.approx(expected, abs=1e-4)


def test_default_backend_removes_dominant_directions_without_labels(vectors):
    run_command("train-backend train.npz -o unlabelled.h5")
    assert measure_eer("--backend unlabelled.h5") < measure_eer() / 2


def test_shrinkage_is_selected_by_the_data(vectors):
    rng, speakers = np.random.default_rng(1), np.repeat(np.arange(16), 3)
    spherical = rng.normal(size=(16, 60))[speakers] + 1.5 * rng.normal(size=(48, 60))
    write_embeddings("spherical", spherical, speakers)
    shrinkages = []
    for name in ("train", "spherical"):
        run_command(f"train-backend {name}.h5 --method plda -o backend.h5")
        (summary,) = json.loads(run_command("info --json backend.h5").stdout)
        shrinkages.append(summary["settings"]["training"]["shrinkage"])
    assert shrinkages[0] <= 0.1
    assert shrinkages[1] >= 0.8


@pytest.mark.parametrize("method", ["whiten", "wccn", "plda"])
def test_adaptation_to_unlabelled_data_reduces_the_eer(method):
    write_experiment(domain_std=6)
    run_command(f"train-backend train.h5 --method {method} -o source.h5")
    run_command(f"train-backend train.h5 --method {method} --adapt domain.npz -o adapted.h5")
    assert measure_eer("--backend adapted.h5") < 0.75 * measure_eer("--backend source.h5")


@pytest.mark.parametrize("method", ["cosine", "plda"])
def test_cohort_option_equals_znorm_of_cohort_scores(vectors, method):
    run_command(f"train-backend train.h5 --method {method} -o backend.h5")
    for arguments in (
        "enrol.h5 test.h5 --pool models --trials key -o raw.h5",
        "enrol.h5 domain.h5 --pool models -o z.h5",
        "domain.h5 test.h5 -o t.h5",
        "enrol.h5 test.h5 --pool models --trials key --cohort domain.h5 --cohort-top 50 -o as.h5",
    ):
        run_command(f"score {arguments} --backend backend.h5")
    expected = run_scoring("znorm raw.h5 --method as --top 50 --cohort z.h5 --test-cohort t.h5")
    assert load_scores("as.h5") == pytest.approx(expected, abs=1e-4)
    run_command("score domain.h5 test.h5 -o plain_t.h5")
    assert "backend" in run_rejected("znorm raw.h5 --method t --test-cohort plain_t.h5")


def test_cohort_excludes_the_speaker_of_each_side(vectors):
    run_command("merge enrol.h5 domain.h5 -o cohort.h5")
    scores = run_scoring("score enrol.h5 test.h5 --cohort cohort.h5 --cohort-top 5")
    impostor_ids = [name for name in vectors if name.startswith(("enrol", "domain"))]
    impostor_ids = [name for name in impostor_ids if name not in ("enrol0", "enrol1")]
    impostors = np.array([normalise(vectors[name]) for name in impostor_ids])
    sides = normalise(vectors["enrol0"]), normalise(vectors["test0"])
    tops = [np.sort(impostors @ side)[-5:] for side in sides]
    expected = np.mean([(sides[0] @ sides[1] - top.mean()) / top.std() for top in tops])
    assert scores["enrol0", "test0"] == pytest.approx(expected, abs=1e-3)


def test_pooling_gives_one_score_in_any_arrangement(vectors):
    run_command("train-backend train.h5 --method plda -o backend.h5")
    run_command("merge enrol.h5 test.h5 -o all.h5")
    options = "--trials key --pool models --backend backend.h5"
    expected = pytest.approx(run_scoring(f"score enrol.h5 test.h5 {options}"), abs=1e-9)
    assert run_scoring(f"score all.h5 all.h5 {options}") == expected
    for archives in ("test.h5 enrol.h5", "all.h5 all.h5"):
        reverse_scores = run_scoring(f"score {archives} {options} --reverse")
        assert {pair[::-1]: score for pair, score in reverse_scores.items()} == expected
    for number in (1, 2):
        run_command(f"score enrol.h5 test.h5 {options} --shard {number}/2 -o {number}.h5")
    assert run_scoring("merge 1.h5 2.h5") == expected


def test_test_pool_may_reuse_the_ids_of_the_models(vectors):
    write_file("tests", "m0 test0 test1\n")
    write_file("trial", "m0 m0\n")
    scores = run_scoring("score enrol.h5 test.h5 --pool models --test-pool tests --trials trial")
    enrolment, test = (
        normalise(normalise(vectors[f"{name}0"]) + normalise(vectors[f"{name}1"]))
        for name in ("enrol", "test")
    )
    assert scores == pytest.approx({("m0", "m0"): enrolment @ test}, abs=1e-6)


@pytest.mark.parametrize(
    "command_line",
    [
        "score enrol.h5 other.h5",
        "score enrol.h5 test.h5 --cohort other.h5",
        "score other.h5 other.h5 --backend backend.h5",
        "train-backend train.h5 other.h5 -o out.h5",
        "train-backend train.h5 --adapt other.h5 -o out.h5",
        "merge enrol.h5 other.h5 -o out.h5",
    ],
)
def test_embeddings_of_different_extractors_never_mix(vectors, command_line):
    run_command("train-backend train.h5 -o backend.h5")
    run_command("convert domain.npz --extractor ecapa -o other.h5")
    assert "differ in their extractor: name is" in run_rejected(command_line)
    write_embeddings("other", np.random.default_rng(0).normal(size=(20, 5)), range(20))
    assert "differ in their extractor: dimension is" in run_rejected(command_line)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("train-backend train.npz --method plda -o out.h5", "train.npz: has no speaker labels"),
        ("train-backend train.h5 domain.npz --method wccn -o out.h5", "domain.npz: has no speaker"),
        ("train-backend train.h5 train.h5 -o out.h5", "have the same embeddings"),
        ("score enrol.h5 test.h5 --trials key --pool train.utt2spk", "has none of the trial list"),
        ("train-backend train.h5 --method lda --dimensions 13 -o out.h5", "has dimension 12"),
        ("train-backend few.h5 -o out.h5", "few.h5: has 2 embeddings"),
        ("train-backend constant.h5 -o out.h5", "constant.h5: all its vectors are the same"),
        ("score enrol.h5 test.h5 --cohort few.h5", "few.h5: has fewer than 3 embeddings of other"),
        ("score enrol.h5 test.h5 --cohort constant.h5", "constant.h5: has scores with zero var"),
        ("score enrol.h5 test.h5 --trials key", "need --pool"),
        (
            "score domain.h5 test.h5 --pool models",
            "domain.h5: is missing 80 segments of the --pool",
        ),
        ("score enrol.h5 test.h5 --measure plda", "Supported measures: cosine"),
    ],
)
def test_unusable_input_is_reported(vectors, command_line, expected_message):
    write_embeddings("few", np.eye(DIM)[:2], "ab")
    write_embeddings("constant", np.ones((12, DIM)), "abcdef" * 2)
    assert expected_message in run_rejected(command_line)


def test_cohort_without_labels_excludes_the_same_segment(vectors):
    np.savez("others.npz", **{f"domain{row}": vectors[f"domain{row}"] for row in range(2, 240)})
    write_file("pool", "m domain0 domain1\n")
    write_file("pooled_trial", "m m\n")
    command_line = "score domain.h5 domain.h5 --trials pooled_trial --pool pool --test-pool pool"
    expected = run_scoring(f"{command_line} --cohort others.npz")
    assert run_scoring(f"{command_line} --cohort domain.npz") == pytest.approx(expected, abs=1e-5)


def test_maps_follow_their_columns_under_reverse(vectors):
    write_file("pool", "test0 test0 test1\ntest9 test9 test10\n")
    write_file("trial", "test0 test9\n")
    command_line = "score test.h5 test.h5 --pool pool --trials trial"
    expected = run_scoring(command_line)["test0", "test9"]
    assert run_scoring(f"{command_line} --reverse")["test9", "test0"] == pytest.approx(expected)


@pytest.mark.parametrize("command", ["score x.scp x.scp", "train-backend x.scp"])
def test_ark_of_an_input_scp_is_not_overwritten(vectors, command):
    run_command("convert test.h5 -o x.scp")
    assert "x.ark is also an input" in run_rejected(f"{command} -o x.ark", status=2)


def test_modified_backend_is_rejected(vectors):
    run_command("train-backend train.h5 -o backend.h5")
    with h5py.File(shutil.copy("backend.h5", "modified.h5"), "r+") as file:
        file["backend/projection"][0, 0] += 1
    assert "match its digest" in run_rejected("score enrol.h5 test.h5 --backend modified.h5")


def test_speaker_models_reject_the_options_of_embeddings(linked_released_files):
    assert "need embeddings" in run_rejected("score ubm_models.h5 features.h5 --cohort features.h5")
