#!/usr/bin/env bash
# Usage: train_hmm.sh EXP [LABELS [DATA]]
# Train the HMM system's background model, hmm/world.h5, on features/background.h5.
# LABELS is a file or directory of phone labels for part of that speech, or for the additional
# speech in DATA.
source "$(dirname -- "$0")/common.sh"
check_argument_count 1 3 "$@"
exp=$1 labels=${2:-} labelled_data=${3:-}
feature_files=("$exp/features/background.h5")

if [[ -n $labelled_data ]]; then
  feature_files+=("$exp/features/labelled.h5")
  run_configured_job extract_labelled extract "$labelled_data" --skip-bad -o "${feature_files[1]}"
fi
run_configured_job hmm/world \
  train-hmm "${feature_files[@]}" ${labels:+--labels "$labels"} -o "$exp/hmm/world.h5"
