import fuzz
import pytest

from speakerfuse.errors import InputError


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_fuzzer_seeds_are_valid_input(target):
    for seed in fuzz.generate_seeds(target):
        assert fuzz.run_target(target, seed)


FINDINGS = {
    "deep-nesting": ("settings", b"\0a = " + b"[" * 2000),
    "huge-integer": ("settings", b"\0a = " + b"1" * 5000),
    "float-overflow": ("settings", b"\0[front_end]\nframe_ms = " + b"1" * 400),
    "list-as-like-value": ("settings", b"\3[a]\nlike = [1]"),
    "end-time-overflow": ("phones", b"\0r 1 1e308 1e308 a"),
    "overlong-frame-length": (
        "phones",
        b"\0MillisecondsPerFrame:" + b"1" * 200_000 + b"x\nEND OF HEADER",
    ),
    "overlong-duration": (
        "corpora",
        b"\1" + b"".join(b"a %s b c d e f g h i\n" % duration for duration in (b"3", b"1" * 5000)),
    ),
    "huge-field-width": ("corpora", b"\2{sex}{duration}{segment:99999999999}"),
    "zero-field-width": ("corpora", b"\2{sex:0}{duration}{segment}"),
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_each_past_finding_is_rejected(finding):
    with pytest.raises(InputError):
        fuzz.run_target(*FINDINGS[finding])


@pytest.mark.parametrize("wildcards", [b"*" * 99, b"**/" * 99], ids=["file-names", "directories"])
def test_repeated_wildcards_do_not_cause_exponential_backtracking(wildcards):
    assert fuzz.run_target("corpora", b"\2" + wildcards + b"{sex}/{duration}/{segment}.wav") == []


def test_fixed_width_duration_matches_only_digits():
    assert fuzz.run_target("corpora", b"\2{sex}/{duration:3}/{segment}.wav") == []


def test_manifest_entry_with_overlong_name_is_reported_as_missing():
    assert fuzz.run_target("corpora", b"\4demo\n- " + b"a" * 300)[2] == ["a" * 300]
