#!/usr/bin/env bash
# Usage: results.sh EXP "SYSTEM..." "TRAIN..." "TEST..." TITLE [--add-calibrated] [OPTION...]
# Write results.tsv, a DET plot per system and condition, and report.html, and print the table.
# Each key trials/TRAIN_TEST.SUBSET is evaluated too, in results_by_subset.tsv.
# --add-calibrated adds the gmm and hmm scores of calibrate.sh. Other options are passed to `report`.
source "$(dirname -- "$0")/common.sh"
check_argument_count 5 unlimited "$@"
exp=$1 title=$5
read -ra system_names <<<"$2"
parse_condition_lists "$3" "$4"
report_options=() should_add_calibrated=false
shift 5
if [[ ${1:-} == --add-calibrated ]]; then should_add_calibrated=true && shift; fi
shopt -s nullglob
current_plots=$(printf '%s\n' "$@")$'\n' # the options may name plots to include

for system in "${system_names[@]}"; do
  for train in "${train_names[@]}"; do
    for test in "${test_names[@]}"; do
      plot_stem=$exp/plots/${system}_${train}_$test
      scorings=$(list_scorings "$system" "$train" "$test")
      [[ -z $scorings ]] || current_plots+=$plot_stem.png$'\n'
      if [[ $scorings == *bilateral* ]] && $should_add_calibrated; then scorings+=' calibrated'; fi
      if [[ $scorings == *calibrated ]]; then
        current_plots+=$(printf '%s\n' "$plot_stem"_{tippett,histogram,bayes_error}.png)$'\n'
      fi
      for scoring in $scorings; do
        report_options+=(--row "$system" "$scoring" "$train" "$test")
        report_options+=("$exp/scores/$system/${scoring}_${train}_$test.h5" "$exp/trials/${train}_$test")
      done
    done
  done
done
report_options+=("$@")
((${#report_options[@]})) ||
  exit_with_error "$exp has no trials and scores for any of the requested conditions."

subset_options=()
for train in "${train_names[@]}"; do
  for test in "${test_names[@]}"; do
    for key in "$exp/trials/${train}_$test".*; do
      [[ ! $key =~ (\.bak|\.orig|\.old|~)$ ]] || continue
      subset_options+=(--subset "$train" "$test" "${key##*.}" "$key")
    done
  done
done
subset_table=$exp/results_by_subset.tsv
if ((${#subset_options[@]})); then
  report_options+=("${subset_options[@]}" --subset-table "$subset_table")
else
  rm -f -- "$subset_table"
fi
for data_dir in "$exp"/data/*/; do report_options+=(--data "$data_dir"); done
for notes_file in "$exp"/{notes,cautions}; do
  [[ ! -f $notes_file ]] || report_options+=(--notes "$notes_file")
done
for plot_prefix in "${all_systems[@]}" gmm+hmm identify system; do
  remove_stale_files "$current_plots" "$exp/plots/$plot_prefix"_*_*.png
done

echo
job report report "${report_options[@]}" --title "$title" --table "$exp/results.tsv" \
  --plots "$exp/plots" -o "$exp/report.html"
echo
(($(wc -l <"$exp/results.tsv") < 2)) || printf 'Table:  %s\n' "$exp/results.tsv"
[[ ! -f $subset_table ]] || printf '        %s\n' "$subset_table"
printf 'Report: %s\n' "$exp/report.html"
