import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
from harness import (
    ROOT,
    read_features,
    read_rows,
    run_command,
    run_rejected,
    run_scoring,
    write_file,
    write_rows,
)
from scipy.special import logsumexp, softmax

from benchmarks.changed_conditions import compute_flagged_fraction
from speakerfuse.corpora.identification import write_identification_experiment
from speakerfuse.numerics.gmm.batch import GmmBatch

pytestmark = pytest.mark.usefixtures("linked_experiment")

TRAIN_VERIFICATION = (
    "train-opd enrol.h5 --task verify --background background.h5 --conf opd.toml -o models.h5"
)
TRAIN_IDENTIFICATION = "train-opd enrol.h5 --task identify --conf opd.toml -o models.h5"
MIXTURE_FIELDS = ("weights", "means", "variances")
MEASURES = ("baseline", "primary", "opd")


def write_settings(**overrides):
    settings = {"components": 4, "secondary_components": 2, "close": 1, "far": 1} | overrides
    section = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    write_file("opd.toml", f"[verify]\n{section}[identify]\n{section}")


def score_test_set(options=""):
    return run_scoring(f"score models.h5 test_3.h5 {options}")


def read_models(n_secondary_mixtures=1, n_secondary_components=2):
    """Return (shared mixtures, {id: model}) from models.h5, parsed as docs/formats.md specifies.

    A mixture is (weights, means, variances).
    """
    with h5py.File("models.h5") as file:
        arrays = [file["world"][name][()] for name in MIXTURE_FIELDS]
        shared_mixtures = list(zip(*arrays, strict=True))
        model_vectors = dict(zip(file["ids"].asstr(), file["models"], strict=True))
        opd_dim = 3 if "background_speakers" in file else len(shared_mixtures)
    primary_shape = shared_mixtures[0][1].shape
    secondary_shape = (n_secondary_mixtures, n_secondary_components, opd_dim)
    shapes = [
        shape
        for means_shape in (primary_shape, primary_shape, secondary_shape)
        for shape in (means_shape[:-1], means_shape, means_shape)
    ]
    models = {}
    for model_id, vector in model_vectors.items():
        *chunks, background_indices = np.split(vector, np.cumsum(list(map(np.prod, shapes))))
        parameters = list(map(np.reshape, chunks, shapes, strict=True))
        models[model_id] = {
            "baseline": parameters[:3],
            "primary": parameters[3:6],
            "secondary": list(zip(*parameters[6:], strict=True)),
            "background": background_indices.astype(int),
        }
    return shared_mixtures, models


def compute_log_likelihoods(mixtures, frames):
    """Return the (n_mixtures, n_frames) reference log-likelihoods of `frames`."""
    return np.array([reference.compute_frame_likelihoods(*mixture, frames) for mixture in mixtures])


def compute_mean_llr(numerator_mixture, denominator_mixture, frames):
    log_likelihoods = compute_log_likelihoods([numerator_mixture, denominator_mixture], frames)
    return np.subtract(*log_likelihoods).mean()


def compute_mixture_mean(mixture):
    weights, means, _ = mixture
    return weights @ means


def concatenate_speaker_frames(features, speaker):
    return np.concatenate(
        [frames for segment, frames in features.items() if segment.startswith(speaker)]
    )


def test_verification_scores_match_published_formulas(monkeypatch):
    monkeypatch.setattr("speakerfuse.numerics.opd.family._CHUNK_FRAMES", 700)
    monkeypatch.setattr("speakerfuse.stages.inputs.tile_scorers._BLOCK_MODELS", 7)
    write_settings()
    run_command(TRAIN_VERIFICATION)
    background_mixtures, models = read_models()
    test_features = read_features("test_3.h5")
    scores = {measure: score_test_set(f"--measure {measure}") for measure in MEASURES}
    assert score_test_set() == scores["opd"]
    for model_id, segment in random.Random(0).sample(list(scores["opd"]), 25):
        model, frames = models[model_id], test_features[segment]
        background_log_likelihoods = compute_log_likelihoods(
            [background_mixtures[index] for index in model["background"]], frames
        )
        background_score = logsumexp(background_log_likelihoods.mean(axis=1), b=1 / 2)
        for measure in ("baseline", "primary"):
            target_log_likelihoods = compute_log_likelihoods([model[measure]], frames)
            expected_llr = target_log_likelihoods.mean() - background_score
            assert scores[measure][model_id, segment] == pytest.approx(expected_llr, abs=1e-4)
        opd_vectors = np.vstack([target_log_likelihoods, background_log_likelihoods]).T
        expected_score = compute_log_likelihoods(model["secondary"], opd_vectors).mean()
        assert scores["opd"][model_id, segment] == pytest.approx(expected_score, rel=1e-4)
    run_command(f"opd-vectors models.h5 test_3.h5 --model {model_id} -o vectors.h5")
    actual_vectors = read_features("vectors.h5")[segment]
    np.testing.assert_allclose(actual_vectors, opd_vectors, rtol=1e-4, atol=1e-4)


def test_each_mixture_is_trained_on_its_partition_of_frames():
    """After an EM iteration, a mixture's mean equals the mean of its training data."""
    write_settings(secondary="ratio")
    run_command(f"{TRAIN_VERIFICATION} --pool maps/2s")
    background_mixtures, models = read_models(n_secondary_mixtures=2)
    enrol_features, background_features = read_features("enrol.h5"), read_features("background.h5")
    with h5py.File("models.h5") as file:
        background_speakers = list(file["background_speakers"].asstr())
    background_frames = [
        concatenate_speaker_frames(background_features, speaker) for speaker in background_speakers
    ]
    for model_id, *segments in read_rows("maps/2s")[::5]:
        model, sessions = models[model_id], [enrol_features[segment] for segment in segments]
        primary_frames = np.concatenate([frames[: len(frames) // 2] for frames in sessions])
        secondary_frames = np.concatenate([frames[len(frames) // 2 :] for frames in sessions])
        all_frames = np.r_[primary_frames, secondary_frames]
        baseline_mean = compute_mixture_mean(model["baseline"])
        assert baseline_mean == pytest.approx(all_frames.mean(axis=0), abs=1e-3)
        primary_mean = compute_mixture_mean(model["primary"])
        assert primary_mean == pytest.approx(primary_frames.mean(axis=0), abs=1e-3)
        opd_mixtures = [model["primary"], *(background_mixtures[i] for i in model["background"])]
        target_mean, impostor_mean = map(compute_mixture_mean, model["secondary"])
        target_vectors = compute_log_likelihoods(opd_mixtures, secondary_frames).T
        assert target_mean == pytest.approx(target_vectors.mean(axis=0), abs=1e-2)

        distances = {
            i: compute_mean_llr(model["baseline"], background_mixtures[i], all_frames)
            + compute_mean_llr(background_mixtures[i], model["baseline"], background_frames[i])
            for i, speaker in enumerate(background_speakers)
            if speaker[0] == model_id[0]  # the same sex
        }
        nearest_index, unused_index, farthest_index = sorted(distances, key=distances.get)
        assert list(model["background"]) == [nearest_index, farthest_index]
        impostor_vectors = compute_log_likelihoods(opd_mixtures, background_frames[unused_index]).T
        assert impostor_mean == pytest.approx(impostor_vectors.mean(axis=0), abs=0.5)


@pytest.mark.parametrize("cross_validate", [False, True])
def test_identification_with_validation_speech_matches_reference(cross_validate):
    write_settings(components=32, cross_validate=cross_validate, entries="share")
    write_rows("map", ((row[1][:4], row[1]) for row in read_rows("maps/1s")[::3]))
    run_command(f"{TRAIN_IDENTIFICATION} --pool map --validation test_3.h5")
    primary_mixtures, models = read_models()
    enrol_features, test_features = read_features("enrol.h5"), read_features("test_3.h5")
    scores = {measure: score_test_set(f"--measure {measure}") for measure in MEASURES}
    assert (scores["baseline"] == scores["primary"]) == cross_validate
    run_command("opd-vectors models.h5 test_3.h5 -o vectors.h5")

    def compute_posteriors(frames):
        return softmax(compute_log_likelihoods(primary_mixtures, frames), axis=0).T

    trials = zip(models, list(test_features)[::7], strict=False)
    for model_index, (speaker, segment) in enumerate(trials):
        model, test_frames = models[speaker], test_features[segment]
        opd_vectors = compute_posteriors(test_frames)
        np.testing.assert_allclose(read_features("vectors.h5")[segment], opd_vectors, atol=1e-4)
        for measure, log_likelihoods in {
            "baseline": compute_log_likelihoods([model["baseline"]], test_frames),
            "primary": compute_log_likelihoods([primary_mixtures[model_index]], test_frames),
            "opd": compute_log_likelihoods(model["secondary"], opd_vectors),
        }.items():
            score = scores[measure][speaker, segment]
            assert score == pytest.approx(log_likelihoods.mean(), rel=1e-3, abs=1e-3)
        validation_frames = concatenate_speaker_frames(test_features, speaker)
        all_frames = np.r_[enrol_features[f"{speaker}-1-enrol"], validation_frames]
        baseline_mean = compute_mixture_mean(model["baseline"])
        assert baseline_mean == pytest.approx(all_frames.mean(axis=0), abs=1e-3)
        # A mixture has a higher posterior on its training frames than on held-out frames.
        secondary_frames = all_frames if cross_validate else validation_frames
        mean_posterior = compute_posteriors(secondary_frames)[:, model_index].mean()
        posterior_bias = mean_posterior - compute_mixture_mean(model["secondary"][0])[model_index]
        assert posterior_bias > 0.02 if cross_validate else abs(posterior_bias) < 1e-3
    assert "opd_of is unset" in run_rejected("score known.h5 vectors.h5")
    run_command("train-ubm vectors.h5 --components 2 -o vector_ubm.h5")
    result = run_command("info --json vector_ubm.h5 models.h5")
    shapes = [
        (metadata["components"], metadata["values"]) for metadata in json.loads(result.stdout)
    ]
    assert shapes == [(2, len(models)), (32, 39)]


@pytest.mark.parametrize("has_speaker_labels", [True, False])
def test_validation_segment_is_matched_by_id_unless_speakers_differ(has_speaker_labels):
    write_settings()
    write_file("settings.toml", '[front_end]\nnormalisation = "none"')
    for directory, session, speakers in (
        ("train", 1, {"u0": "m006", "u1": "f007"}),
        ("validation", 2, {"u0": "f007", "u1": "m006"}),
    ):
        write_rows(
            f"{directory}/wav.scp",
            ((segment, f"audio/{speaker}-{session}.wav") for segment, speaker in speakers.items()),
        )
        if has_speaker_labels:
            write_rows(f"{directory}/utt2spk", speakers.items())
        run_command(f"extract {directory} -o {directory}.h5 --conf settings.toml")
    run_command(
        "train-opd train.h5 --validation validation.h5 --task identify --conf opd.toml -o models.h5"
    )
    matched_segment = "u1" if has_speaker_labels else "u0"
    frames = np.r_[read_features("train.h5")["u0"], read_features("validation.h5")[matched_segment]]
    _, models = read_models()
    baseline_mean = compute_mixture_mean(models["u0"]["baseline"])
    assert baseline_mean == pytest.approx(frames.mean(axis=0), abs=1e-3)


def test_background_models_are_scored_once_per_test_segment(monkeypatch):
    write_settings(entries="share", secondary="linear")
    for n_jobs in (2, 1):
        run_command(f"{TRAIN_VERIFICATION} --jobs {n_jobs}")
        shutil.copy("models.h5", f"{n_jobs}.h5")
    assert Path("1.h5").read_bytes() == Path("2.h5").read_bytes()
    monkeypatch.setattr("speakerfuse.stages.inputs.tile_scorers._BLOCK_MODELS", 4)
    background_frame_counts, original_method = [], GmmBatch.compute_log_likelihoods

    def record_frame_count(gmm_batch, frames):
        if len(gmm_batch) == 6:  # the number of background speakers
            background_frame_counts.append(len(frames))
        return original_method(gmm_batch, frames)

    monkeypatch.setattr(GmmBatch, "compute_log_likelihoods", record_frame_count)
    for measure in ("baseline", "opd"):
        background_frame_counts.clear()
        all_scores = score_test_set(f"--measure {measure}")
        assert sum(background_frame_counts) == sum(map(len, read_features("test_3.h5").values()))
        trials = random.Random(0).sample(list(all_scores), 9)
        write_rows("trial_list", trials)
        scores = score_test_set(f"--measure {measure} --trials trial_list")
        assert scores == pytest.approx({trial: all_scores[trial] for trial in trials}, abs=1e-4)


def test_background_set_excludes_target_speaker():
    write_settings()
    run_command(TRAIN_VERIFICATION.replace("background.h5", "test_3.h5"))
    with h5py.File("models.h5") as file:
        speakers = file["background_speakers"].asstr()[()]
    _, models = read_models()
    for model_id, model in models.items():
        same_sex_speakers = {speaker for speaker in speakers if speaker[0] == model_id[0]}
        assert set(speakers[model["background"]]) == same_sex_speakers - {model_id[:4]}


@pytest.mark.parametrize(
    ("command", "settings", "expected_message"),
    [
        (TRAIN_VERIFICATION, {"far": 3}, "has 3 speakers who could be impostors"),
        (TRAIN_VERIFICATION, {"far": 2, "secondary": "linear"}, "and 4 are needed"),
        (
            f"{TRAIN_IDENTIFICATION} --validation enrol.h5",
            {},
            "is training data of the primary model",
        ),
        (TRAIN_VERIFICATION, {"components": 100}, "but half of the speech of model"),
        (
            f"{TRAIN_IDENTIFICATION} --validation cohort.h5",
            {},
            "no segment of the id or the speaker of 18",
        ),
        (f"{TRAIN_IDENTIFICATION} --pool single_model_map", {}, "would give 1 model"),
        (TRAIN_IDENTIFICATION, {"entries": "logs"}, "must be one of 'log'"),
        ("opd-vectors known.h5 test_3.h5 -o vectors.h5", {}, "family 'gmm', not 'opd'"),
    ],
)
def test_invalid_input_is_rejected(command, settings, expected_message):
    write_settings(**settings)
    write_file("single_model_map", " ".join(read_rows("maps/1s")[0]))
    assert expected_message in run_rejected(command)


def test_opd_shapes_validates_inputs_flags_outliers_and_writes_plot():
    write_settings()
    run_command(TRAIN_VERIFICATION)
    plot_command = "opd-shapes models.h5 test_3.h5 --plot shapes.svg"
    assert "has a separate OPD. Select one" in run_rejected(plot_command)
    model_id, segments = read_rows("maps/1s")[0][1], list(read_features("test_3.h5"))
    plot_command += f" --model {model_id} --segment"
    assert "has no segment 'missing'" in run_rejected(plot_command, "missing")
    header, *rows = map(str.split, run_command(plot_command, segments[0]).stdout.splitlines())
    assert header == ["segment", "oddness", "flagged"]
    assert [row[0] for row in rows] == segments
    assert all((float(outlier_score) > 1) == (flag == "yes") for _, outlier_score, flag in rows)
    svg = Path("shapes.svg").read_text()
    assert all(f"<!-- {label} -->" in svg for label in (model_id, segments[0]))
    write_file("short/wav.scp", "r audio/m006-1.wav")
    write_file("short/segments", "s r 0 1")
    run_command("extract short -o short.h5")
    assert run_command("opd-shapes models.h5 short.h5").stdout.splitlines()[1] == "s\t\tshort"
    write_file("map", "\n".join(map(" ".join, read_rows("maps/1s")[:2])))
    result = run_command(f"{TRAIN_IDENTIFICATION} --pool map")
    assert "several models of one speaker" in result.stderr
    result = run_command("opd-shapes models.h5 test_3.h5")
    assert "cannot detect outliers" in result.stderr
    assert result.stdout.count("short") == 72
    assert len(score_test_set()) == 2 * 72


@pytest.mark.long
def test_real_speakers_are_identified_and_channel_mismatch_is_flagged(real_sessions):
    write_identification_experiment(Path("real"), real_sessions, 60)
    settings_path = ROOT / "conf/opd.toml"
    for split in ("primary", "secondary", "test"):
        run_command(f"extract real/data/identify_{split} -o {split}.h5 --conf", settings_path)
    run_command(
        "train-opd primary.h5 --validation secondary.h5 --task identify -o models.h5 --conf",
        settings_path,
    )
    run_command("score models.h5 test.h5 -o opd.h5")
    id_lines = run_command("info --ids models.h5 test.h5").stdout.splitlines()
    write_rows("speakers", (line.split()[:2] for line in id_lines))
    (result,) = json.loads(run_command("rank opd.h5 --speakers speakers --json").stdout)
    assert result["models"] > 15
    assert result["accuracy"] > 0.7

    def measure_flagged_fraction(channel_name):
        data_directory = Path("real/data/identify_test")
        return compute_flagged_fraction(
            Path("models.h5"), data_directory, settings_path, Path("work"), channel_name
        )

    assert measure_flagged_fraction("none") < 0.15
    assert measure_flagged_fraction("band 500-2500 Hz") > 0.8
    assert measure_flagged_fraction("white noise at 10 dB") > 0.6
