import hashlib
import io
import os
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from harness import (
    ROOT,
    read_rows,
    run_command,
    run_preloaded,
    run_rejected,
    synthesise_speech,
    write_file,
)

RECIPE = ROOT / "recipes/librispeech/run.sh"
# Subset, speaker, sex, and each chapter's duration in seconds.
SPEAKERS = [
    ("dev-clean", "1", "M", {"9": 61, "10": 60, "11": 31, "12": 29}),
    ("dev-other", "2", "M", {"20": 60, "21": 60}),
    ("dev-other", "3", "F", {"30": 60}),
    ("test-clean", "4", "M", {"40": 95}),
    ("test-other", "5", "F", {"50": 60}),
    ("train-clean-5", "6", "F", {"60": 65}),
]


def synthesise_chapter(chapter, seconds):
    """Return samples at 16 kHz, seeded by the `chapter` id."""
    return soxr.resample(np.resize(synthesise_speech(int(chapter)), seconds * 8000), 8000, 16_000)


def add_tar_member(tar, member_name, content):
    member = tarfile.TarInfo(member_name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))


def write_checksums(site):
    for directory in site.iterdir():
        lines = [
            f"{hashlib.md5(archive.read_bytes()).hexdigest()}  {archive.name}\n"
            for archive in directory.glob("*.gz")
        ]
        write_file(directory / "md5sum.txt", "".join(lines))


def write_openslr_site(site):
    speaker_table = "; ID | SEX\n" + "".join(
        f"{speaker}  | {sex} | {subset} | 1 | |A|B\n" for subset, speaker, sex, _ in SPEAKERS
    )
    for subset in {row[0] for row in SPEAKERS}:
        path = site / ("31" if subset.startswith("train") else "12") / f"{subset}.tar.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz", compresslevel=0) as tar:
            add_tar_member(tar, "LibriSpeech/SPEAKERS.TXT", speaker_table.encode())
            for _, speaker, _, chapters in (row for row in SPEAKERS if row[0] == subset):
                for chapter, seconds in chapters.items():
                    utterances = np.array_split(synthesise_chapter(chapter, seconds), 3)
                    for index, samples in enumerate(utterances):
                        soundfile.write(buffer := io.BytesIO(), samples, 16_000, format="FLAC")
                        file_name = f"{speaker}/{chapter}/{speaker}-{chapter}-{index:04d}.flac"
                        add_tar_member(tar, f"LibriSpeech/{subset}/{file_name}", buffer.getvalue())
    write_checksums(site)


@pytest.fixture
def site(shared_builder, tmp_path):
    """A fake OpenSLR document root, which a test may modify."""
    return shared_builder(write_openslr_site).copy(tmp_path / "site")


@pytest.fixture
def mirror_url(site):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def download_corpus(mirror_url, status=0):
    """Run `prepare librispeech --download` against `mirror_url`, and return its standard error."""
    command_line = "prepare librispeech --corpus corpus --exp exp --fold dev --download --mirror"
    return run_command(command_line, mirror_url, status=status).stderr


def test_recipe_downloads_corpus_and_writes_protocol_lists(mirror_url):
    result = run_preloaded(
        '"$1" --corpus corpus --exp exp --download --mirror "$2" --stop-stage 1', RECIPE, mirror_url
    )
    assert "dev-clean has 12 utterances, not the published 2703" in result.stderr

    def read_segment_ids(data_name):
        return [row[0] for row in read_rows(f"exp/data/{data_name}/segments")]

    assert read_segment_ids("cohort") == ["4-40-00-30s", "6-60-01-30s"]
    assert len(read_segment_ids("background")) == 7
    assert read_segment_ids("enrol") == [
        f"{recording}-enrol" for recording in ("1-10", "1-9", "2-20", "2-21", "3-30")
    ]
    assert ["1-9-01-3s", "1-9", "30", "33"] in read_rows("exp/data/test_3/segments")
    assert read_rows("exp/maps/2s") == [["1-10+9", "1-10-enrol", "1-9-enrol"]]
    assert read_rows("exp/trials/2s_10") == [["1-10+9", "1-11-00-10s", "target"]] + [
        ["1-10+9", f"2-{chapter}-{block}-10s", "nontarget"]
        for chapter in (20, 21)
        for block in ("00", "01")
    ]
    assert read_rows("exp/maps/identify_m") == []  # speaker 1 has only two recordings of 60 s
    assert len(read_rows("exp/trials/1s_30")) == 4 * 7
    samples, sample_rate = soundfile.read("exp/audio/1-9.wav")
    assert sample_rate == 8000
    np.testing.assert_allclose(
        samples, soxr.resample(synthesise_chapter(9, 61), 16_000, 8000), atol=1e-4
    )

    result = run_preloaded('"$1" --corpus corpus --exp exp --fold test --stage 2', RECIPE, status=1)
    assert "not prepared for librispeech test" in result.stderr


def test_recipe_trains_hmm_with_label_file_or_without_labels(mirror_url):
    download_corpus(mirror_url)
    write_file("small.toml", "[hmm]\nclasses = 4\niterations = 1")
    write_file("custom.ctm", "4-40 1 0 30 a\n4-40 1 30 30 b\n")

    def run_recipe(options, status=0):
        script = f'"$1" --corpus corpus --exp exp --conf small.toml --stop-stage 3 {options}'
        return run_preloaded(script, RECIPE, status=status).stderr

    run_recipe("--systems hmm --stage 2 --labels none")
    assert "units: u01 u02 u03 u04" in run_command("info exp/hmm/world.h5").stdout
    run_recipe("--systems hmm --stage 3 --labels custom.ctm")
    assert "units: a b" in run_command("info exp/hmm/world.h5").stdout
    assert "--labels is for hmm" in run_recipe("--systems gmm --labels none", status=2)
    assert "missing: no such file" in run_recipe("--labels missing", status=1)


@pytest.mark.needs_compiled("pocketsphinx")
def test_recipe_runs_forced_alignment_by_default(mirror_url):
    download_corpus(mirror_url)
    script = '"$1" --corpus corpus --exp exp --systems hmm --stage 2 --stop-stage 3'
    result = run_preloaded(script, RECIPE, status=1)
    assert "6-60.trans.txt: No such file" in result.stderr


def test_failed_download_leaves_no_partial_subset_and_resumes(site, mirror_url):
    archive = site / "12/test-clean.tar.gz"
    archive_bytes = archive.read_bytes()
    write_file(archive, archive_bytes[:-5000])
    assert "test-clean.tar.gz: its MD5 is" in download_corpus(mirror_url, status=1)
    archive.unlink()
    assert "404" in download_corpus(mirror_url, status=1)
    entry_names = {path.name for path in Path("corpus").iterdir()}
    assert entry_names == {"SPEAKERS.TXT", "dev-clean", "dev-other"}
    write_file(archive, archive_bytes)
    assert download_corpus(mirror_url).count("downloading") == 3


def test_tar_member_outside_corpus_directory_is_rejected(site, mirror_url):
    with tarfile.open(site / "12/dev-clean.tar.gz", "w:gz") as tar:
        add_tar_member(tar, "../../escaped", b"x")
    write_checksums(site)
    assert "which is outside the destination" in download_corpus(mirror_url, status=1)
    assert not Path("escaped").exists()


def test_missing_corpus_paths_are_reported():
    write_file("corpus/LibriSpeech/dev-clean/x", "")
    message = run_rejected("prepare librispeech --corpus corpus --exp exp --fold dev")
    assert "is missing SPEAKERS.TXT, dev-other, test-clean, test-other, train-clean-5" in message


@pytest.mark.skipif(
    "SPEAKERFUSE_LIBRISPEECH" not in os.environ, reason="SPEAKERFUSE_LIBRISPEECH is not set"
)
@pytest.mark.parametrize(
    ("fold", "expected"),
    [
        ("dev", {"1s": (104_734, "c4f1760ec7c883ac"), "2s": (88_615, "d575d8b470777644")}),
        ("test", {"1s": (102_125, "2fa555a41d00c0c4"), "2s": (73_243, "b18fb2a745526c91")}),
    ],
)
def test_real_corpus_gives_published_trials(fold, expected):
    run_command(
        f"prepare librispeech --exp exp --fold {fold} --corpus",
        os.environ["SPEAKERFUSE_LIBRISPEECH"],
    )
    for train_condition, (n_trials, digest) in expected.items():
        trials_path = Path(f"exp/trials/{train_condition}_30")
        lines = sorted(trials_path.read_bytes().splitlines(keepends=True))
        assert (len(lines), hashlib.sha256(b"".join(lines)).hexdigest()[:16]) == (n_trials, digest)
