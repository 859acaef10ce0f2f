import json
import random
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    measure_eer,
    read_features,
    read_rows,
    run_command,
    run_rejected,
    run_scoring,
    synthesise_speech,
    write_audio,
    write_file,
    write_rows,
)

from speakerfuse.numerics.hmm.model import Hmm

pytestmark = pytest.mark.usefixtures("linked_experiment")

SCORE_COMMAND = "score hmm_known.h5 test_3.h5"
TRAIN_COMMAND = "train-hmm cohort.h5 --iterations 1 -o trained.h5"
MEASURES = ["frames", "units", "llr", "llr-sum"]


def read_hmm(path):
    with h5py.File(path) as file:
        parameters = {name: dataset[()] for name, dataset in file["world"].items()}
    self_loop_probs = parameters.pop("stays")
    return Hmm(self_loop_probs=self_loop_probs, **parameters)


def read_metadata(path):
    return json.loads(run_command("info --json", path).stdout)[0]


def read_frame_labels(ctm_path):
    """Return {(recording, frame index): label}. Frame n starts at 10 n ms and lasts 25 ms."""
    frame_labels = {}
    for recording, _, start, duration, label in read_rows(ctm_path):
        span_seconds = np.cumsum([float(start), float(duration)])
        start_frame, end_frame = np.ceil(100 * span_seconds - 1.25).astype(int)
        for frame_index in range(start_frame, end_frame):
            frame_labels[recording, frame_index] = label
    return frame_labels


def assert_valid_hmm(hmm_path, features_path="test_3.h5", nonconstant_measures=MEASURES):
    """Assert that parameters and scores are finite, and that `nonconstant_measures` vary."""
    hmm = read_hmm(hmm_path)
    assert all(np.isfinite(parameters).all() for parameters in vars(hmm).values())
    assert (hmm.variances > 0).all()
    assert ((hmm.self_loop_probs > 0) & (hmm.self_loop_probs < 1)).all()
    run_command(f"adapt {hmm_path} {features_path} --relevance 0 -o models.h5")
    for measure in MEASURES:
        scores = list(run_scoring(f"score models.h5 {features_path} --measure {measure}").values())
        assert np.isfinite(scores).all()
        assert np.std(scores) > 0 or measure not in nonconstant_measures


def test_phones_are_recognised_although_vad_drops_frames():
    with h5py.File("background.h5") as file:
        assert np.count_nonzero(np.diff(file["positions"][()]) > 1) > 200
    assert read_metadata("hmm.h5")["frame_accuracy"] > 0.9


def test_info_reports_confusion_matrix_and_phone_merges():
    metadata = read_metadata("hmm.h5")
    assert (len(metadata["units"]), metadata["phones"], metadata["components"]) == (14, 18, 14 * 9)
    table = run_command("info --confusions hmm.h5").stdout
    (_, *phones), *rows = map(str.split, table.splitlines())
    assert phones == [row[0] for row in rows] == sorted("+".join(metadata["units"]).split("+"))
    confusion_counts = np.array([row[1:] for row in rows], int)
    assert confusion_counts.sum() == read_metadata("background.h5")["frames"]
    confusion_rates = confusion_counts / confusion_counts.sum(axis=1, keepdims=True)
    symmetric_rates = np.triu(confusion_rates + confusion_rates.T, 1) / 2
    i, j = np.unravel_index(symmetric_rates.argmax(), symmetric_rates.shape)
    assert len(metadata["merges"]) == 4
    first_merge = next(iter(metadata["merges"].items()))
    assert first_merge == (f"{phones[i]} {phones[j]}", round(symmetric_rates[i, j], 4))
    assert f"{phones[i]} {phones[j]}: " in run_command("info hmm.h5").stdout


def test_decoded_ctm_covers_speech_frames_with_correct_units():
    run_command("decode hmm.h5 test_3.h5 -o out.ctm")
    assert run_command("decode hmm.h5 test_3.h5 --jobs 1").stdout == Path("out.ctm").read_text()
    decoded_units = read_frame_labels("out.ctm")
    reference_phones = read_frame_labels("audio/phones.ctm")
    with h5py.File("test_3.h5") as file:
        frame_positions = np.split(file["positions"][()], file["offsets"][1:-1])
        segments = zip(
            file["recordings"].asstr(), file["spans"][:, 0], frame_positions, strict=True
        )
        assert set(decoded_units) == {
            (recording, round(100 * start_seconds) + position)
            for recording, start_seconds, positions in segments
            for position in positions
        }
    is_correct = [
        reference_phones[frame] in unit.split("+") for frame, unit in decoded_units.items()
    ]
    assert np.mean(is_correct) > 0.8


def test_training_uses_additional_unlabelled_speech():
    labelled_recordings = {row[1] for row in read_rows("data/cohort/segments")}
    ctm_rows = read_rows("audio/phones.ctm")
    write_rows("labels.ctm", (row for row in ctm_rows if row[0] in labelled_recordings))
    run_command(f"{TRAIN_COMMAND} --labels labels.ctm")
    run_command("train-hmm cohort.h5 enrol.h5 --iterations 1 -o extended.h5 --labels labels.ctm")
    expected_accuracy = read_metadata("trained.h5")["frame_accuracy"]
    assert read_metadata("extended.h5")["frame_accuracy"] == expected_accuracy
    frames = np.concatenate(list(read_features("enrol.h5").values()))[::20].astype(float)
    baseline_log_density, extended_log_density = (
        read_hmm(path).compute_log_densities(frames)[1].max(axis=1).mean()
        for path in ("trained.h5", "extended.h5")
    )
    assert extended_log_density > baseline_log_density + 0.2


def test_unsupervised_units_correlate_with_phones_and_discriminate_speakers():
    train_command = "train-hmm background.h5 --classes 14 --iterations 2"
    run_command(f"{train_command} -o unsupervised.h5 --jobs 1")
    run_command(f"{train_command} -o parallel.h5 --jobs 2")
    assert Path("unsupervised.h5").read_bytes() == Path("parallel.h5").read_bytes()
    assert read_metadata("unsupervised.h5")["units"] == [f"u{i:02d}" for i in range(1, 15)]
    assert "trained without labels" in run_rejected("info --confusions unsupervised.h5")
    frames = np.concatenate(list(read_features("enrol.h5").values()))
    units, phones = (
        read_hmm(path).decode_frames(frames) // 3 for path in ("unsupervised.h5", "hmm.h5")
    )
    purity = sum(max(Counter(phones[units == unit]).values()) for unit in set(units)) / len(units)
    assert purity > 0.45
    assert measure_eer("unsupervised.h5") < measure_eer("hmm.h5") + 0.05 < 0.4


def assert_scores_match_hmmlearn(hmm_path, enrol_path, test_path, n_trials):
    from benchmarks.hmmlearn_loop import (  # imports hmmlearn
        build_phone_loop,
        compute_speaker_percentages,
    )

    hmm, test_features = read_hmm(hmm_path), read_features(test_path)
    run_command(f"adapt {hmm_path} {enrol_path} -o models.h5")
    with h5py.File("models.h5") as file:
        models = dict(zip(file["ids"].asstr(), file["models"], strict=True))
    exact_scores = {
        measure: run_scoring(f"score models.h5 {test_path} --beam 0 --measure {measure}")
        for measure in MEASURES
    }
    for trial in random.Random(0).sample(list(exact_scores["frames"]), n_trials):
        mean_shifts, frames = models[trial[0]], test_features[trial[1]]
        background_log_likelihood, states = build_phone_loop(hmm, 0).decode(frames.astype(float))
        np.testing.assert_array_equal(hmm.decode_frames(frames), states)
        speaker_log_likelihood, _ = build_phone_loop(hmm, mean_shifts).decode(frames.astype(float))
        mean_llr = (speaker_log_likelihood - background_log_likelihood) / len(frames)
        assert exact_scores["llr-sum"][trial] / len(frames) == pytest.approx(mean_llr, abs=1e-5)
        assert exact_scores["llr"][trial] == pytest.approx(mean_llr, abs=1e-5)
        for measure, percentage in compute_speaker_percentages(hmm, mean_shifts, frames).items():
            assert exact_scores[measure][trial] == pytest.approx(percentage)
    pruned_scores = np.array(list(run_scoring(f"score models.h5 {test_path}").values()))
    unpruned_scores = np.array(list(exact_scores["frames"].values()))
    assert np.abs(pruned_scores - unpruned_scores).mean() < 0.03 * unpruned_scores.std()


@pytest.mark.needs_compiled("hmmlearn")
def test_scores_match_hmmlearn():
    assert_scores_match_hmmlearn("hmm.h5", "enrol.h5", "test_3.h5", n_trials=10)


@pytest.mark.needs_compiled("hmmlearn")
@pytest.mark.long
def test_scores_of_real_speech_match_hmmlearn(real_sessions):
    paths = [session.path for session in real_sessions[:24]]
    write_file("real/wav.scp", "".join(f"{path.stem} {path}\n" for path in paths))
    write_file("real/segments", "".join(f"{path.stem} {path.stem} 0 20\n" for path in paths))
    run_command("extract real -o real.h5")
    run_command("train-hmm real.h5 --iterations 1 -o real_hmm.h5")
    assert_scores_match_hmmlearn("real_hmm.h5", "real.h5", "real.h5", n_trials=8)


@pytest.mark.parametrize("measure", ["frames", "llr"])
def test_score_is_independent_of_other_trials(measure, monkeypatch):
    monkeypatch.setattr("speakerfuse.numerics.tiling._MAX_TILE_FRAMES", 3000)
    command = f"{SCORE_COMMAND} --measure {measure}"
    all_scores = run_scoring(command)
    monkeypatch.setattr("speakerfuse.stages.inputs.tile_scorers._BLOCK_MODELS", 5)
    for n_trials in (1, 30, 600):
        trials = random.Random(n_trials).sample(list(all_scores), n_trials)
        write_rows("trial_list", trials)
        scores = run_scoring(f"{command} --trials trial_list --jobs {n_trials % 2 + 1}")
        # Exact comparison: a 1-ulp difference can break a near tie and change frames' alignment.
        assert scores == {trial: all_scores[trial] for trial in trials}


def test_option_of_another_model_family_logs_warning():
    assert "--top is ignored" in run_command(f"{SCORE_COMMAND} --top 3").stderr
    assert run_command(f"{SCORE_COMMAND} --beam 9").stderr == ""


def test_incompatible_archives_are_rejected():
    run_command(f"{SCORE_COMMAND} -o raw.h5")
    for models_path, options, expected_message in (
        ("hmm_known.h5", "--measure units", "measure is frames against units"),
        ("hmm_known.h5", "--beam 5", "beam is 20.0 against 5.0"),
        ("known.h5", "", "family is hmm against gmm"),
    ):
        run_command(f"score {models_path} cohort.h5 --impostors {options} -o impostors.h5")
        assert expected_message in run_rejected("znorm raw.h5 --cohort impostors.h5")
    assert read_metadata("impostors.h5")["settings"]["scoring"] == {"measure": "llr", "top": 5}
    assert "kind 'hmm'" in run_rejected("decode ubm.h5 test_3.h5")
    assert "kind 'ubm'" in run_rejected("train-ubm cohort.h5 --init hmm.h5 -o out.h5")
    write_file("settings.toml", "[front_end]\nfilters = 20")
    run_command("extract data/cohort --conf settings.toml -o mismatched.h5")
    for command in ("decode hmm.h5", "adapt hmm.h5 -o out.h5", TRAIN_COMMAND):
        assert "filters is 19 against 20" in run_rejected(f"{command} mismatched.h5")


def test_rare_and_short_phones_give_valid_model():
    ctm_rows = read_rows("audio/phones.ctm")
    for row in ctm_rows:
        if row[4] == "aa":
            row[3] = "0.0200"  # 2 frames, fewer than the phone's 3 states
    ctm_rows[5][4] = "rare"
    write_rows("labels.ctm", ctm_rows)
    result = run_command("train-hmm background.h5 --labels labels.ctm --iterations 1 -o trained.h5")
    assert "no model for 1 phone with under 90 frames ('rare')" in result.stderr
    assert len(read_metadata("trained.h5")["units"]) == 18
    assert_valid_hmm("trained.h5")


def test_segments_of_1_to_10_frames_can_be_trained_adapted_and_scored():
    frame_counts = np.resize([1, 2, 3, 4, 10], 12)
    write_file("short/wav.scp", Path("data/test_3/wav.scp").read_text())
    write_rows("short/segments", read_rows("data/test_3/segments")[:12])
    run_command("extract short -o short.h5")
    with h5py.File("short.h5", "r+") as file:  # truncate to below the minimum length of `extract`
        file["offsets"][1:] = np.cumsum(frame_counts)
        for dataset_name in ("frames", "positions"):
            file[dataset_name].resize(frame_counts.sum(), axis=0)
    run_command(f"{TRAIN_COMMAND} short.h5 --labels audio/phones.ctm")
    assert_valid_hmm("trained.h5", "short.h5")
    assert len(run_command("decode trained.h5 short.h5").stdout.splitlines()) >= 12
    assert "43 frames are too few for 28 units" in run_rejected("train-hmm short.h5 -o out.h5")
    message = run_rejected("train-hmm short.h5 -o out.h5 --labels audio/phones.ctm")
    assert "labels 43 frames of speech" in message


def test_more_units_than_distinct_phones_give_valid_model():
    for seed in (0, 1):
        write_audio(f"loop/{seed}.wav", np.tile(synthesise_speech(seed)[4000:4800], 200))
    run_command("extract loop -o loop.h5")
    run_command("train-hmm loop.h5 -o trained.h5")
    # Every speaker model outscores this background model on every frame, so percentages saturate.
    assert_valid_hmm("trained.h5", nonconstant_measures=["llr"])


def test_shuffled_phone_labels_log_warning():
    ctm_rows = read_rows("audio/phones.ctm")
    phones = random.Random(0).sample([row[4] for row in ctm_rows], len(ctm_rows))
    write_rows(
        "labels.ctm", ([*row[:4], phone] for row, phone in zip(ctm_rows, phones, strict=True))
    )
    assert "may not match the audio" in run_command(f"{TRAIN_COMMAND} --labels labels.ctm").stderr
    assert "Warning" not in run_command(f"{TRAIN_COMMAND} --labels audio/phones.ctm").stderr


def test_labels_constrain_alignment_in_final_iterations():
    """Round-robin labels give near-identical units; unconstrained decoding would separate them."""
    ctm_rows = read_rows("audio/phones.ctm")
    write_rows("labels.ctm", ([*row[:4], "abc"[i % 3]] for i, row in enumerate(ctm_rows)))
    run_command("train-hmm background.h5 --labels labels.ctm --iterations 6 -o trained.h5")
    hmm = read_hmm("trained.h5")
    middle_state_means = (hmm.weights[..., None] * hmm.means).sum(axis=2)[:, 1]
    within_component_std = np.sqrt(hmm.variances.mean(axis=(0, 1, 2)))
    assert (middle_state_means.std(axis=0) / within_component_std).max() < 0.2


def test_word_level_labels_are_rejected():
    ctm_rows = read_rows("audio/phones.ctm")
    write_rows("labels.ctm", ([*row[:4], f"w{i}"] for i, row in enumerate(ctm_rows)))
    assert "Give phones, not words" in run_rejected(f"{TRAIN_COMMAND} --labels labels.ctm")
