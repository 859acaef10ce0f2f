#!/usr/bin/env bash
# Usage: run.sh --corpus DIR [OPTION...]
# VoxCeleb1's published O, E and H trial lists, on your copy of the corpus.
# Each list is a training condition of the test set `full`. See docs/recipes.md.
#
#   --corpus DIR      contains VoxCeleb1's speaker directories, such as wav/id10270
#   --lists DIR       contains veri_test2.txt, list_test_all2.txt or list_test_hard2.txt
#                     (default: --corpus)
#   --background DATA speech of other speakers, which every system but neural needs
source "$(dirname -- "$0")/../steps/recipe.sh"

systems=neural
lists=''
background=''
tests=full
parse_options "corpus lists background trains $system_options" "$@"
require_corpus
apply_shared_options
[[ -n $background || ${selected_systems[*]} == neural ]] ||
  exit_with_error "every system but neural needs --background." 2
trains=${trains//,/ }

if should_run_stage 1 "lists"; then
  prepare_options=(${lists:+--lists "$lists"} ${background:+--background "$background"})
  for name in $trains; do prepare_options+=(--only "$name"); done
  job prepare prepare voxceleb --corpus "$corpus" --exp "$exp" "${prepare_options[@]}"
fi
load_prepared_experiment voxceleb
trains=${trains:-$(for name in O E H; do ! has_map "$name" || printf '%s ' "$name"; done)}
for name in $trains; do
  has_map "$name" || exit_with_error "the list $name is not prepared in $exp. Run stage 1."
done

if has_frame_systems && should_run_stage 2 "features"; then
  "$steps_dir/extract.sh" "$exp" background cohort enrol test_full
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
  run_system_hooks calibrate pretrained
  "$steps_dir/results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" VoxCeleb1
fi
