"""Timings of every command and the Python API on synthetic inputs, through files and pipes."""

from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.resource_usage import MIN_TWO_JOB_SPEED_UP, measure_median_usage, measure_usage
from benchmarks.synthetic_data import write_audio_files, write_data_set

_MIN_SECONDS_FOR_SPEED_UP = 10  # start-up time dominates shorter runs
AUDIO_FORMATS = {
    "wav_8k": "WAV PCM_16 8000",
    "sphere_8k": "NIST ULAW 8000",
    "sphere_16k": "NIST PCM_16 16000",
    "flac_16k": "FLAC PCM_16 16000",
    "flac_44k": "FLAC PCM_24 44100",
    "opus_16k": "OGG OPUS 16000",
    "opus_48k": "OGG OPUS 48000",
    "mp3_44k": "MP3 MPEG_LAYER_III 44100",
}


class Case(NamedTuple):
    """A timed script, in which `sf` is speakerfuse. It may read the outputs of earlier cases."""

    script: str
    max_seconds: float | None = None
    time_two_jobs: bool = False


def _build_python_case(*statements: str) -> Case:
    return Case(f"python -c '{'; '.join(statements)}'")


CASES = {
    "Audio: one 3 s file, 100,000 of 2 s, and then one hour in each format": [
        Case("sf extract one -o one.h5"),
        Case("sf extract many -o many.h5", time_two_jobs=True),
        Case("sf extract hour -o hour.h5"),
        *(
            Case(f"sf extract {name} -o {name}.h5", time_two_jobs="opus_48" in name)
            for name in AUDIO_FORMATS
        ),
        Case("sf extract calls -o calls.h5"),
        Case("sf extract clips -o clips.h5"),
        Case("sf extract wav_8k --augment -o augmented.h5"),
        Case("sf validate many.h5 wav_8k"),
        Case("sf info many many.h5"),
    ],
    "Models: calls is ten hours in 1,200 segments, and clips 10,000 of 3 s": [
        Case("sf train-ubm wav_8k.h5 --components 64 -o ubm64.h5"),
        Case("sf train-ubm calls.h5 -o ubm.h5", time_two_jobs=True),
        Case("sf train-ubm wav_8k.h5 --components 2048 --iterations 1 -o ubm2048.h5"),
        Case("sf adapt ubm.h5 one.h5 -o one_model.h5"),
        Case("sf adapt ubm.h5 hour.h5 -o x.h5"),
        Case("sf adapt ubm.h5 clips.h5 -o models.h5", time_two_jobs=True),
        *(Case(f"sf adapt ubm{n}.h5 wav_8k.h5 -o models{n}.h5") for n in (64, 2048)),
        Case("sf score one_model.h5 one.h5"),
        Case("sf score one_model.h5 many.h5 -o x.h5"),
        Case("sf score models.h5 one.h5 -o x.h5"),
        Case("sf score models.h5 wav_8k.h5 -o dense.h5", time_two_jobs=True),
        Case("sf score models.h5 clips.h5 --trials sparse -o x.h5", time_two_jobs=True),
        *(Case(f"sf score models{n}.h5 hour.h5 -o x.h5") for n in (64, 2048)),
        Case("sf merge calls.h5 clips.h5 -o x.h5"),
        Case("sf group-sessions clips.h5 pairs --sessions x --pool y"),
        Case("sf train-hmm wav_8k.h5 -o hmm.h5"),
        Case("sf decode hmm.h5 calls.h5 -o x"),
        Case("sf adapt hmm.h5 calls.h5 -o hmms.h5"),
        Case("sf score hmms.h5 wav_8k.h5 -o x.h5", time_two_jobs=True),
        Case("sf train-opd wav_8k.h5 --task verify --background calls.h5 -o opd.h5"),
        Case("sf score opd.h5 wav_8k.h5 -o x.h5"),
        Case("sf opd-shapes opd.h5 wav_8k.h5"),
        Case("sf opd-vectors opd.h5 calls.h5 --model wav_8k000000 -o x.h5"),
        Case("sf train-subspace augmented.h5 -o subspace.h5"),
        Case("sf adapt subspace.h5 calls.h5 -o vectors.h5"),
        Case("sf score vectors.h5 vectors.h5 -o x.h5"),
        Case("sf pack subspace.h5 -o x.h5"),
    ],
    "Embeddings, with the network if `speakerfuse download` has installed it": [
        Case("sf embed wav_8k --model starter -o x.h5"),
        *(
            Case(f"if sf download --check; then sf embed {name} -o {name}_embeddings.h5; fi")
            for name in ("one", "hour")
        ),
    ],
    "Start-up: 1,000 trials as text": [
        Case("sf --help", 0.15),
        Case("sf convert small/scores.txt -o x.h5", 0.4),
        Case("sf znorm - --cohort small/scores.txt <small/scores.txt", 0.4),
        Case("sf fuse small/scores.txt small/scores.h5", 0.4),
        Case("sf calibrate small/scores.txt --key small/key.txt", 0.4),
        Case("sf det small/scores.txt --key small/key.txt", 0.4),
        Case("sf rank small/scores.txt --key small/key.txt", 0.4),
        Case("sf det small/scores.txt --key small/key.txt --intervals --plot x.png"),
        Case("sf report small/scores.txt --key small/key.txt -o x.html"),
    ],
    "Ten million trials": [
        Case("sf convert scores.h5 -o x.txt"),
        Case("sf convert scores.txt -o x.h5"),
        Case("sf znorm scores.h5 --cohort scores.h5 -o x.h5"),
        Case("sf znorm scores.h5 --cohort scores.h5 --test-cohort scores.h5 --method as -o x.h5"),
        Case("sf fuse scores.h5 scores.h5 -o x.h5"),
        Case("sf calibrate scores.h5 --key key.h5 -o x.h5"),
        Case("sf rank scores.h5 --key key.h5"),
        Case("sf det scores.h5 --key key.h5 --plot x.png"),
        Case("sf convert scores.h5 | sf fuse - | sf det - --key key.h5"),
    ],
    "Python API, including imports": [
        _build_python_case(
            "from speakerfuse.recognition import Recogniser",
            "r = Recogniser()",
            '[r.compare("audio/calls/0.wav", f"audio/calls/{n % 40}.wav") for n in range(20)]',
        ),
        _build_python_case(
            "from pathlib import Path",
            "from speakerfuse.stages.score import score",
            '[score(Path("one_model.h5"), Path("one.h5")) for _ in range(100)]',
        ),
    ],
}


def time_interfaces(work_directory: Path) -> list[bool]:
    """Print the time and memory of each case, and return whether each met its target."""
    _write_inputs(work_directory)
    pass_flags = []
    for title, cases in CASES.items():
        print(f"\n{title}. Wall seconds on one core, and peak memory.")
        pass_flags += [_run_case(case, work_directory) for case in cases]
    return pass_flags


def _write_inputs(work_directory: Path) -> None:
    audio_directory = work_directory / "audio"
    for set_name, n_files, seconds, n_recordings in (
        ("one", 1, 3, 1),
        ("many", 200, 2, 100_000),
        ("hour", 1, 3600, 1),
        ("calls", 40, 30, 1200),
        ("clips", 200, 3, 10_000),
    ):
        audio_paths = write_audio_files(audio_directory / set_name, n_files, seconds)
        write_data_set(work_directory / set_name, audio_paths, n_recordings)
    for set_name, audio_format in AUDIO_FORMATS.items():
        audio_paths = write_audio_files(audio_directory / set_name, 12, 30, audio_format)
        write_data_set(work_directory / set_name, audio_paths, 120)
    clip_ids = [f"clips{index:06d}" for index in range(10_000)]
    trial_lines = (
        f"{clip_ids[(i * 7919 + offset) % 10_000]} {clip_ids[i]}\n"
        for i in range(10_000)
        for offset in range(1, 10_000, 1009)
    )
    (work_directory / "sparse").write_text("".join(trial_lines))
    map_lines = (f"{i} {clip_ids[i]} {clip_ids[i + 1]}\n" for i in range(9999))
    (work_directory / "pairs").write_text("".join(map_lines))
    inputs.write_score_lists(work_directory)
    inputs.write_score_lists(work_directory / "small", 20, 50, target_fraction=0.1)
    # Fill the JIT cache, so that no timing includes compilation.
    measure_usage("speakerfuse recipe demo --exp demo --speakers 16", work_directory, n_cores=2)


def _run_case(case: Case, work_directory: Path) -> bool:
    script = f'sf() {{ speakerfuse "$@"; }}; {{ {case.script}; }} >/dev/null'
    output_path = work_directory / case.script.rpartition(" -o ")[2]
    if case.time_two_jobs:  # replacing a large file is slow, so both runs start without one
        output_path.unlink(missing_ok=True)
    usage = measure_median_usage(script, work_directory, repeat_below_seconds=1)
    has_passed, annotation = True, ""
    if case.max_seconds:
        has_passed = usage.wall_seconds <= case.max_seconds
        annotation = f"at most {case.max_seconds} s"
    if case.time_two_jobs:
        output_path.unlink()
        two_job_usage = measure_usage(script, work_directory, n_cores=2)
        speed_up = usage.wall_seconds / two_job_usage.wall_seconds
        has_passed = (
            speed_up >= MIN_TWO_JOB_SPEED_UP or usage.wall_seconds < _MIN_SECONDS_FOR_SPEED_UP
        )
        annotation = f"two jobs {speed_up:.2f} times as fast"
    print(
        f"{usage.wall_seconds:6.2f} s{usage.peak_megabytes:6.0f} MB  "
        f"{case.script[-84:]:<84}  {annotation}",
        "" if has_passed else "MISSED",
        flush=True,
    )
    return has_passed
