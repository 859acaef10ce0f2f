import math

import numpy as np
import pytest

from speakerfuse.numerics.scores.outlier import compute_outlier_llr
from speakerfuse.recognition.decisions import DecisionRule
from speakerfuse.recognition.llrs import Doubt


@pytest.mark.parametrize(
    ("threshold", "llr", "expected_decision", "expected_reason"),
    [
        (2.3, 2.4, "same", None),
        (2.3, 2.2, "inconclusive", "favours one speaker"),
        (2.3, 0.1, "inconclusive", "favours one speaker"),
        (2.3, -0.1, "different", None),
        (-2, -1, "inconclusive", "favours different speakers"),
        (-2, -3, "different", None),
        (-2, 0.1, "same", None),
        (9, 20, "inconclusive", "beyond what the calibration"),
        (-9, -20, "inconclusive", "beyond what the calibration"),
    ],
)
def test_decision_needs_the_threshold_and_the_evidence(
    threshold, llr, expected_decision, expected_reason
):
    decision, reason = DecisionRule(threshold, (-4, 8)).decide_trial(
        llr, llr, Doubt.NONE, ("a", "b")
    )
    assert decision == expected_decision
    assert expected_reason in reason if expected_reason else reason is None


def test_unconfirmed_match_names_the_check_and_the_network():
    decision, reason = DecisionRule(2.3, (-4, 8)).decide_trial(0, 7, Doubt.UNCONFIRMED, ("a", "b"))
    assert decision == "inconclusive"
    assert "channel check" in reason
    assert "speakerfuse download" in reason


@pytest.mark.parametrize("gallery_size", [20, 5000])
@pytest.mark.parametrize("distribution", ["normal", "exponential"])
def test_outlier_llr_rarely_favours_the_best_non_target(gallery_size, distribution):
    galleries = getattr(np.random.default_rng(0), distribution)(size=(500, gallery_size))
    assert np.mean([compute_outlier_llr(scores) > math.log(5) for scores in galleries]) < 0.035
    assert compute_outlier_llr(np.append(galleries[0], 25)) > math.log(5)


def test_best_of_many_speakers_is_unknown_below_the_log_of_their_number():
    rule = DecisionRule(math.log(500), (-4, 12), math.log(100))
    decisions = [rule.decide_trial(llr, llr, Doubt.NONE, ("a", "b"))[0] for llr in (4, 5, 7)]
    assert decisions == ["different", "inconclusive", "same"]
