#!/usr/bin/env bash
# Usage: extract.sh EXP SET... [OPTION...]
# Extract each data/SET to features/SET.h5. Options, such as --channel 1, are passed to `extract`.
source "$(dirname -- "$0")/common.sh"
check_argument_count 2 unlimited "$@"
exp=$1
shift
data_sets=()
while (($#)) && [[ $1 != --* ]]; do
  data_sets+=("$1")
  shift
done

for data_set in "${data_sets[@]}"; do
  run_configured_job "extract_$data_set" extract "$exp/data/$data_set" \
    -o "$exp/features/$data_set.h5" "$@" ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
done
