#!/usr/bin/env bash
# Usage: test_cohort.sh EXP SYSTEM TEST...
# Score models of the cohort against each test set, for S-norm.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 unlimited "$@"
exp=$1 system=$2
work_dir=$exp/$system

adapt_models "$system" cohort cohort
for test in "${@:3}"; do
  set_pool_option "test_$test"
  run_configured_job "$system/test_cohort_$test" \
    score "$work_dir/models/cohort.h5" "$exp/features/test_$test.h5" --impostors \
    "${pool_option[@]}" -o "$work_dir/test_cohort/test_$test.h5"
done
