#!/usr/bin/env bash
# Usage: test_train.sh EXP SYSTEM TRAIN TEST
# Score the reverse direction: test models against the enrolment speech, with Z-norm.
# Requires models.sh for the test set.
source "$(dirname -- "$0")/common.sh"
parse_scoring_arguments "$@"
name=test-train_$condition
test_models=$test_set
if has_map "$test_set"; then test_models=pooled_$test_set; fi

set_pool_option "$train"
run_configured_job "$system/score_$name" \
  score "$work_dir/models/$test_models.h5" "$exp/features/enrol.h5" --trials "$trial_list" --reverse \
  "${pool_option[@]}" -o "$work_dir/raw/$name.h5"
job "$system/znorm_$name" znorm "$work_dir/raw/$name.h5" \
  --cohort "$work_dir/cohort/$test_models.h5" -o "$work_dir/normalised/$name.h5"
job "$system/swap_$name" fuse --reverse "$work_dir/normalised/$name.h5" -o "$score_dir/$name.h5"
