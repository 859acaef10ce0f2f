"""The shipped calibrations and the starter match the shipped settings, key for key."""

from dataclasses import asdict

import pytest
from harness import ROOT

from speakerfuse.settings import Settings
from speakerfuse.stages.inputs.extractors import load_extractor
from speakerfuse.storage.archives.stored_settings import complete_settings
from speakerfuse.storage.archives.system import read_system
from speakerfuse.storage.model_paths import STARTER_PATH
from speakerfuse.storage.text.calibration import read_calibration
from speakerfuse.storage.text.settings_file import read_settings

SCORING = {"gmm": {"measure": "llr", "top": 5}, "hmm": {"measure": "frames", "beam": 20.0}}


def build_expected_provenance(family):
    defaults = asdict(Settings())
    training = {
        "gmm": {"ubm": defaults["ubm"]},
        "hmm": {"hmm": defaults["hmm"] | {"start": "labels"}},
    }
    scoring = SCORING[family]
    assert all(defaults["scoring"][name] == scoring[name] for name in scoring.keys() - {"measure"})
    return training[family] | {
        "front_end": defaults["front_end"],
        "world": {"family": family},
        "adaptation": defaults["adaptation"],
        "scoring": complete_settings(scoring, "scoring"),
        "normalisation": {"method": "z", "top": 0, "by_label": False},
    }


@pytest.mark.parametrize("system", ["gmm", "hmm", "gmm+hmm"])
def test_test_fold_calibrations_match_default_settings(system):
    paths = sorted(ROOT.glob(f"conf/calibration/{system}_*.json"))
    assert len(paths) == 6
    for path in paths:
        inputs = complete_settings(read_calibration(path).inputs)
        actual = [bilateral["fusion"]["inputs"][0] for bilateral in inputs]
        assert actual == [build_expected_provenance(family) for family in system.split("+")], path


def test_best_calibrations_and_starter_match_default_streams():
    streams = [asdict(read_settings(path)) for path in sorted(ROOT.glob("conf/best/*.toml"))]
    starter, saved = (
        read_system(STARTER_PATH),
        read_calibration(ROOT / "conf/calibration/system.json"),
    )
    assert starter.calibration.weights == saved.weights
    trained_on = [starter.stream_settings.values(), saved.inputs[0].values()]
    for path in ROOT.glob("conf/calibration/best_*.json"):
        trained_on.append(read_calibration(path).inputs[0]["fusion"]["inputs"])
    assert len(trained_on) == 2 + 6
    for provenances in trained_on:
        for provenance, settings in zip(complete_settings(list(provenances)), streams, strict=True):
            assert provenance["front_end"] == settings["front_end"]
            assert provenance["subspace"] == settings["subspace"]


def test_fused_calibrations_match_default_settings(real_network):
    settings = read_settings(ROOT / "conf/neural.toml")
    extractor = load_extractor(real_network, settings.network)
    best = read_calibration(ROOT / "conf/calibration/best_1s_3.json").inputs[0]
    best["clipping"] = {"max_score": 6}
    expected = {
        "extractor": extractor.description | {"dimension": extractor.embedding_dim},
        "backend": asdict(settings.backend) | {"adapted": False},
        "scoring": {"measure": "cosine"},
    }
    paths = sorted(ROOT.glob("conf/calibration/fused_*.json"))
    assert len(paths) == 6
    for path in paths:
        assert read_calibration(path).inputs[0]["fusion"]["inputs"] == [expected, best], path
