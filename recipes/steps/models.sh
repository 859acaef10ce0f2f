#!/usr/bin/env bash
# Usage: models.sh EXP SYSTEM SET [MAP]
# Adapt one model per segment of SET, and score the models against the cohort, for Z-norm.
# With MAP, adapt one model per line of maps/MAP instead, under the name pooled_MAP.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 4 "$@"
exp=$1 system=$2 data_set=$3 map_name=${4:-}
model_set=$data_set
if [[ -n $map_name ]]; then
  has_map "$map_name" ||
    exit_with_error "$exp/maps/$map_name is missing. It must list the segments of each ID."
  model_set=pooled_$map_name
fi

set_pool_option "$map_name"
adapt_models "$system" "$model_set" "$data_set" "${pool_option[@]}"
score_cohort "$system" "$model_set"
