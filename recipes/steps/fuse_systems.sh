#!/usr/bin/env bash
# Usage: fuse_systems.sh EXP SYSTEM+SYSTEM... "TRAIN..." "TEST..."
# Sum the systems' bilateral scores, and their multilateral scores, into a system of that name.
# Requires all_scorings.sh for each system.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 4 "$@"
exp=$1 fusion=$2
IFS=+ read -ra input_systems <<<"$fusion"
parse_condition_lists "$3" "$4"
((${#input_systems[@]} > 1)) ||
  exit_with_error "expected at least two systems, such as gmm+hmm, not '$fusion'." 2

for train in "${train_names[@]}"; do
  for test in "${test_names[@]}"; do
    for scoring in $(list_scorings "$fusion" "$train" "$test"); do
      name=${scoring}_${train}_$test score_files=()
      for system in "${input_systems[@]}"; do score_files+=("$exp/scores/$system/$name.h5"); done
      job "$fusion/fuse_$name" fuse "${score_files[@]}" -o "$exp/scores/$fusion/$name.h5"
    done
  done
done
