import json
from collections import Counter

import h5py
import numpy as np
import pytest
from harness import (
    ROOT,
    link_files,
    measure_eer,
    read_datasets,
    run_command,
    run_rejected,
    run_scoring,
    synthesise_speech,
    write_audio,
    write_file,
)

SETTINGS_PATH = ROOT / "conf/best_demo/pitch.toml"


@pytest.fixture(scope="module")
def subspace_directory(exp, tmp_path_factory):
    """A directory with feature archives and a trained subspace, extractor.h5."""
    directory = tmp_path_factory.mktemp("subspace")
    for split, options in (("background", "--augment"), ("enrol", ""), ("test_3", "")):
        data_directory, output_path = exp / "data" / split, directory / f"{split}.h5"
        run_command(f"extract {options} --conf", SETTINGS_PATH, data_directory, "-o", output_path)
    command = "train-subspace --components 32 --rank 12"
    run_command(command, directory / "background.h5", "-o", directory / "extractor.h5")
    return directory


@pytest.fixture
def linked_subspace(subspace_directory, exp):
    link_files([*subspace_directory.iterdir(), exp / "maps", exp / "trials", exp / "ubm.h5"])


def test_augmentation_adds_speakers_and_sessions_within_duration_limit():
    for seed, stem in enumerate(["ann/a", "ann/b", "ann/c", "bob/a"]):
        write_audio(f"data/{stem}.wav", synthesise_speech(seed))
    write_file(
        "settings.toml",
        "[augmentation]\nspeed_steps=1\ncopies=1\npiece_seconds=3\nspeaker_seconds=6",
    )
    extract_command = "extract data --augment --conf settings.toml"
    run_command(f"{extract_command} -o unsharded.h5 --jobs 2")
    rows = [line.split("\t") for line in run_command("info --ids unsharded.h5").stdout.splitlines()]
    assert Counter(speaker for _, speaker, _, _ in rows) == {
        speaker + speed_suffix: n_segments
        for speaker, n_segments in (("ann", 4), ("bob", 2))
        for speed_suffix in ("", "~0.9", "~1.1")
    }
    expected_datasets = read_datasets("unsharded.h5")
    assert np.diff(expected_datasets["spans"]) == pytest.approx(3)
    assert expected_datasets["copies"].sum() == 9
    for k in (1, 2, 3):
        run_command(f"{extract_command} --shard {k}/3 --jobs 1 -o shard{k}.h5")
    run_command("merge shard1.h5 shard2.h5 shard3.h5 -o merged.h5")
    merged_datasets = read_datasets("merged.h5")
    for name in ("ids", "offsets", "frames", "speeds", "copies"):
        assert np.array_equal(merged_datasets[name], expected_datasets[name]), name


def test_silent_file_is_reported_once_despite_augmentation():
    write_audio("data/ann/speech.wav")
    write_audio("data/ann/zeros.wav", np.zeros(160_000))
    assert run_rejected("extract data --augment -o out.h5").count("zeros.wav: silent") == 1


def test_session_compensation_lowers_eer(linked_subspace):
    write_file("settings.toml", "[subspace]\nframe_weight = 0")
    run_command(
        "train-subspace background.h5 --components 32 --rank 12 --conf settings.toml "
        "-o uncompensated.h5"
    )
    assert measure_eer("extractor.h5") < 0.9 * measure_eer("uncompensated.h5")
    (metadata,) = json.loads(run_command("info extractor.h5 --json").stdout)
    assert (metadata["kind"], metadata["components"], metadata["rank"]) == ("subspace", 32, 12)


def test_scores_from_features_and_models_equal_cosine_similarity(linked_subspace):
    run_command("adapt extractor.h5 test_3.h5 -o test_models.h5")
    run_command("adapt extractor.h5 enrol.h5 --pool maps/2s -o enrol_models.h5")
    feature_scores = run_scoring("score test_models.h5 enrol.h5 --pool maps/2s")
    model_scores = run_scoring("score test_models.h5 enrol_models.h5")
    assert model_scores == pytest.approx(feature_scores, abs=1e-6)
    with h5py.File("test_models.h5") as test_file, h5py.File("enrol_models.h5") as enrol_file:
        test_embeddings, enrol_embeddings = test_file["models"][()], enrol_file["models"][()]
    assert np.linalg.norm(enrol_embeddings, axis=1) == pytest.approx(1, abs=1e-5)
    cosines = (test_embeddings @ enrol_embeddings.T).ravel()
    assert list(feature_scores.values()) == pytest.approx(cosines, abs=1e-6)
    assert "cannot be pooled" in run_rejected("score test_models.h5 enrol_models.h5 --pool maps/2s")
    run_command("train-subspace background.h5 --init extractor.h5 --iterations 1 -o retrained.h5")
    run_command("adapt retrained.h5 enrol.h5 -o mismatched.h5")
    assert "differ in their background model" in run_rejected("score test_models.h5 mismatched.h5")


def test_sharded_iteration_matches_unsharded_iteration(linked_subspace):
    train_command = "train-subspace background.h5 --init extractor.h5"
    run_command(f"{train_command} --iterations 1 -o unsharded.h5")
    for k in (1, 2):
        run_command(f"{train_command} --shard {k}/2 -o shard{k}.h5")
    run_command("merge shard1.h5 shard2.h5 -o merged.h5")
    initial_loadings, expected_loadings, merged_loadings = (
        read_datasets(path)["world/loadings"]
        for path in ("extractor.h5", "unsharded.h5", "merged.h5")
    )
    assert merged_loadings == pytest.approx(expected_loadings, abs=1e-4)
    assert initial_loadings != pytest.approx(expected_loadings, abs=1e-4)
    run_command("adapt merged.h5 enrol.h5 -o enrol_models.h5")


def test_training_on_unlabelled_speech_requires_augmentation():
    for seed in range(3):
        write_audio(f"data/{seed}.wav", synthesise_speech(seed))
    run_command("extract data -o features.h5")
    message = run_rejected("train-subspace features.h5 -o extractor.h5")
    assert "features.h5: too few speakers" in message
    run_command("extract data --augment -o augmented.h5")
    run_command("train-subspace augmented.h5 -o extractor.h5")
    run_command("adapt extractor.h5 features.h5 -o models.h5")
    scores = run_scoring("score models.h5 features.h5")
    assert scores["0", "0"] == pytest.approx(1) != scores["0", "1"]


def test_unused_relevance_option_logs_warning(linked_subspace):
    result = run_command("adapt extractor.h5 test_3.h5 --relevance 4 -o models.h5")
    assert "--relevance is ignored" in result.stderr
