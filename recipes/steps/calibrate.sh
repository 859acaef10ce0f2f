#!/usr/bin/env bash
# Usage: calibrate.sh EXP SYSTEM "TRAIN..." "TEST..." [WEIGHTS]
# Write the scoring `calibrated`: log-likelihood ratios from a system's bilateral scores (asnorm for
# best, sum for fused) or, for SYSTEM+SYSTEM, from a trained fusion of those. Requires those scores.
# WEIGHTS is calibration/ of an earlier run on other speakers. Without it, the scores are
# cross-validated by speaker, and weights trained on all trials are written to calibration/.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 5 "$@"
exp=$1 system=$2 weights_dir=${5:-}
IFS=+ read -ra input_systems <<<"$system"
parse_condition_lists "$3" "$4"

for test in "${test_names[@]}"; do
  for train in "${train_names[@]}"; do
    has_trials "$train" "$test" || continue
    condition=${train}_$test score_files=()
    for input_system in "${input_systems[@]}"; do
      scoring=$(run_hook get_calibration_input "$input_system")
      score_files+=("$exp/scores/$input_system/${scoring:-bilateral}_$condition.h5")
    done
    if [[ -n $weights_dir ]]; then
      fuse_options=(--apply "$weights_dir/${system}_$condition.json")
    else
      fuse_options=(--train "$exp/trials/$condition" --speakers "$exp/data/test_$test/utt2spk")
      fuse_options+=(--save "$exp/calibration/${system}_$condition.json")
    fi
    durations=$(run_hook get_durations_file "$system" "$condition")
    [[ -z $durations ]] || fuse_options+=(--durations "$durations")
    job "$system/calibrate_$condition" fuse "${score_files[@]}" "${fuse_options[@]}" \
      -o "$exp/scores/$system/calibrated_$condition.h5"
  done
done
