#!/usr/bin/env bash
# Usage: all_models.sh EXP SYSTEM "TRAIN..." "TEST..."
# Adapt the enrolment, test and cohort models that the scoring steps read, and compute their cohort
# scores. Requires the features and SYSTEM/world.h5.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 4 "$@"
exp=$1 system=$2
parse_condition_lists "$3" "$4"

share_server
for train in "${train_names[@]}"; do
  group_sessions "$system" "$train"
  "$steps_dir/models.sh" "$exp" "$system" enrol "$train"
done
"$steps_dir/test_cohort.sh" "$exp" "$system" "${test_names[@]}"
for test_set in "${test_names[@]/#/test_}"; do
  "$steps_dir/models.sh" "$exp" "$system" "$test_set"
  if has_map "$test_set"; then "$steps_dir/models.sh" "$exp" "$system" "$test_set" "$test_set"; fi
done
