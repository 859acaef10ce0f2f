import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
from harness import ROOT, run_rejected, write_file

from speakerfuse.settings import Settings
from speakerfuse.storage.text.settings_file import read_settings


def test_gmm_conf_lists_every_default():
    assert tomllib.loads((ROOT / "conf/gmm.toml").read_text()) == asdict(Settings())


@pytest.mark.parametrize("conf_name", ["demo", "wideband"])
def test_other_conf_files_load_and_differ_from_defaults(conf_name):
    assert read_settings(ROOT / f"conf/{conf_name}.toml") != Settings()


def test_bom_crlf_and_integer_for_float_are_accepted():
    write_file("a.toml", "\ufeff[adaptation]\r\nrelevance = 16\r\n")
    assert repr(read_settings(Path("a.toml"))) == repr(Settings())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[front_end]\nfilter = 20", "no setting filter. Did you mean filters?"),
        ("[frontend]", "no section [frontend]. Did you mean front_end?"),
        ("filters = 20", "filters belongs under a line [front_end]"),
        ('[front_end]\nfilters = "20"', "filters is '20', but must be an integer"),
        ("[front_end]\nfilters = true", "must be an integer"),
        ('[front_end]\nfilter_scale = "bark"', "must be one of 'mel', 'linear'"),
        ("[front_end]\nhigh_hz = 7000", "high_hz is 7000.0, but must be from 100 to 4,000"),
        ("[adaptation]\nrelevance = nan", "relevance is nan"),
        ("[ubm]\ncomponents: 8", "not valid TOML"),
    ],
)
def test_invalid_settings_error_names_file_and_cause(text, expected):
    write_file("a.toml", text)
    message = run_rejected("validate a.toml")
    assert "a.toml: " in message
    assert expected in message
