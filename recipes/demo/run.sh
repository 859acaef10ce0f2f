#!/usr/bin/env bash
# Usage: run.sh [OPTION...]
# All experiments on synthetic speech. Needs no corpus and no internet access.
#
#   --speakers N      speakers to synthesise; half are the background set (default 40; opd needs 16)
source "$(dirname -- "$0")/../steps/recipe.sh"

speakers=40
conf=$root_dir/conf/demo.toml
opd_conf=$root_dir/conf/opd_demo.toml
best_conf=$root_dir/conf/best_demo
opd_trains=1s opd_tests=3 identification_sets=(f m)
add_network_systems
parse_options "speakers $system_options" "$@"
apply_shared_options

if should_run_stage 1 "synthetic speech and lists"; then
  job prepare prepare demo --exp "$exp" --speakers "$speakers"
fi
load_prepared_experiment demo
hmm_labels=$exp/audio/phones.ctm # written by the synthesiser
select_conditions

if has_frame_systems && should_run_stage 2 "features"; then
  "$steps_dir/extract.sh" "$exp" "${data_sets[@]}"
fi

# steps/systems.sh defines each system's hooks: train, score, calibrate and pack.
if should_run_stage 3 "background models"; then
  run_parallel train
fi

if should_run_stage 4 "speaker models and scores"; then
  run_parallel score
fi

if should_run_stage 5 "results"; then
  combine_systems
  run_system_hooks calibrate cross-validation
  if is_selected opd; then add_identification_to_report; fi
  "$steps_dir/results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" "Synthetic speech" \
    "${report_options[@]}"
fi
