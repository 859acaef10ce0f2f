import json
import re
from itertools import product
from pathlib import Path

import pytest
from harness import ROOT, read_tsv, run_command, run_rejected, run_shell, write_file

from speakerfuse.reporting.condition_names import _DISPLAY_NAMES, format_condition_name

REPORT_COMMAND = "report -o report.html --row"


@pytest.fixture(autouse=True)
def input_files(scratch_directory):
    write_file("scores", "a x 2\na y 1.5\nb x 0\nb y 1\n")
    write_file("key", "a x 1\na y 0\nb x 0\nb y 1\n")


def test_report_is_self_contained_and_escapes_user_text():
    write_file("notes", "<script>alert(1)</script>\n")
    write_file("attachment.tsv", "<u>\t1\n")
    options = "--notes notes --title <b> --table results.tsv --include <h> attachment.tsv"
    run_command(f"{REPORT_COMMAND} <i>$x$ =sum 1s 3 scores key {options}")
    html = Path("report.html").read_text()
    assert not re.search(r"<(script|i|b|u|h)>", html)
    assert "&lt;script&gt;alert(1)" in html
    assert re.findall(r'(?:src|href)="([^,]*)', html) == ["data:image/png;base64"]
    (metrics,) = json.loads(run_command("det scores --key key --json").stdout)
    assert f">{100 * metrics['eer']:.2f} / {metrics['min_dcf']:.3f}<" in html
    (row,) = read_tsv("results.tsv")
    assert (row["scoring"], float(row["eer"])) == ("'=sum", metrics["eer"])


def test_report_and_recipes_print_condition_display_names_but_tsv_keeps_raw_names():
    result = run_command(f"{REPORT_COMMAND} gmm bilateral 1s 3 scores key --table results.tsv")
    assert re.search(r"^gmm +bilateral +1 session +3 s ", result.stdout, re.MULTILINE)
    html = Path("report.html").read_text()
    assert ">1 session<" in html
    assert ">test 3 s<" in html
    assert ">1s<" not in html
    (row,) = read_tsv("results.tsv")
    assert (row["train"], row["test"]) == ("1s", "3")

    # Every name goes in both columns, so names that are not listed for a column are checked too.
    condition_names = [name for _, name in _DISPLAY_NAMES] + ["10s", "300"]
    conditions = list(product(condition_names, repeat=2))
    script = 'source "$1"\n' + "".join(
        f"format_condition {train_name} {test_name}\n" for train_name, test_name in conditions
    )
    assert run_shell(script, ROOT / "recipes/steps/common.sh").stdout.splitlines() == [
        f"train {format_condition_name('train', train_name)}, "
        f"test {format_condition_name('test', test_name)}"
        for train_name, test_name in conditions
    ]


def test_missing_score_is_rejected_for_key_and_unlabelled_trial_list():
    for key_text in ("a x 1\nc x 0\n", "a x\nc x\n"):
        write_file("key", key_text)
        message = run_rejected(f"{REPORT_COMMAND} gmm bilateral 1s 3 scores key")
        assert "no score for 1 of 2 trials" in message


def test_output_path_equal_to_input_path_is_rejected():
    message = run_rejected(f"{REPORT_COMMAND} gmm bilateral 1s 3 scores key --table key", status=2)
    assert "would be overwritten" in message
