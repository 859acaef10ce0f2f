import json
from collections import Counter
from pathlib import Path

import h5py
import pytest
import reference
from harness import parse_scores, read_features, run_command, run_preloaded

from speakerfuse.corpora.protocol import Protocol, write_experiment

BILATERAL_SCRIPT = """
for set in background cohort enrol test_30; do speakerfuse extract data/$set -o $set.h5; done
speakerfuse train-ubm background.h5 -o ubm.h5
speakerfuse adapt ubm.h5 enrol.h5 --pool maps/1s -o enrol_models.h5
speakerfuse adapt ubm.h5 test_30.h5 -o test_models.h5
speakerfuse score enrol_models.h5 cohort.h5 --impostors -o enrol_cohort.h5
speakerfuse score test_models.h5 cohort.h5 --impostors -o test_cohort.h5
speakerfuse score enrol_models.h5 test_30.h5 --trials trials/1s_30 | tee raw |
  speakerfuse znorm - --cohort enrol_cohort.h5 -o train_test.h5
speakerfuse score test_models.h5 enrol.h5 --pool maps/1s --trials trials/1s_30 --reverse |
  speakerfuse znorm - --cohort test_cohort.h5 -o test_train.h5
speakerfuse fuse train_test.h5 --reverse test_train.h5 -o bilateral.h5
speakerfuse fuse --reverse test_train.h5 -o swapped.h5
"""


@pytest.mark.long
def test_bilateral_scoring_outperforms_both_directions(real_sessions):
    """Speakers with one session form the background set, and the others the evaluation set."""
    session_counts = Counter(session.speaker for session in real_sessions)
    background = [session for session in real_sessions if session_counts[session.speaker] == 1]
    evaluation = [session for session in real_sessions if session_counts[session.speaker] > 1]
    write_experiment(Path(), Protocol(30, 60, (30,), 1), background, evaluation)
    run_preloaded(BILATERAL_SCRIPT)

    det_command = "det train_test.h5 swapped.h5 bilateral.h5 --key trials/1s_30 --json"
    train_test, test_train, bilateral = json.loads(run_command(det_command).stdout)
    assert bilateral["targets"] > 300
    assert bilateral["eer"] < min(0.06, train_test["eer"], test_train["eer"])
    assert bilateral["min_dcf"] < min(train_test["min_dcf"], test_train["min_dcf"])

    with h5py.File("ubm.h5") as file:
        ubm = [file["world"][name][()] for name in ("weights", "means", "variances")]
    enrolment_features, test_features = read_features("enrol.h5"), read_features("test_30.h5")
    for (model, test), score in list(parse_scores(Path("raw").read_text()).items())[::2000]:
        means = reference.compute_map_means(*ubm, enrolment_features[f"{model}-enrol"])
        assert score == pytest.approx(
            reference.compute_mean_llr(*ubm, means, test_features[test]), abs=1e-5
        )
