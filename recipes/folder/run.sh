#!/usr/bin/env bash
# Usage: run.sh --corpus DIR [OPTION...]
# A complete experiment on your recordings, and a system file for compare, verify and identify.
# Stage 1 writes lists and a settings.toml sized to the corpus under --exp; you can edit them and
# run again. --conf overrides settings.toml. See docs/own-recordings.md.
#
#   --corpus DIR      <speaker>/<file> or <speaker>/<session>/<file>, or a Kaldi data directory
source "$(dirname -- "$0")/../steps/recipe.sh"

systems=gmm,best
conf=''
opd_conf=''
min_cross_validation_speakers=15 # with fewer, cross-validated calibration can double the error rate
add_network_systems
parse_options "corpus trains tests channel skip_bad allow_commands $system_options" "$@"
require_corpus
apply_shared_options

# Write system.h5, on the network if it runs, and add that file's own scores to the report.
pack_and_validate_system() {
  local best_file=system.h5 cohort_options=(--if-enough --cohort "$exp/data/cohort")
  local calibration_options=(--apply "$root_dir/conf/calibration/system.json") can_validate=false
  report_options=()
  if is_selected neural && [[ $model == campplus ]]; then
    # Galleries may depend on the file of an earlier run without the network.
    if [[ -f $exp/system.h5 && ! -f $exp/done/neural/pack.json ]]; then
      mv -- "$exp/system.h5" "$exp/system_best.h5"
    fi
    job neural/pack pack campplus "${cohort_options[@]}" -o "$exp/system.h5" \
      ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
    best_file=system_best.h5 can_validate=true
  fi
  if is_selected best; then
    if [[ $best_conf -ef $root_dir/conf/best ]]; then
      can_validate=true
    else # the shipped weights do not apply, and weights from the trial speakers cannot be validated on them
      calibration_options=(--train "$exp/data/enrol" --train "$exp/data/test_${test_names[${#test_names[@]} - 1]}")
    fi
    "$steps_dir/pack.sh" "$exp" "$best_conf" "$best_file" "${cohort_options[@]}" \
      "${calibration_options[@]}" >/dev/null
    if ! $can_validate; then
      sed -n 's/^calibrated on/system.h5 was &/p' "$exp/log/best/pack_system.h5.log" >"$exp/system_notes"
      report_options=(--notes "$exp/system_notes")
    fi
  fi
  if $can_validate; then
    "$steps_dir/score_system.sh" "$exp" "$trains" "$tests"
    # The system's VAD rejects some segments that the other systems score.
    reported_systems+=(system) report_options=(--skip-missing)
  fi
}

if should_run_stage 1 "speakers, sessions and lists"; then
  set_audio_options
  job prepare prepare folder --corpus "$corpus" --exp "$exp" "${audio_options[@]}"
fi
load_prepared_experiment folder "$exp/settings.toml"
opd_conf=${opd_conf:-$exp/conf.toml}
select_conditions

if has_frame_systems && should_run_stage 2 "features"; then
  "$steps_dir/extract.sh" "$exp" "${data_sets[@]}"
fi

# steps/systems.sh defines each system's hooks: train, score, calibrate and pack.
if should_run_stage 3 "background models"; then
  run_system_hooks train
fi

if should_run_stage 4 "speaker models and scores"; then
  run_system_hooks score
fi

if should_run_stage 5 "results"; then
  combine_systems
  speaker_count=$(awk '{ print $2 }' <"$exp/data/enrol/utt2spk" | sort -u | wc -l)
  if ((speaker_count < min_cross_validation_speakers)); then
    run_system_hooks calibrate pretrained
  else
    run_system_hooks calibrate cross-validation
  fi
  pack_and_validate_system
  title=$(basename -- "$(CDPATH='' cd -- "$corpus" && pwd)")
  "$steps_dir/results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" "$title" \
    "${report_options[@]}"
  [[ ! -f $exp/system.h5 ]] || printf 'System: %s\n' "$exp/system.h5"
fi
