#!/usr/bin/env bash
# Usage: bilateral.sh EXP SYSTEM TRAIN TEST
# Sum the scores of the two directions. Requires train_test.sh and test_train.sh.
source "$(dirname -- "$0")/common.sh"
parse_scoring_arguments "$@"

job "$system/fuse_bilateral_$condition" \
  fuse "$score_dir/train-test_$condition.h5" "$score_dir/test-train_$condition.h5" \
  -o "$score_dir/bilateral_$condition.h5"
