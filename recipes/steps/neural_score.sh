#!/usr/bin/env bash
# Usage: neural_score.sh EXP MODEL CONF "TRAIN..." "TEST..."
# Embed the enrolment and test data with MODEL, as for `embed --model`, and write the scoring
# `cosine` of neural.
source "$(dirname -- "$0")/common.sh"
check_argument_count 5 5 "$@"
exp=$1 model=$2 conf=$3
parse_condition_lists "$4" "$5"

embed_data_set neural/embed_enrol enrol "$model" "$conf" "$exp/neural/embeddings/enrol.h5"
for test in "${test_names[@]}"; do
  embeddings=$(get_test_embeddings "$test")
  [[ $embeddings == */enrol.h5 ]] ||
    embed_data_set "neural/embed_test_$test" "test_$test" "$model" "$conf" "$embeddings"
  for train in "${train_names[@]}"; do
    has_trials "$train" "$test" || continue
    print_progress neural "$train" "$test"
    score_embeddings neural "$train" "$test" -o "$exp/scores/neural/cosine_${train}_$test.h5"
  done
done
