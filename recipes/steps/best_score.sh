#!/usr/bin/env bash
# Usage: best_score.sh EXP STREAMS "TRAIN..." "TEST..."
# Write the scoring `asnorm`: the sum of the streams' cosine scores, with adaptive S-norm (AS-norm).
# Requires best_train.sh.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 4 "$@"
exp=$1 conf_dir=$2
find_streams "$conf_dir"
parse_condition_lists "$3" "$4"
cohort_top_count=150 # with fewer, a channel that both sides share causes more errors

# extract_supervectors DATA_SET NAME: write one supervector per line of maps/NAME or, without that
# map, per segment of data/DATA_SET.
extract_supervectors() {
  local stream work_dir
  set_pool_option "$2"
  for stream in "${streams[@]}"; do
    work_dir=$exp/best/$stream
    extract_features "best/${stream}_extract_$1" "$1" "$conf_dir/$stream.toml" "$work_dir/features/$1.h5"
    job "best/${stream}_adapt_$2" adapt "$work_dir/world.h5" "$work_dir/features/$1.h5" \
      "${pool_option[@]}" -o "$work_dir/models/$2.h5"
  done
}

# sum_cosine_scores MODELS SEGMENTS [OPTION...]: write the sum over the streams to
# best/raw/MODELS_SEGMENTS.h5.
sum_cosine_scores() {
  local stream work_dir name=$1_$2 score_files=()
  for stream in "${streams[@]}"; do
    work_dir=$exp/best/$stream
    job "best/${stream}_score_$name" \
      score "$work_dir/models/$1.h5" "$work_dir/models/$2.h5" "${@:3}" -o "$work_dir/raw/$name.h5"
    score_files+=("$work_dir/raw/$name.h5")
  done
  job "best/fuse_$name" fuse "${score_files[@]}" -o "$exp/best/raw/$name.h5"
}

# write_durations TRAIN TEST: write the seconds of speech of each model and test, for calibration.
write_durations() {
  local model_dir=$exp/best/${streams[0]}/models
  mkdir -p -- "$exp/best/durations"
  job "best/durations_$1_$2" info --durations "$model_dir/test_$2.h5" "$model_dir/$1.h5" |
    awk '!seen[$1]++' >"$exp/best/durations/$1_$2"
}

extract_supervectors cohort cohort
for train in "${train_names[@]}"; do
  extract_supervectors enrol "$train"
  sum_cosine_scores "$train" cohort
done
for test in "${test_names[@]}"; do
  extract_supervectors "test_$test" "test_$test"
  sum_cosine_scores cohort "test_$test"
  for train in "${train_names[@]}"; do
    has_trials "$train" "$test" || continue
    print_progress best "$train" "$test"
    sum_cosine_scores "$train" "test_$test" --trials "$(get_trial_list "$train" "$test")"
    write_durations "$train" "$test"
    job "best/asnorm_${train}_$test" \
      znorm "$exp/best/raw/${train}_test_$test.h5" --method as --top "$cohort_top_count" \
      --cohort "$exp/best/raw/${train}_cohort.h5" --test-cohort "$exp/best/raw/cohort_test_$test.h5" \
      -o "$exp/scores/best/asnorm_${train}_$test.h5"
  done
done
