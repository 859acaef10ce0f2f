"""Archives that a release wrote open, whole, in every later one. Never make them again."""

import json
import re
from pathlib import Path
from typing import get_args

import h5py
import numpy as np
import pytest
from harness import ROOT, link_files, load_scores, parse_scores, run_command

from speakerfuse.storage.archives.reader import FORMAT_VERSION, ArchiveType


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def linked_format_files(request):
    link_files((ROOT / f"tests/released/format_{request.param}").iterdir())


def test_every_archive_type_is_present_and_valid():
    lines = run_command("validate", *Path().glob("*.h5")).stdout.splitlines()
    assert {line.split()[-1] for line in lines} == set(get_args(ArchiveType))


@pytest.mark.parametrize("family", ["ubm", "hmm", "subspace", "verify", "identify"])
def test_models_reproduce_released_scores(family):
    expected = pytest.approx(load_scores(f"{family}_scores.txt"), abs=1e-3)
    assert parse_scores(run_command(f"score {family}_models.h5 features.h5").stdout) == expected


@pytest.mark.parametrize("family", ["ubm", "hmm", "subspace"])
def test_background_models_reproduce_adaptation_and_resume_training(family):
    run_command(f"adapt {family}.h5 features.h5 -o new.h5")
    expected = pytest.approx(load_scores(f"{family}_scores.txt"), abs=1e-3)
    assert parse_scores(run_command("score new.h5 features.h5").stdout) == expected
    run_command(f"merge {family}_statistics.h5 -o next.h5")
    before, after = json.loads(run_command(f"info --json {family}.h5 next.h5").stdout)
    assert after["settings"][family]["iterations"] == before["settings"][family]["iterations"] + 1


def test_backend_reproduces_released_scores():
    scores = run_command("score embeddings.h5 embeddings.h5 --backend backend.h5").stdout
    assert parse_scores(scores) == pytest.approx(load_scores("backend_scores.txt"), abs=1e-3)


def test_scores_and_keys_keep_their_values():
    assert load_scores("scores.h5") == load_scores("ubm_scores.txt")
    (measured,) = json.loads(run_command("det scores.h5 --key key.h5 --json").stdout)
    assert (measured["targets"], measured["nontargets"], measured["eer"]) == (3, 6, 0)


@pytest.mark.parametrize("files", ["gallery.h5 --system system.h5", "starter_gallery.h5"])
def test_galleries_verify_their_enrolled_speaker(files):
    result = json.loads(run_command(f"verify ann voice.flac --json --gallery {files}").stdout)
    assert result["similarity"] > 0.999
    assert (result["llr"] is not None) == ("system" in files)


def test_the_manual_names_every_dataset_and_attribute():
    manual = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", read_manual()))))
    for path in Path().glob("*.h5"):
        with h5py.File(path) as file:
            names = list(file.attrs)
            file.visit(names.append)
        assert {name.split("/")[-1].removeprefix("shape_") for name in names} <= manual


def test_manual_example_scores_with_plain_h5py():
    (code,) = re.findall(r"```python\n(.*?)```", read_manual(), re.DOTALL)
    Path("known.h5").symlink_to("ubm_models.h5")
    Path("test.h5").symlink_to("features.h5")
    exec(code, names := {"print": lambda *_: None})
    actual = parse_scores(run_command("score known.h5 test.h5 --top 0").stdout)
    assert np.isclose(names["score"], actual[names["model"], names["segment"]], atol=1e-4)


def read_manual():
    return (ROOT / "docs/formats.md").read_text().partition("## Archives")[2]
