#!/usr/bin/env bash
# Usage: plot_recordings.sh EXP SYSTEM TRAIN TEST TITLE
# Plot the multilateral paper's figure 3 as plots/SYSTEM_TRAIN_TEST_recordings.png: a DET curve for
# each direction with each of a model's two recordings, and one for the fusion of the four.
# Requires multilateral.sh, and two sessions per model.
source "$(dirname -- "$0")/common.sh"
check_argument_count 5 5 "$@"
parse_scoring_arguments "${@:1:4}"
name=multilateral_$condition normalised_dir=$work_dir/normalised
set_test_sessions_option "$test_set"

for recording in 1 2; do
  awk -v n=$recording 'NF && NF != 3 { exit 1 } NF { print $1, $(n + 1) }' \
    <"$work_dir/sessions/$train" >"$normalised_dir/${train}_recording_$recording" ||
    exit_with_error "$exp/maps/$train: each model must have two sessions."
done

curve_arguments=()
for direction in train-test test-train; do
  input_arguments=("$normalised_dir/${name}_$direction.h5")
  [[ $direction == train-test ]] || input_arguments=(--reverse "${input_arguments[0]}")
  for recording in 1 2; do
    curve_name=${name}_${direction}_$recording
    job "$system/fuse_$curve_name" fuse "${input_arguments[@]}" --trials "$trial_list" \
      "${test_sessions_option[@]}" -o "$normalised_dir/$curve_name.h5" \
      --model-sessions "$normalised_dir/${train}_recording_$recording"
    curve_arguments+=("$normalised_dir/$curve_name.h5" --name "$direction, recording $recording")
  done
done
job "$system/det_recordings_$condition" \
  det "${curve_arguments[@]}" "$score_dir/$name.h5" --name multilateral --key "$trial_list" \
  --plot "$exp/plots/${system}_${condition}_recordings.png" \
  --title "$5: $system, $(format_condition "$3" "$4")" >/dev/null
