#!/usr/bin/env bash
# Usage: apply_calibration.sh EXP SYSTEM "TRAIN..." "TEST..." WEIGHTS
# Write the scoring `calibrated` of best or fused with pretrained weights, so without a key.
# WEIGHTS is calibration/ of a LibriSpeech dev run with the same settings, or '' if there is none.
# A condition that is missing from WEIGHTS falls back to the weights for 1 session, and then to
# those for 1 session and 10 s.
source "$(dirname -- "$0")/common.sh"
check_argument_count 5 5 "$@"
exp=$1 system=$2 weights_dir=$5
parse_condition_lists "$3" "$4"
scoring=$(run_hook get_calibration_input "$system")

for test in "${test_names[@]}"; do
  for train in "${train_names[@]}"; do
    has_trials "$train" "$test" || continue
    condition=${train}_$test
    llr_file=$exp/scores/$system/calibrated_$condition.h5
    weights_file=$weights_dir/${system}_$condition.json
    [[ -f $weights_file ]] || weights_file=$weights_dir/${system}_1s_$test.json
    [[ -f $weights_file ]] || weights_file=$weights_dir/${system}_1s_10.json
    if [[ -n $weights_dir && -f $weights_file ]]; then
      durations=$(run_hook get_durations_file "$system" "$condition")
      job "$system/calibrate_$condition" \
        calibrate "$exp/scores/$system/${scoring}_$condition.h5" --apply "$weights_file" \
        ${durations:+--durations "$durations"} -o "$llr_file"
    else
      echo "  $system is not calibrated for $(format_condition "$train" "$test"):" \
        "no weights match its settings" >&2
      rm -f -- "$llr_file"
    fi
  done
done
