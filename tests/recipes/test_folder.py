import shutil
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import (
    ROOT,
    SMALL_MODEL_SETTINGS,
    generate_sessions,
    read_rows,
    read_tsv,
    run_command,
    run_preloaded,
    run_rejected,
    write_audio,
    write_file,
)

FOLDER_RECIPE = ROOT / "recipes/folder/run.sh"
PREPARE_COMMAND = "prepare folder --corpus corpus --exp e"


def write_corpus(pattern, durations, speakers=range(8)):
    """Write one file per speaker and duration, named by `pattern`.

    Its fields are {0}, the speaker; {1}, a session of two files; and {2}, the file index.
    """
    for speaker in speakers:
        for file_index, samples in enumerate(generate_sessions(speaker, durations)):
            write_audio(
                f"corpus/{pattern.format(speaker, file_index // 2, file_index)}.wav", samples
            )


def read_labels(data_set, list_name="utt2spk"):
    return dict(read_rows(f"e/data/{data_set}/{list_name}"))


def check_trials(train, test):
    """Check that test and background speakers are disjoint, and that trials are cross-session."""
    enrolment_speakers, test_speakers = read_labels("enrol"), read_labels(f"test_{test}")
    background_speakers = {*read_labels("background").values(), *read_labels("cohort").values()}
    assert not background_speakers & {*test_speakers.values()}
    enrolment_sessions = read_labels("enrol", "utt2session")
    test_sessions = read_labels(f"test_{test}", "utt2session")
    models = {model: segments for model, *segments in read_rows(f"e/maps/{train}")}
    trials = read_rows(f"e/trials/{train}_{test}")
    assert {label for _, _, label in trials} == {"target", "nontarget"}
    for model, segment, label in trials:
        is_same_speaker = enrolment_speakers[models[model][0]] == test_speakers[segment]
        assert is_same_speaker == (label == "target")
        assert test_sessions[segment] not in {
            enrolment_sessions[segment_id] for segment_id in models[model]
        }


def group_by_speaker(sessions):
    return [list(group) for _, group in groupby(sessions, lambda session: session.speaker)]


def read_results():
    return {(row["scoring"], row["train"], row["test"]): row for row in read_tsv("e/results.tsv")}


@pytest.mark.long
def test_default_options_evaluate_real_speech_and_pack_a_system(real_data_directory, real_sessions):
    """The default streams of `best` are slow to train, so the background has only 2 minutes."""
    speakers = group_by_speaker(real_sessions)
    background = [sessions[0] for sessions in speakers if len(sessions) == 1][:8]
    evaluation = [session for sessions in speakers if sessions[1:] for session in sessions[:2]][:16]
    for sessions, seconds in ((background, 15), (evaluation, 30)):
        for session in sessions:
            samples = soundfile.read(session.path, frames=seconds * 8000)[0]
            write_audio(f"corpus/{session.speaker}/{session.id}.wav", samples)
    process = run_preloaded('"$1" --corpus corpus', FOLDER_RECIPE, blank_plots=True)
    Path("exp/folder").rename("e")
    results = read_results()
    best_eer = float(results["asnorm", "1s", "10"]["eer"])
    assert best_eer < float(results["bilateral", "1s", "10"]["eer"])
    assert results["calibrated", "1s", "30"]["system"] == "best"
    assert "streams: 3" in run_command("info e/system.h5").stdout
    audio_paths = sorted(real_data_directory.glob("voices/*/*.opus"))[:2]
    assert "similarity" in run_command("compare --system e/system.h5", *audio_paths).stdout
    assert "too small for a cohort" in process.stderr


@pytest.mark.long
def test_gmm_on_real_speech_reports_accuracy_subsets_and_session_bias(
    real_data_directory, real_sessions
):
    for session in chain(*group_by_speaker(real_sessions)[::3]):
        write_file(f"corpus/{session.speaker}/{session.id}.wav", session.path.read_bytes())
    shutil.copy(real_data_directory / "voices/spk2gender", "corpus")
    process = run_preloaded(
        '"$1" --corpus corpus --exp e --systems gmm --tests 3,30', FOLDER_RECIPE, blank_plots=True
    )
    results = read_results()
    assert float(results["bilateral", "1s", "30"]["eer"]) < 0.12
    assert ("multilateral", "2s", "3") in results
    assert {row["subset"] for row in read_tsv("e/results_by_subset.tsv")} == {"female", "male"}
    note = results["bilateral", "1s", "30"]["note"]
    for text in (note, process.stdout, Path("e/report.html").read_text()):
        assert "The error rates are optimistically biased if two files" in text
    check_trials("2s", "10")


@pytest.mark.long
def test_all_systems_run_and_edits_rerun_only_stale_jobs():
    write_corpus("-<b>{0} & $(co) 'q\"/day {1}/={2}", [9] * 6)

    def run_recipe(options="", status=0):
        return run_preloaded(
            f'"$1" --corpus corpus --exp e --systems gmm {options}',
            FOLDER_RECIPE,
            status=status,
            blank_plots=True,
        )

    def get_log_mtimes():
        return {path.stem: path.stat().st_mtime_ns for path in Path("e/log").rglob("*.log")}

    def rerun_recipe(options=""):
        """Run the recipe, and return the names of the jobs that were not skipped."""
        previous_mtimes = get_log_mtimes()
        run_recipe(options)
        return {job for job, mtime in get_log_mtimes().items() if previous_mtimes.get(job) != mtime}

    write_file("streams/small.toml", SMALL_MODEL_SETTINGS)
    process = run_recipe("--systems gmm,hmm,opd,best --best-conf streams")
    systems = {row["system"] for row in read_tsv("e/results.tsv")}
    assert systems == {"gmm", "hmm", "opd", "gmm+hmm", "best"}
    assert "gives similarities, but no LLR or decision" in process.stderr
    assert "Some trials are cross-sex" in process.stdout
    assert process.stdout.count("optimistically biased") == 1  # only in the cross-sex note
    check_trials("1s", "3")
    assert rerun_recipe() == {"report"}
    assert not list(Path("e/plots").glob("hmm*"))
    assert rerun_recipe("--corpus e/../corpus/ --exp ./e/../e") == set()

    trials = Path("e/trials/1s_3").read_text().splitlines(keepends=True)
    write_file("e/trials/1s_3", "".join(trials[1:]))
    assert {job.removesuffix("_1s_3") for job in rerun_recipe()} == {
        *("score_train-test", "znorm_train-test", "score_test-train", "znorm_test-train"),
        *("swap_test-train", "fuse_bilateral", "snorm", "report", "check_lists"),
    }
    first_row = read_tsv("e/results.tsv")[0]
    assert int(first_row["targets"]) + int(first_row["nontargets"]) == len(trials) - 1

    write_file("e/settings.toml", "[ubm]\ncomponents = 4")
    assert "[ubm] components has changed" in run_recipe("--stage 4", status=1).stderr
    executed_jobs = rerun_recipe()
    assert "world" in executed_jobs
    assert "extract_enrol" not in executed_jobs

    write_corpus("{0}/{1}/{2}", [9] * 6, [8, 9])
    message = run_recipe(status=1).stderr
    assert "would replace files that you edited or added ('trials/1s_3')" in message
    assert len(read_rows("e/trials/1s_3")) == len(trials) - 1
    assert rerun_recipe("--stage 2") == set()
    Path("e/trials/1s_3").unlink()
    write_file("c.toml", "[ubm]\niterations = 3")
    message = run_recipe("--stop-stage 1 --conf c.toml").stderr
    assert "restored deleted files ('trials/1s_3')" in message
    assert "[ubm]\ncomponents = 4\niterations = 3" in Path("e/conf.toml").read_text()


def append_data_set(source, target):
    """Append the lists of the data set `source` to those of `target`."""
    for path in Path("e/data", source).iterdir():
        with Path("e/data", target, path.name).open("a") as stream:
            stream.write(path.read_text())


@pytest.mark.parametrize(
    ("edit_lists", "expected"),
    [
        (lambda: append_data_set("enrol", "cohort"), "both have 4 speakers"),
        (lambda: shutil.copy("e/data/enrol/wav.scp", "e/data/custom"), "both have the audio of"),
        (
            lambda: write_file("e/trials/1s_3", "no_model no_test"),
            "names 1 id missing from e/maps/1s",
        ),
        (
            lambda: write_file("e/trials/1s_3", "{0} {0}@0+3".format(read_rows("e/maps/1s")[0][0])),
            "the test audio overlaps the enrolment audio",
        ),
    ],
    ids=["shared_speakers", "shared_audio", "missing_model", "test_overlaps_enrolment"],
)
def test_leaking_or_inconsistent_lists_are_rejected(edit_lists, expected):
    write_corpus("{0}/{2}", [16, 16])
    run_command(PREPARE_COMMAND)
    shutil.copytree(
        "e/data/background",
        "e/data/custom",
        ignore=lambda *_: ["segments", "utt2spk", "utt2session"],
    )
    check_command = "prepare check --enrol e/data/enrol --cohort e/data/cohort"
    check_command += " --background e/data/custom --condition e/maps/1s e/data/test_3 e/trials/1s_3"
    assert run_command(check_command).stdout == ""
    edit_lists()
    assert expected in run_rejected(check_command)


def test_short_files_are_pooled():
    write_corpus("{0}/{2}", [2.5] * 12)
    run_command(PREPARE_COMMAND)
    assert [len(row) for row in read_rows("e/maps/pooled")] == [7] * 4
    check_trials("pooled", "whole")
    assert "Each file was treated as a session." in Path("e/notes").read_text()


def test_trials_are_same_sex_only_if_each_sex_has_enough_speakers():
    write_corpus("{0}/{2}", [16, 16], range(16))
    write_file(
        "corpus/spk2gender", "".join(f"{speaker} {'mf'[speaker % 2]}\n" for speaker in range(16))
    )
    run_command(PREPARE_COMMAND)
    assert all(
        int(model.split("/")[0]) % 2 == int(test.split("/")[0]) % 2
        for model, test, _ in read_rows("e/trials/1s_10")
    )
    assert Path("e/trials/1s_10.female").exists()
    write_file(
        "corpus/spk2gender", "".join(f"{speaker} {'mf'[speaker < 2]}\n" for speaker in range(16))
    )
    run_command(PREPARE_COMMAND)
    assert "one sex has too few speakers" in Path("e/notes").read_text()
    assert not [*Path("e").glob("trials/*.*"), *Path("e").glob("data/*/spk2gender")]


def test_prepare_selects_a_channel_and_skips_silence_duplicates_and_unlabelled_files():
    for speaker in range(8):
        for file_index, samples in enumerate(generate_sessions(speaker, [30, 30])):
            noise = np.random.default_rng(speaker).normal(0, 1e-4, 30 * 8000)
            padded_samples = np.r_[samples, noise]
            write_audio(
                f"corpus/{speaker}/{file_index}.flac", np.c_[padded_samples[::-1], padded_samples]
            )
    shutil.copy("corpus/0/0.flac", "corpus/0/copy.flac")
    write_audio("corpus/unlabelled.wav")
    write_file("corpus/1/broken.wav", "")
    assert "Select one with --channel" in run_rejected(PREPARE_COMMAND)
    assert "broken.wav: empty" in run_rejected(f"{PREPARE_COMMAND} --channel 2")
    message = run_command(f"{PREPARE_COMMAND} --channel 2 --skip-bad").stderr
    assert "'0/copy', which is a copy of '0/0'" in message
    assert "1 file outside any speaker directory" in message
    assert {row[3] for path in Path("e/data").glob("*/segments") for row in read_rows(path)} == {
        *("3.0", "10.0", "30.0")
    }
    run_command("extract e/data/test_3 -o f.h5")


def test_kaldi_directory_supplies_speaker_and_session_labels():
    write_corpus("{0}_{2}", [9] * 4)
    recording_ids = sorted(path.stem for path in Path("corpus").iterdir())
    write_file(
        "corpus/wav.scp",
        "".join(f"{recording_id} corpus/{recording_id}.wav\n" for recording_id in recording_ids),
    )
    assert "has no speaker labels" in run_rejected(PREPARE_COMMAND)
    write_file(
        "corpus/utt2spk",
        "".join(f"{recording_id} s{recording_id[0]}\n" for recording_id in recording_ids),
    )
    write_file(
        "corpus/utt2session",
        "".join(
            f"{recording_id} {recording_id[0]}-{int(recording_id[2]) // 2}\n"
            for recording_id in recording_ids
        ),
    )
    run_command(PREPARE_COMMAND)
    assert [len(row) for row in read_rows("e/maps/1s")] == [3] * 8
    assert "treated as a session" not in Path("e/notes").read_text()
    check_trials("1s", "3")


@pytest.mark.parametrize(
    ("durations", "speaker_count", "expected"),
    [
        ([9, 9], 7, "It has 7 speakers, 7 of them with two sessions or more. At least 8 speakers"),
        ([9], 9, "It has 9 speakers, 0 of them"),
        ([2, 2], 8, "too little speech"),
    ],
)
def test_insufficient_data_is_rejected(durations, speaker_count, expected):
    write_corpus("{0}/{2}", durations, range(speaker_count))
    assert expected in run_rejected(PREPARE_COMMAND)
