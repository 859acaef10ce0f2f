#!/usr/bin/env bash
# Usage: run.sh --corpus DIR --pattern PATTERN [OPTION...]
# The OPD paper's closed-set identification on KING (LDC95S22).
# See docs/nist.md.
#
#   --corpus DIR      the release, or a Kaldi data directory with one segment per session
#   --pattern TEXT    the path suffix of one channel's files, such as 'wb/w{session}_{speaker}.wav'
#   --table FILE      supplies the pattern if --pattern is not given (default conf/king.toml)
#   --speakers LIST   the comma-separated speakers of set `a` (default: the first 19)
source "$(dirname -- "$0")/../steps/recipe.sh"

all_systems=(opd)
systems=opd
conf=''
pattern=''
table=$root_dir/conf/king.toml
speakers=''
identification_sets=(a b)
parse_options "corpus pattern table speakers systems opd_conf channel skip_bad allow_commands" "$@"
require_corpus
apply_shared_options

if should_run_stage 1 "lists"; then
  set_audio_options
  job prepare prepare king --corpus "$corpus" --table "$table" --exp "$exp" "${audio_options[@]}" \
    ${pattern:+--pattern "$pattern"} ${speakers:+--speakers "$speakers"}
fi
load_prepared_experiment king

# OPD extracts its features in stage 4 and has no background model, so there is no stage 2 or 3.
if should_run_stage 4 "speaker models and scores"; then
  "$steps_dir/opd_identify.sh" "$exp" "$opd_conf" "${identification_sets[@]}"
fi

if should_run_stage 5 "results"; then
  add_identification_to_report
  "$steps_dir/results.sh" "$exp" '' '' '' KING "${report_options[@]}"
fi
