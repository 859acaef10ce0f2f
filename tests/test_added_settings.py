"""A later release that adds a setting still opens and combines the released files."""

import shutil
from pathlib import Path

from harness import ROOT, link_files, run_shell, write_file

# The last fields of FrontEnd, SubspaceTraining and Scoring.
ANCHORS = ["    pitch: bool = False\n", "    common: int = 6\n", "    beam: float = 20.0\n"]


def add_setting(declaration):
    """Copy the package to the working directory, with one more field in three settings classes."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "speakerfuse", "speakerfuse", ignore=ignore)
    source = Path("speakerfuse/settings.py").read_text()
    for anchor in ANCHORS:
        assert source.count(anchor) == 1
        source = source.replace(anchor, f"{anchor}    window: str = {declaration}\n")
    Path("speakerfuse/settings.py").write_text(source)
    link_files((ROOT / "tests/released/format_1").iterdir())
    Path("audio").mkdir()
    shutil.copy("voice.flac", "audio")
    write_file(
        "small.toml", "front_end = {frame_ms = 100, shift_ms = 100, cepstra = 3, derivatives = 0}"
    )


def run_modified_package(script, status=0):
    return run_shell('speakerfuse() { python -m speakerfuse "$@"; }\n' + script, status=status)


def test_missing_setting_takes_its_default():
    add_setting('"hamming"')
    output = run_modified_package(f"""
        speakerfuse validate *.h5
        speakerfuse verify ann voice.flac --gallery starter_gallery.h5
        speakerfuse pack --apply "{ROOT}/conf/calibration/system.json" -o packed.h5
        speakerfuse extract audio --conf small.toml -o new.h5
        speakerfuse score subspace_models.h5 new.h5 > new_scores.txt
        speakerfuse merge features.h5 new.h5 -o merged.h5
        speakerfuse info --json merged.h5
    """).stdout
    assert '"window": "hamming"' in output
    assert len(Path("new_scores.txt").read_text().splitlines()) == 3


def test_missing_setting_takes_its_initial_value_when_the_default_differs():
    add_setting('field(default="povey", metadata={"initial_value": "hamming"})')
    script = """
        speakerfuse extract audio --conf small.toml -o new.h5
        speakerfuse score subspace_models.h5 new.h5
    """
    assert (
        "front end: window is hamming against povey"
        in run_modified_package(script, status=1).stderr
    )
