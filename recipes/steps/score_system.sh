#!/usr/bin/env bash
# Usage: score_system.sh EXP "TRAIN..." "TEST..."
# Write the scoring `calibrated` of `system`: the LLRs that `compare` gives with EXP/system.h5.
# This embeds the audio again, so it uses only the first TRAIN and the middle TEST.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 3 "$@"
exp=$1 score_dir=$1/scores/system
parse_condition_lists "$2" "$3"
train=${train_names[0]} test=${test_names[${#test_names[@]} / 2]}
output=$score_dir/calibrated_${train}_$test.h5
shopt -s nullglob

# Streams without a cohort give no LLR.
description=$(speakerfuse info "$exp/system.h5")
if has_trials "$train" "$test" && [[ $description != *'cohort: 0'* || $description == *'streams: 0'* ]]; then
  job "system/score_${train}_$test" compare --system "$exp/system.h5" --skip-bad \
    --data "$exp/data/enrol" --data "$exp/data/test_$test" --pool "$exp/maps/$train" \
    --trials "$exp/trials/${train}_$test" -o "$output" ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
  remove_stale_files "$output"$'\n' "$score_dir"/calibrated_*.h5
else
  remove_stale_files '' "$score_dir"/calibrated_*.h5
fi
