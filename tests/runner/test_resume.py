import os
from pathlib import Path

import pytest
from harness import read_rows, run_preloaded, run_shell, synthesise_speech, write_audio, write_file

PIPELINE_SCRIPT = """
source "$1/recipes/steps/common.sh"
exp=exp
job extract extract "$2" -o exp/features.h5 --conf conf.toml "${@:3}"
job ubm train-ubm exp/features.h5 -o exp/ubm.h5 --conf conf.toml
job adapt adapt exp/ubm.h5 exp/features.h5 -o exp/models.h5 --conf conf.toml
job score score exp/models.h5 exp/features.h5 --trials trials -o exp/scores.h5 --conf conf.toml
job print convert exp/scores.h5
"""
JOBS = ["extract", "ubm", "adapt", "score", "print"]
UBM_SETTINGS = "[ubm]\ncomponents = 2\n"


class Pipeline:
    """A runner for `PIPELINE_SCRIPT` that detects executed jobs from their logs' mtimes."""

    def __init__(self, repository_root):
        self.repository_root = repository_root
        self.last_result = None

    def run_jobs(self, data="audio", *extract_options, status=0):
        """Run the script, and return the names of the jobs that were not skipped."""
        previous_mtimes = get_log_mtimes()
        self.last_result = run_preloaded(
            PIPELINE_SCRIPT, self.repository_root, data, *extract_options, status=status
        )
        return [name for name, mtime in get_log_mtimes().items() if mtime != previous_mtimes[name]]


def get_log_mtimes():
    log_paths = {name: Path(f"exp/log/{name}.log") for name in JOBS}
    return {name: path.exists() and path.stat().st_mtime_ns for name, path in log_paths.items()}


@pytest.fixture
def pipeline(pytestconfig):
    """A `Pipeline` whose jobs have all completed once."""
    for index in range(2):
        write_audio(f"audio/{index}.wav", synthesise_speech(index))
    write_file("conf.toml", UBM_SETTINGS)
    write_file("trials", "0 1\n")
    pipeline = Pipeline(pytestconfig.rootpath)
    assert pipeline.run_jobs() == JOBS
    return pipeline


def test_only_jobs_that_depend_on_changed_setting_or_list_are_rerun(pipeline):
    initial_stdout = pipeline.last_result.stdout
    write_file("conf.toml", f"# Equivalent settings.\n{UBM_SETTINGS}iterations = 10")
    write_file("trials", "0 1\n")
    assert pipeline.run_jobs("audio", "--jobs", "1") == []
    assert pipeline.last_result.stdout == initial_stdout != ""
    write_file("trials", "1 0\n")
    assert pipeline.run_jobs() == ["score", "print"]
    write_file("conf.toml", f"{UBM_SETTINGS}[adaptation]\nrelevance = 4")
    assert pipeline.run_jobs() == JOBS[2:]
    assert "[adaptation] relevance has changed" in Path("exp/log/adapt.log").read_text()
    assert pipeline.run_jobs("audio", "--channel", "1") == JOBS


def test_audio_change_is_detected_in_directory_wav_scp_and_command(pipeline):
    write_audio("audio/2.wav", synthesise_speech(2))
    assert pipeline.run_jobs() == JOBS
    write_file("data/wav.scp", "0 audio/0.wav\n1 cat 'audio/1.wav' |\n")
    assert pipeline.run_jobs("data", "--allow-commands") == JOBS
    write_file("data/notes.txt", "not one of the lists")
    assert pipeline.run_jobs("data", "--allow-commands") == []
    for index in range(2):
        write_audio(f"audio/{index}.wav", synthesise_speech(index + 3))  # same file size
        assert pipeline.run_jobs("data", "--allow-commands") == JOBS


def test_swap_of_files_with_equal_size_and_mtime_is_detected(pipeline):
    run_shell("touch -d 2020-01-01 audio/*")
    pipeline.run_jobs()
    run_shell("cd audio; mv 0.wav x; mv 1.wav 0.wav; mv x 1.wav")
    assert pipeline.run_jobs() == JOBS


def test_same_job_can_be_started_concurrently():
    write_file("scores", "a b 1\n")
    job_command = "speakerfuse job exp copy convert scores"
    run_shell(
        f"{job_command} & first_pid=$!; {job_command} & second_pid=$!; {job_command}; "
        "wait $first_pid; wait $second_pid"
    )
    assert read_rows("exp/log/copy.out") == [["a", "b", "1"]]


def test_killing_recipe_terminates_its_jobs(pytestconfig):
    write_file("data/wav.scp", "a touch started; sleep 2; cat a.wav |")
    write_audio("a.wav")
    source_command = f"source '{pytestconfig.rootpath}/recipes/steps/common.sh'"
    job_command = "job a extract data --allow-commands -o features.h5"
    write_file("step", f"{source_command}; exp=exp; {job_command}")
    write_file("recipe", f"{source_command}; bash step; true")
    script = "bash recipe & until [[ -f started ]]; do sleep 0.1; done; kill -9 $!; wait"
    # run_shell returns only after every process that inherited its pipes has exited.
    assert "speakerfuse was stopped" in run_shell(script).stderr
    assert not list(Path().glob("features.h5*"))


def test_job_is_rerun_if_output_or_completion_record_is_stale(pipeline):
    Path("exp/models.h5").unlink()
    assert pipeline.run_jobs() == JOBS[2:]
    os.utime("exp/scores.h5", (0, 0))
    assert pipeline.run_jobs() == JOBS[3:]
    record_path = Path("exp/done/ubm.json")
    write_file(record_path, record_path.read_text().replace('version": "', 'version": "0.0.'))
    assert pipeline.run_jobs() == JOBS[1:]
    write_file(record_path, "{")
    assert pipeline.run_jobs() == JOBS[1:]


def test_failed_job_is_reported_and_retried_and_warnings_are_replayed(pipeline):
    write_file("audio/bad.wav", "")
    for _ in range(2):
        assert pipeline.run_jobs(status=1) == ["extract"]
        assert "Its log is exp/log/extract.log" in pipeline.last_result.stderr
        assert "bad.wav: empty" in pipeline.last_result.stderr
    for expected_jobs in (JOBS, []):
        assert pipeline.run_jobs("audio", "--skip-bad") == expected_jobs
        assert "Warning: skipped audio/bad.wav" in pipeline.last_result.stderr


def test_rerun_removes_partial_output_of_killed_job(pipeline):
    Path("exp/scores.h5").rename("exp/scores.h5.0123abcd.partial")
    write_file("exp/scores.h5.user.partial", "")
    assert "score" in pipeline.run_jobs()
    assert [path.name for path in Path("exp").glob("*.partial")] == ["scores.h5.user.partial"]


def test_standalone_job_check_reports_stale_reason():
    write_file("scores", "a b 1\n")
    template = "speakerfuse job {} exp copy convert scores -o output"
    assert "has no completion record" in run_preloaded(template.format("--check"), status=1).stderr
    run_preloaded(f"{template.format('')}; {template.format('--check')}")
    write_file("scores", "a b 2\n")
    assert "scores has changed" in run_preloaded(template.format("--check"), status=1).stderr
    assert read_rows("output") == [["a", "b", "1"]]
    for score in "34":  # piped input has no version, so the job always runs
        run_preloaded(f"echo a b {score} | speakerfuse job exp pipe convert - -o output")
        assert read_rows("output") == [["a", "b", score]]
