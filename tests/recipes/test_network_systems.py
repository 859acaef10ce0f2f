"""The systems neural and fused, and the VoxCeleb recipe, with a small stand-in for the network."""

import shutil
from itertools import combinations
from pathlib import Path

import pytest
from harness import (
    ROOT,
    SMALL_MODEL_SETTINGS,
    generate_sessions,
    load_scores,
    read_rows,
    read_tsv,
    run_command,
    run_preloaded,
    run_scoring,
    write_audio,
    write_file,
    write_rows,
)
from onnx_models import write_network

from speakerfuse.storage.text.calibration import read_calibration


def run_recipe(name, options, status=0):
    script = ROOT / f"recipes/{name}/run.sh"
    return run_preloaded(f'"$1" --exp e {options}', script, status=status, blank_plots=True)


def list_result_rows():
    return {(row["system"], row["scoring"]) for row in read_tsv("e/results.tsv")}


@pytest.fixture
def installed_network():
    write_network("network_cache/campplus.onnx")


@pytest.mark.long
def test_folder_runs_neural_and_fused_once_the_network_is_installed(real_network):
    write_file("network_cache/campplus.onnx", real_network.read_bytes())
    for speaker in range(8):
        for session, samples in enumerate(generate_sessions(speaker, [14, 14])):
            write_audio(f"corpus/{speaker}/{session}/a.wav", samples)
    write_file("streams/small.toml", SMALL_MODEL_SETTINGS)
    options = "--corpus corpus --conf streams/small.toml --best-conf streams --tests 3"
    assert "fused is not calibrated" in run_recipe("folder", options).stderr
    assert {row for row in list_result_rows() if row[0] != "gmm"} == {
        ("best", "asnorm"),
        ("neural", "cosine"),
        ("fused", "backend"),
        ("fused", "sum"),
        ("system", "calibrated"),
    }
    assert "streams: 1" in run_command("info e/system_best.h5").stdout
    command_line = "compare --data e/data/enrol --data e/data/test_3 --pool e/maps/1s --skip-bad"
    llrs = run_scoring(f"{command_line} --trials e/trials/1s_3 --system e/system.h5")
    assert load_scores("e/scores/system/calibrated_1s_3.h5") == pytest.approx(llrs, abs=1e-4)
    for name in ("enrol", "test_3"):
        run_command(f"embed e/data/{name} -o {name}.h5")
    command_line = "score enrol.h5 test_3.h5 --pool e/maps/1s --trials e/trials/1s_3"
    cosines = pytest.approx(run_scoring(command_line), abs=1e-6)
    assert load_scores("e/scores/neural/cosine_1s_3.h5") == cosines
    network_scores = run_scoring(f"{command_line} --backend e/fused/backend.h5")
    best_scores = load_scores("e/scores/best/asnorm_1s_3.h5")
    fusion = read_calibration(ROOT / "conf/calibration/fused_1s_3.json").inputs[0]["fusion"]
    weights, max_score = fusion["weights"], fusion["inputs"][1]["clipping"]["max_score"]
    expected = {
        trial: weights[0] * score + weights[1] * min(best_scores[trial], max_score)
        for trial, score in network_scores.items()
    }
    assert load_scores("e/scores/fused/sum_1s_3.h5") == pytest.approx(expected, abs=1e-6)

    run_preloaded('"$1" e fused 1s 3', ROOT / "recipes/steps/calibrate.sh")
    shutil.move("e/calibration", "weights")
    run_preloaded('"$1" e fused 1s 3 weights', ROOT / "recipes/steps/apply_calibration.sh")
    assert load_scores("e/scores/fused/calibrated_1s_3.h5").keys() == expected.keys()


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ("--systems fused", 1, "Run `speakerfuse download`"),
        ("--systems neural --model missing.onnx", 1, "missing.onnx: no such file"),
        ("--systems gmm --model network.onnx", 2, "--model is for neural"),
    ],
)
def test_missing_network_is_reported_before_any_stage(options, status, expected_message):
    assert expected_message in run_recipe("demo", options, status).stderr
    assert not Path("e").exists()


@pytest.fixture
def voxceleb_corpus():
    """A corpus with VoxCeleb1's layout, whose test part has the first two of four speakers."""
    ids = []
    for speaker in range(4):
        part = "vox1_test_wav" if speaker < 2 else "vox1_dev_wav"
        for video, samples in enumerate(generate_sessions(speaker, [3, 3])):
            ids.append(f"id1000{speaker}/-video_{video}/00001.wav")
            write_audio(f"vox/{part}/wav/{ids[-1]}", samples)
            write_file(f"vox/txt/{ids[-1]}.txt", "")
    for name, list_ids in (
        ("veri_test2", ids[:4]),
        ("list_test_all2", ids),
        ("list_test_hard", ids[2:]),
    ):
        trials = combinations(list_ids, 2)
        write_rows(f"vox/{name}.txt", ([int(a[:7] == b[:7]), a, b] for a, b in trials))


@pytest.mark.long
def test_voxceleb_scores_each_list_and_embeds_each_file_once(voxceleb_corpus, installed_network):
    run_recipe("voxceleb", "--corpus vox")
    assert [row["train"] for row in read_tsv("e/results.tsv")] == ["O", "E", "H"]
    assert [path.name for path in Path("e/neural/embeddings").iterdir()] == ["enrol.h5"]
    all_scores = run_scoring("score e/neural/embeddings/enrol.h5 e/neural/embeddings/enrol.h5")
    expected = {(a, b): all_scores[a, b] for _, a, b in read_rows("vox/list_test_hard.txt")}
    actual = load_scores("e/scores/neural/cosine_H_full.h5")
    assert list(actual) == list(expected)
    assert actual == pytest.approx(expected, abs=1e-6)
    assert "H is list_test_hard.txt" in Path("e/report.html").read_text()


def test_voxceleb_background_excludes_the_speakers_of_the_lists(voxceleb_corpus):
    shutil.copytree("vox/vox1_dev_wav/wav", "background")
    shutil.copytree("vox/vox1_test_wav/wav", "background", dirs_exist_ok=True)
    run_command("prepare voxceleb --corpus vox --only O --background background --exp e")
    speakers = {speaker for _, speaker in read_rows("e/data/background/utt2spk")}
    assert speakers == {"id10002", "id10003"}


def test_voxceleb_reports_missing_audio_and_lists(voxceleb_corpus):
    def run_prepare(options):
        return run_command(f"prepare voxceleb --exp e {options}", status=1).stderr

    assert "vox/txt: contains no audio" in run_prepare("--corpus vox/txt")
    assert "is missing veri_test2.txt" in run_prepare("--corpus vox/vox1_test_wav")
    assert "names 4 files missing" in run_prepare("--corpus vox/vox1_test_wav --lists vox")
