#!/usr/bin/env bash
# Usage: all_scorings.sh EXP SYSTEM "TRAIN..." "TEST..."
# Run every scoring of the multilateral paper, and the S-norm control, for every condition.
# Requires the features and SYSTEM/world.h5.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 4 "$@"
exp=$1 system=$2
parse_condition_lists "$3" "$4"

share_server
"$steps_dir/all_models.sh" "$@"
for test in "${test_names[@]}"; do
  for train in "${train_names[@]}"; do
    print_progress "$system" "$train" "$test"
    for scoring in $(list_scorings "$system" "$train" "$test"); do
      "$steps_dir/${scoring//-/_}.sh" "$exp" "$system" "$train" "$test"
    done
  done
done
