#!/usr/bin/env bash
# Usage: multilateral.sh EXP SYSTEM TRAIN TEST
# Score both directions between every enrolment session and every test recording of a trial, with
# Z-norm. Requires models.sh, without a map, for the test set.
source "$(dirname -- "$0")/common.sh"
parse_scoring_arguments "$@"
name=multilateral_$condition
session_models=sessions_$train session_map=$work_dir/sessions/$train.pool
set_test_sessions_option "$test_set"
trial_options=(--trials "$trial_list" --model-sessions "$work_dir/sessions/$train")
trial_options+=("${test_sessions_option[@]}")

# score_direction DIRECTION MODEL_SET DATA_SET [OPTION...]
score_direction() {
  run_configured_job "$system/score_${name}_$1" \
    score "$work_dir/models/$2.h5" "$exp/features/$3.h5" "${trial_options[@]}" "${@:4}" \
    -o "$work_dir/raw/${name}_$1.h5"
  job "$system/znorm_${name}_$1" \
    znorm "$work_dir/raw/${name}_$1.h5" --cohort "$work_dir/cohort/$2.h5" \
    -o "$work_dir/normalised/${name}_$1.h5"
}

group_sessions "$system" "$train"
adapt_models "$system" "$session_models" enrol --pool "$session_map"
score_cohort "$system" "$session_models"
score_direction train-test "$session_models" "$test_set"
score_direction test-train "$test_set" enrol --reverse --pool "$session_map"
job "$system/fuse_$name" fuse "$work_dir/normalised/${name}_train-test.h5" \
  --reverse "$work_dir/normalised/${name}_test-train.h5" "${trial_options[@]}" -o "$score_dir/$name.h5"
