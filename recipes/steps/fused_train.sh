#!/usr/bin/env bash
# Usage: fused_train.sh EXP MODEL CONF
# Train the back end fused/backend.h5 on MODEL's embeddings of chunks of data/background.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 3 "$@"
exp=$1 model=$2 conf=$3
embeddings=$exp/fused/background.h5

embed_data_set fused/embed_background background "$model" "$conf" "$embeddings" --augment
job fused/backend train-backend "$embeddings" --conf "$conf" -o "$exp/fused/backend.h5"
