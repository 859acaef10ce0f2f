#!/usr/bin/env bash
# Usage: best_train.sh EXP STREAMS
# Train a supervector extractor, best/NAME/world.h5, for each STREAMS/NAME.toml on augmented
# data/background.
source "$(dirname -- "$0")/common.sh"
check_argument_count 2 2 "$@"
exp=$1 conf_dir=$2
find_streams "$conf_dir"

for stream in "${streams[@]}"; do
  work_dir=$exp/best/$stream conf=$conf_dir/$stream.toml
  features=$work_dir/features/background.h5
  extract_features "best/${stream}_extract_background" background "$conf" "$features" --augment
  job "best/${stream}_world" train-subspace "$features" --conf "$conf" -o "$work_dir/world.h5"
done
