#!/usr/bin/env bash
# Usage: snorm.sh EXP SYSTEM TRAIN TEST
# Apply S-norm to the train-test scores, as the control for bilateral scoring.
# Requires train_test.sh and test_cohort.sh.
source "$(dirname -- "$0")/common.sh"
parse_scoring_arguments "$@"

job "$system/snorm_$condition" znorm "$work_dir/raw/train-test_$condition.h5" --method s \
  --cohort "$work_dir/cohort/pooled_$train.h5" --test-cohort "$work_dir/test_cohort/$test_set.h5" \
  -o "$score_dir/snorm_$condition.h5"
