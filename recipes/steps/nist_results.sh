#!/usr/bin/env bash
# Usage: nist_results.sh EXP "SYSTEM..." "TRAIN..." "TEST..." DECISIONS
# Convert each score file to NIST's format, as nist/SYSTEM/SCORING_TRAIN_TEST.txt. No key is needed.
# DECISIONS gives the fields and thresholds, as conf/nist_decisions does. Requires maps/TRAIN.sexes.
source "$(dirname -- "$0")/common.sh"
check_argument_count 5 5 "$@"
exp=$1 decisions_file=$5
read -ra system_names <<<"$2"
parse_condition_lists "$3" "$4"

# read_decision_setting SYSTEM NAME: print VALUE from the last line `SYSTEM NAME VALUE` of DECISIONS.
read_decision_setting() {
  tr -d '\r' <"$decisions_file" | SYSTEM=$1 NAME=$2 awk '
    $1 == ENVIRON["SYSTEM"] && $2 == ENVIRON["NAME"] { value = $3 }
    END { print value; exit value == "" }' ||
    exit_with_error "$decisions_file has no line '$1 $2 VALUE'."
}

output_files=''
fields=$(read_decision_setting all fields)
for system in "${system_names[@]}"; do
  for train in "${train_names[@]}"; do
    train_code=$(tr '[:lower:]' '[:upper:]' <<<"$train")
    for test in "${test_names[@]}"; do
      for scoring in $(list_scorings "$system" "$train" "$test"); do
        name=$system/${scoring}_${train}_$test
        threshold=$(read_decision_setting "$system" "$scoring")
        job "$system/nist_${name#*/}" convert "$exp/scores/$name.h5" --format nist --fields "$fields" \
          --sexes "$exp/maps/$train.sexes" --condition "$train_code" "$test" --threshold "$threshold" \
          -o "$exp/nist/$name.txt"
        output_files+=$exp/nist/$name.txt$'\n'
      done
    done
  done
done
remove_stale_files "$output_files" "$exp"/nist/*/*_*_*.txt
printf "Result files in NIST's format: %s\n" "$exp/nist"
