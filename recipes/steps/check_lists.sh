#!/usr/bin/env bash
# Usage: check_lists.sh EXP "TRAIN..." "TEST..."
# Reject lists that are inconsistent or leak evaluation data, and write warnings for the report to
# EXP/cautions.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 3 "$@"
exp=$1
parse_condition_lists "$2" "$3"

check_options=()
for data_set in background opd_background; do
  [[ ! -d $exp/data/$data_set ]] || check_options+=(--background "$exp/data/$data_set")
done
for train in "${train_names[@]}"; do
  for test in "${test_names[@]}"; do
    if has_trials "$train" "$test"; then
      trial_list=$(get_trial_list "$train" "$test")
      check_options+=(--condition "$exp/maps/$train" "$exp/data/test_$test" "$trial_list")
    else
      echo "  there is no trials/${train}_$test, so that condition is skipped" >&2
    fi
  done
done
job check_lists prepare check --enrol "$exp/data/enrol" --cohort "$exp/data/cohort" \
  "${check_options[@]}" -o "$exp/cautions"
