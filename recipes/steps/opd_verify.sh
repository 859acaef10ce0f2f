#!/usr/bin/env bash
# Usage: opd_verify.sh EXP CONF "TRAIN..." "TEST..." [ALPHAS]
# Run OPD verification on features extracted with CONF. Writes the scorings baseline, opd and fused.
# ALPHAS is the fusion weight, or a directory with one weight per condition: opd/alphas of an earlier
# run on other speakers. Without it, the weight is cross-validated by speaker.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 5 "$@"
exp=$1 conf=$2 alphas=${5:-}
parse_condition_lists "$3" "$4"
work_dir=$exp/opd
score_dir=$exp/scores/opd
background_set=background
[[ ! -d $exp/data/opd_background ]] || background_set=opd_background
alpha_dir=''
[[ $alphas =~ ^[0-9.e-]*$ ]] || alpha_dir=$alphas

# print_settings CONF: print every setting, without the line that names the file.
print_settings() {
  speakerfuse info -- "$1" | tail -n +2
}

validate_alpha_dir() {
  local test name
  for test in "${test_names[@]}"; do
    for name in conf.toml "${train_names[@]/%/_$test}"; do
      [[ -f $alpha_dir/$name ]] ||
        exit_with_error "$alpha_dir/$name is missing. Copy opd/alphas from a development run."
    done
  done
  [[ $(print_settings "$conf") == "$(print_settings "$alpha_dir/conf.toml")" ]] || exit_with_error \
    "$alpha_dir was tuned for other settings than $conf. Copy opd/alphas from a run with these settings."
}

# score_condition TRAIN TEST
score_condition() {
  local condition=$1_$2 models=$work_dir/models/$1.h5 features=$work_dir/features/test_$2.h5
  local trial_list measure alpha_options
  trial_list=$(get_trial_list "$@")
  print_progress opd "$@"
  for measure in baseline primary opd; do
    job "opd/score_${measure}_$condition" score "$models" "$features" \
      --trials "$trial_list" --measure $measure -o "$score_dir/${measure}_$condition.h5"
  done
  if [[ -n $alpha_dir ]]; then
    alpha_options=(--alpha "$(<"$alpha_dir/$condition")")
  elif [[ -n $alphas ]]; then
    alpha_options=(--alpha "$alphas")
  else
    job "opd/speakers_$condition" info --ids "$models" "$features" |
      cut -f1,2 >"$work_dir/speakers_$condition"
    alpha_options=(--key "$trial_list" --speakers "$work_dir/speakers_$condition")
    alpha_options+=(--save-alpha "$work_dir/alphas/$condition")
  fi
  job "opd/fuse_$condition" fuse "$score_dir"/{primary,opd}_"$condition.h5" "${alpha_options[@]}" \
    -o "$score_dir/fused_$condition.h5"
}

[[ -z $alpha_dir ]] || validate_alpha_dir
for data_set in "$background_set" enrol "${test_names[@]/#/test_}"; do
  extract_features "opd/extract_$data_set" "$data_set" "$conf" "$work_dir/features/$data_set.h5"
done
for train in "${train_names[@]}"; do
  job "opd/train_$train" train-opd "$work_dir/features/enrol.h5" --task verify --conf "$conf" \
    --background "$work_dir/features/$background_set.h5" --pool "$exp/maps/$train" \
    -o "$work_dir/models/$train.h5"
  for test in "${test_names[@]}"; do
    if has_trials "$train" "$test"; then score_condition "$train" "$test"; fi
  done
done
[[ -n $alphas ]] || cat -- "$conf" >"$work_dir/alphas/conf.toml"
