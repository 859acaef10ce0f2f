#!/usr/bin/env bash
# Usage: train_test.sh EXP SYSTEM TRAIN TEST
# Score the conventional direction: enrolment models against the test speech, with Z-norm.
# Requires models.sh for the enrolment set, with the map TRAIN.
source "$(dirname -- "$0")/common.sh"
parse_scoring_arguments "$@"
name=train-test_$condition

set_pool_option "$test_set"
run_configured_job "$system/score_$name" \
  score "$work_dir/models/pooled_$train.h5" "$exp/features/$test_set.h5" --trials "$trial_list" \
  "${pool_option[@]}" -o "$work_dir/raw/$name.h5"
job "$system/znorm_$name" \
  znorm "$work_dir/raw/$name.h5" --cohort "$work_dir/cohort/pooled_$train.h5" -o "$score_dir/$name.h5"
