#!/usr/bin/env bash
# Usage: run.sh --corpus DIR [OPTION...]
# NIST's 1997 speaker recognition evaluation (LDC99S80).
# Trains on one session (1s), one handset (1h) and two handsets (2h). See docs/nist.md.
#
source "$(dirname -- "$0")/../steps/nist.sh"

release=nist97 title="NIST 1997"
parse_options "$nist_options" "$@"
apply_nist_options

if should_run_stage 1 "lists"; then
  prepare_nist_corpus "$release"
fi
load_prepared_experiment "$release"
select_conditions

if has_frame_systems && should_run_stage 2 "features"; then
  "$steps_dir/extract.sh" "$exp" "${data_sets[@]}"
fi

# steps/systems.sh defines each system's hooks: train, score, calibrate and pack.
if should_run_stage 3 "background models"; then
  run_system_hooks train
fi

if should_run_stage 4 "speaker models and scores"; then
  # The multilateral paper, with gmm and hmm. One server process runs all of these short jobs.
  share_server
  for system in "${selected_frame_systems[@]}"; do
    "$steps_dir/all_models.sh" "$exp" "$system" "$trains" "$tests"
    for test in "${test_names[@]}"; do
      for train in "${train_names[@]}"; do
        has_trials "$train" "$test" || continue
        print_progress "$system" "$train" "$test"
        "$steps_dir/train_test.sh" "$exp" "$system" "$train" "$test" # enrolment models, test speech
        "$steps_dir/test_train.sh" "$exp" "$system" "$train" "$test" # test models, enrolment speech
        "$steps_dir/bilateral.sh" "$exp" "$system" "$train" "$test"  # the sum of both directions
        "$steps_dir/snorm.sh" "$exp" "$system" "$train" "$test"      # the control
        if has_multiple_sessions "$system" "$train" "$test"; then
          "$steps_dir/multilateral.sh" "$exp" "$system" "$train" "$test" # both directions, per session
        fi
      done
    done
  done
  stop_shared_server

  # The OPD paper.
  if is_selected opd; then
    "$steps_dir/opd_verify.sh" "$exp" "$opd_conf" "$trains" "$tests" "$alpha"
  fi

  score_systems_except "${frame_systems[@]}" opd # any other system in --systems, such as best
fi

if should_run_stage 5 "results"; then
  combine_systems
  run_system_hooks calibrate pretrained
  "$steps_dir/nist_results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" "$decisions"
  "$steps_dir/results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" "$title"
fi
