import os
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, read_tsv, run_command, run_preloaded, run_rejected, run_shell, write_file


@pytest.mark.long
def test_recipe_runs_from_the_unpacked_wheel():
    run_shell('cd "$1" && python -m hatchling build -t wheel -d "$2"', ROOT, Path.cwd())
    (wheel,) = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            os.chmod(archive.extract(member, "site packages"), member.external_attr >> 16)  # noqa: PTH101
    (metadata,) = (path.read_text() for path in Path("site packages").glob("*/METADATA"))
    all_extra_packages = {
        line.split()[1].partition(">")[0] for line in metadata.splitlines() if "'all'" in line
    }
    assert all_extra_packages == {"desphere", "pocketsphinx"}
    script = 'PYTHONPATH="$PWD/site packages" python -m speakerfuse recipe demo "$@"'
    run_shell(script, "--speakers", "8", "--stop-stage", "2")
    assert Path("exp/demo/features/test_10.h5").exists()
    assert Path("site packages/speakerfuse/starter/system.h5").exists()
    Path("site packages/speakerfuse/bundled/conf/demo.toml").unlink()
    assert "bundled/conf/demo.toml: No such file" in run_shell(script, status=1).stderr


@pytest.mark.long
def test_copied_recipe_runs_with_edited_settings():
    assert run_command("recipe demo --copy", "my copy").stdout == "my copy/recipes/demo/run.sh\n"
    write_file("my copy/conf/demo.toml", "ubm = { components = 4, iterations = 1 }")
    run_preloaded('"my copy/recipes/demo/run.sh" --speakers 8 --systems gmm', blank_plots=True)
    assert "components: 4" in run_command("info exp/demo/gmm/world.h5").stdout
    assert len(read_tsv("exp/demo/results.tsv")) == 18
    assert "already exists" in run_rejected("recipe demo --copy", "my copy")
    assert "kept my copy/conf/demo.toml" in run_command("recipe nist98 --copy", "my copy").stderr


def test_each_recipe_is_listed_and_has_a_usage_message():
    recipe_names = [line.split()[0] for line in run_command("recipe").stdout.splitlines()]
    assert recipe_names == "demo folder king librispeech nist96 nist97 nist98 voxceleb".split()
    for recipe_name in recipe_names:
        help_text = run_shell(f"speakerfuse recipe {recipe_name} --help").stdout
        assert help_text.startswith(f"Usage: speakerfuse recipe {recipe_name}")
        assert f"(default exp/{recipe_name})" in help_text
    assert "Name one of the recipes" in run_rejected("recipe steps", status=2)
