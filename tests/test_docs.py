import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from harness import (
    ROOT,
    SMALL_MODEL_SETTINGS,
    generate_sessions,
    link_files,
    read_rows,
    run_command,
    run_preloaded,
    run_shell,
    write_audio,
    write_file,
    write_rows,
)
from onnx_models import write_network

from speakerfuse.cli.main import run_cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language):
    """Return the concatenated code blocks of `page` that are fenced as `language`."""
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def parse_command_lines(page):
    """Return the argv of each line in the non-Python blocks of `page`, without brackets."""
    blocks = re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    text = "".join(block for language, block in blocks if language != "python")
    text = re.sub(r"\\\n|\n +(?=\[)", " ", text).replace("[OPTION...]", "")
    return [shlex.split(re.sub(r"\[|\](\.\.\.)?", "", line), True) for line in text.splitlines()]


@pytest.fixture
def example_inputs():
    """The audio, score and key files that the examples in README.md and recognising.md read."""
    for speaker_index in range(20):
        write_audio(f"others/{speaker_index}.wav", generate_sessions(100 + speaker_index, [4])[0])
    names = "a", "b", "monday", "friday", "call"
    for name, samples in zip(names, generate_sessions(0, [6] * 5), strict=True):
        write_audio(f"{name}.wav", samples)
    trials = [(i, j) for i in range(6) for j in range(6)]
    write_file("my_scores.txt", "".join(f"m{i} s{j} {(i == j) + i * j / 20}\n" for i, j in trials))
    write_file("my_key.txt", "".join(f"m{i} s{j} {int(i == j)}\n" for i, j in trials))


def run_page_commands(page):
    """Run each `speakerfuse` command of `page`, and return their standard outputs."""
    lines = [argv[1:] for argv in parse_command_lines(page) if argv[:1] == ["speakerfuse"]]
    return [run_command("", *argv).stdout for argv in lines]


def test_readme_commands_run(example_inputs):
    comparison, table = run_page_commands("README.md")
    assert "decision" in comparison
    assert "my_scores.txt" in table
    assert Path("det.png").exists()


def test_recognition_commands_run(example_inputs):
    for name, speaker_index in (("abe", 2), ("bob", 4)):  # of the same sex as ann's recordings
        write_audio(f"{name}.wav", generate_sessions(speaker_index, [6])[0])
        run_command(f"enrol {name} {name}.wav --gallery staff.h5")
    without_cohort, with_cohort, *_, verify_output, identify_output = run_page_commands(
        "docs/recognising.md"
    )
    assert "similarity" in without_cohort
    assert "decision" not in without_cohort
    assert "decision" in with_cohort
    assert "decision" in verify_output
    assert re.findall(r"(?m)^ +\d +(\w+)", identify_output) == ["ann", "abe", "bob"]  # by rank


@pytest.mark.long
def test_command_and_format_examples_run(capsys):
    table = run_preloaded(read_code_blocks("docs/commands.md", "bash")).stdout
    assert [line.split()[0] for line in table.splitlines()[1:4]] == [
        "train_test.h5",
        "bilateral.h5",
        "multilateral.h5",
    ]
    assert Path("det.png").exists()
    exec(
        read_code_blocks("docs/commands.md", "python")
        + read_code_blocks("docs/formats.md", "python"),
        {},
    )
    eer, trial = capsys.readouterr().out.splitlines()
    assert f"{float(eer):.2%}" in run_command("det train_test.h5 --key trials/2s_10").stdout
    assert len(trial.split()) == 3


@pytest.mark.long
def test_recognition_python_example_runs(capsys):
    run_command("prepare demo --exp .")
    # Embed only one of the two cohort segments of each recording.
    for name in ("segments", "utt2spk", "utt2session"):
        path = f"data/cohort/{name}"
        write_rows(path, read_rows(path)[::2])
    # Enrol a second speaker, so that ann is not the only candidate.
    run_command("enrol abe audio/f003-1.wav --gallery staff.h5")
    exec(read_code_blocks("docs/recognising.md", "python"), {})
    llr, decision, name, _ = capsys.readouterr().out.splitlines()
    assert (float(llr) > 0, decision, name) == (True, "same", "ann")


@pytest.mark.long
def test_embedding_examples_run(capsys):
    write_network("network_cache/campplus.onnx")
    script = read_code_blocks("docs/embeddings.md", "bash").replace("download", "download --check")
    assert "whitened.h5" in run_preloaded(script).stdout
    assert Path("vectors.npy").exists()
    exec(read_code_blocks("docs/embeddings.md", "python"), {})
    assert capsys.readouterr().out.startswith("(16,) 0.")


@pytest.mark.long
def test_documented_steps_run_on_a_custom_experiment(exp):
    for name in ("data", "maps", "trials"):
        shutil.copytree(exp / name, f"EXP/{name}")
    for path in ("EXP/conf.toml", "conf/opd.toml", "conf/best/small.toml"):
        write_file(path, SMALL_MODEL_SETTINGS)
    link_files([ROOT / "recipes"])
    shutil.copy(ROOT / "conf/neural.toml", "conf")
    write_network("network_cache/campplus.onnx")
    steps = re.findall(r"(?m)^recipes/steps/.*\n", (ROOT / "docs/recipes.md").read_text())
    script = "".join(steps).replace("--cohort", "--if-enough --cohort")  # six speakers are too few
    stdout = run_preloaded(script.replace("[LABELS]", ""), blank_plots=True).stdout
    reported_systems = set(re.findall(r"(?m)^\S+", stdout))
    assert {"gmm", "hmm", "gmm+hmm", "opd", "best", "neural", "fused"} <= reported_systems
    assert "streams: 1" in run_command("info EXP/system.h5").stdout


def iter_flags(command):
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from parameter.opts
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_flags(subcommand)


def test_command_reference_lists_exactly_the_cli_options():
    documented_flags = set(
        re.findall(r"--[a-z][a-z0-9-]+", (ROOT / "docs/commands.md").read_text())
    )
    assert documented_flags ^ set(iter_flags(run_cli)) == {"-o", "--help", "--version"}


def test_each_command_accepts_its_documented_options():
    for argv in (argv for page in PAGES for argv in parse_command_lines(page)):
        if argv[:1] == ["speakerfuse"] and argv[1] != "recipe":
            command = run_cli.commands[argv[1]]
            command = getattr(command, "commands", {}).get("".join(argv[2:3]), command)
            documented_flags = {
                argument for argument in argv if re.fullmatch(r"--?[a-z-]+", argument)
            }
            assert documented_flags <= set(iter_flags(command)), argv


def test_each_recipe_accepts_its_documented_options():
    lines = "\n".join(shlex.join(argv) for page in PAGES for argv in parse_command_lines(page))
    invocations = set(
        re.findall(r"(?:speakerfuse recipe |recipes/)([a-z]\w+)(?:/run.sh)? (.*)", lines)
    )
    assert {"folder", "librispeech", "nist98", "king"} <= {name for name, _ in invocations}
    for name, options in invocations:
        # Options are parsed in order, so an unrecognised option fails before --help is reached.
        script = ROOT / "recipes" / name / "run.sh"
        assert "Usage" in run_shell(f'"$1" {options} --help', script).stdout


def test_makefile_defines_the_documented_targets():
    documented_targets = re.findall(
        r"(?m)(?:^|`)make ([a-z-]+)", "".join(page.read_text() for page in PAGES)
    )
    targets = re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text())
    assert {"demo", "test"} <= set(documented_targets) <= set(targets)


def test_source_paths_in_methods_page_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|\.sh|/))`", (ROOT / "docs/methods.md").read_text())
    search_roots = ROOT / "speakerfuse/numerics", ROOT / "speakerfuse", ROOT
    assert paths
    assert [
        path for path in paths if not any((root / path).exists() for root in search_roots)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub("[',]", "", heading).replace(" ", "-") for heading in headings]
