#!/usr/bin/env bash
# Usage: opd_identify.sh EXP CONF SET SET
# Run closed-set identification on two speaker sets, fusing each with the weight tuned on the other.
# Requires data/identify_{primary,secondary,test}, maps/identify_SET and trials/identify_SET.
# Writes identification.tsv, a plot of OPD shapes per set, and intermediate files under identify/.
source "$(dirname -- "$0")/common.sh"
check_argument_count 4 4 "$@"
exp=$1 conf=$2
work_dir=$exp/identify

for partition in primary secondary test; do
  extract_features "identify/extract_$partition" "identify_$partition" "$conf" "$work_dir/$partition.h5"
done

for speaker_set in "$3" "$4"; do
  key=$exp/trials/identify_$speaker_set models=$work_dir/models_$speaker_set.h5
  job "identify/train_$speaker_set" train-opd "$work_dir/primary.h5" --task identify -o "$models" \
    --validation "$work_dir/secondary.h5" --pool "$exp/maps/identify_$speaker_set" --conf "$conf"
  for measure in baseline primary opd; do
    job "identify/score_${measure}_$speaker_set" score "$models" "$work_dir/test.h5" \
      --trials "$key" --measure $measure -o "$work_dir/${measure}_$speaker_set.h5"
  done
  job "identify/alpha_$speaker_set" fuse "$work_dir"/{primary,opd}_"$speaker_set.h5" --key "$key" \
    --criterion accuracy --save-alpha "$work_dir/alpha_$speaker_set" >/dev/null
  awk '$3 == "target" { print $2, $2 }' <"$key" >"$work_dir/tests_$speaker_set"
  job "identify/shapes_$speaker_set" opd-shapes "$models" "$work_dir/test.h5" \
    --pool "$work_dir/tests_$speaker_set" --plot "$exp/plots/identify_shapes_$speaker_set.png" \
    >"$work_dir/oddness_$speaker_set.tsv"
done

# evaluate_speaker_set SET TUNING_SET: print the accuracy table of SET, fused with the weight of
# TUNING_SET.
evaluate_speaker_set() {
  job "identify/fuse_$1" fuse "$work_dir"/{primary,opd}_"$1.h5" --alpha "$(<"$work_dir/alpha_$2")" \
    -o "$work_dir/fused_$1.h5"
  job "identify/confusions_$1" rank "$work_dir/fused_$1.h5" --key "$exp/trials/identify_$1" \
    --confusions >"$work_dir/confusions_$1.tsv"
  job "identify/rank_$1" rank "$work_dir"/{baseline,primary,opd,fused}_"$1.h5" --tsv \
    --name={baseline,primary,opd,fused} --key "$exp/trials/identify_$1" |
    SET=$1 awk '{ print (NR == 1 ? "set" : ENVIRON["SET"]) "\t" $0 }' | sed '1s/name/scoring/'
}
{
  evaluate_speaker_set "$3" "$4"
  evaluate_speaker_set "$4" "$3" | tail -n +2
} >"$exp/identification.tsv.partial"
mv -- "$exp/identification.tsv.partial" "$exp/identification.tsv"

printf '\nIdentification\n%-4s %-9s %10s\n' set scoring 'accuracy %'
LC_ALL=C awk 'NR > 1 { printf "%-4s %-9s %10.1f\n", $1, $2, 100 * $3 }' <"$exp/identification.tsv"
printf 'Table: %s\n' "$exp/identification.tsv"
