#!/usr/bin/env bash
# Usage: fused_score.sh EXP "TRAIN..." "TEST..."
# Write two scorings of fused: `backend`, the network's embeddings under the trained back end, and
# `sum`, which adds best's scores. Requires fused_train.sh, neural_score.sh and best_score.sh.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 3 "$@"
exp=$1 score_dir=$1/scores/fused
parse_condition_lists "$2" "$3"
# Both were chosen on LibriSpeech's dev fold. The weight is relative to a cosine. A channel that the
# cohort lacks raises all of best's scores above the limit, which leaves the network to decide.
best_weight=0.015 best_max_score=6

for test in "${test_names[@]}"; do
  for train in "${train_names[@]}"; do
    has_trials "$train" "$test" || continue
    condition=${train}_$test
    score_embeddings fused "$train" "$test" --backend "$exp/fused/backend.h5" \
      -o "$score_dir/backend_$condition.h5"
    job "fused/sum_$condition" \
      fuse "$score_dir/backend_$condition.h5" "$exp/scores/best/asnorm_$condition.h5" \
      --weights "1,$best_weight" --max-scores "inf,$best_max_score" -o "$score_dir/sum_$condition.h5"
  done
done
