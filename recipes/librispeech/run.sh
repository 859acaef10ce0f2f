#!/usr/bin/env bash
# Usage: run.sh --corpus DIR [OPTION...]
# All experiments on LibriSpeech, arranged as a NIST 1998 evaluation.
# They write about 15 GB, 11 GB of it for best. See docs/recipes.md.
#
#   --corpus DIR      contains dev-clean, dev-other, test-clean, test-other and train-clean-5
#   --fold dev|test   the speakers to evaluate (default dev; tune settings there)
#   --download        first download the missing subsets from OpenSLR (1.7 GB)
#   --mirror URL      download from this URL instead
#   --components N    Gaussians in the UBM of gmm; overrides the settings
#   --labels SOURCE   phone labels for hmm: aligned (default; needs pocketsphinx), none, or a path
#   --calibration DIR for the test fold, calibration/ of a dev run (default conf/calibration)
source "$(dirname -- "$0")/../steps/recipe.sh"

fold=dev
download=false
mirror=''
components=''
labels=aligned
calibration=''
opd_trains="1s 2s" opd_tests=3 identification_sets=(f m) # identification is the same in both folds
credit='Trained on LibriSpeech (Panayotov, Chen, Povey and Khudanpur, 2015), CC BY 4.0'
add_network_systems
parse_options "corpus fold download mirror components labels calibration $system_options" "$@"
require_corpus
[[ $fold == dev || $fold == test ]] || exit_with_error "--fold must be dev or test, not '$fold'." 2
[[ $components =~ ^([1-9][0-9]*)?$ ]] ||
  exit_with_error "--components takes a positive integer, not '$components'." 2
apply_shared_options
[[ -z $components ]] || require_system gmm --components
gmm_components=$components
case $labels in
  aligned) hmm_labels=$exp/audio/phones.ctm ;;
  none) require_system hmm --labels ;;
  *)
    validate_labels "$labels"
    hmm_labels=$labels
    ;;
esac
[[ -z $calibration || $fold == test ]] || exit_with_error "--calibration requires --fold test." 2
[[ -z $calibration || -d $calibration ]] || exit_with_error "$calibration: no such directory."

# The test fold applies weights from the dev fold. Those in conf/ match only the default settings.
frame_weights_dir=$calibration
if [[ $fold == test && -z $calibration$components && $conf -ef $root_dir/conf/gmm.toml ]]; then
  [[ $labels == none ]] || frame_weights_dir=$root_dir/conf/calibration
fi
if is_selected opd && [[ $fold == test ]] && ((stop_stage >= 4)); then
  opd_alphas=${opd_conf%.toml}_alphas
  [[ -d $opd_alphas ]] ||
    exit_with_error "$opd_alphas is missing. Copy it from opd/alphas of a run on the dev fold."
fi
if is_selected hmm && [[ $labels == aligned ]] && ((stage <= 3 && 3 <= stop_stage)); then
  speakerfuse prepare librispeech-phones --corpus "$corpus" --check
fi

if should_run_stage 1 "recordings and lists"; then
  corpus_options=(--corpus "$corpus" ${mirror:+--mirror "$mirror"})
  [[ $download == false ]] || corpus_options+=(--download)
  job prepare prepare librispeech "${corpus_options[@]}" --exp "$exp" --fold "$fold"
fi
load_prepared_experiment "librispeech $fold"
select_conditions

if has_frame_systems && should_run_stage 2 "features"; then
  "$steps_dir/extract.sh" "$exp" "${data_sets[@]}"
fi

# steps/systems.sh defines each system's hooks: train, score, calibrate and pack.
if should_run_stage 3 "background models"; then
  if is_selected hmm && [[ $labels == aligned ]]; then
    job phones prepare librispeech-phones --corpus "$corpus" -o "$hmm_labels"
  fi
  run_system_hooks train
fi

if should_run_stage 4 "speaker models and scores"; then
  run_system_hooks score
fi

if should_run_stage 5 "results"; then
  title="LibriSpeech $fold fold"
  combine_systems
  if [[ $fold == dev || -n $frame_weights_dir ]]; then
    for system in "${selected_frame_systems[@]}" "${frame_fusions[@]}"; do
      "$steps_dir/calibrate.sh" "$exp" "$system" "$trains" "$tests" "$frame_weights_dir"
    done
    report_options=(--add-calibrated)
  elif has_frame_systems; then
    echo "Not calibrated: these settings need --calibration from a run on the dev fold." >&2
  fi
  if [[ $fold == dev ]]; then
    run_system_hooks calibrate cross-validation
    run_system_hooks pack --credit "$credit" \
      --train "$exp/data/enrol" --train "$exp/data/test_30" --save "$exp/calibration/system.json"
  else
    run_system_hooks calibrate pretrained "$calibration"
    if [[ -n $calibration || $best_conf -ef $root_dir/conf/best ]]; then
      run_system_hooks pack --credit "$credit" \
        --apply "${calibration:-$root_dir/conf/calibration}/system.json"
    fi
  fi
  if is_selected opd; then add_identification_to_report; fi
  if is_selected hmm; then
    "$steps_dir/plot_recordings.sh" "$exp" hmm 2s 30 "$title"
    report_options+=(--include "Single recordings" "$exp/plots/hmm_2s_30_recordings.png")
  fi
  "$steps_dir/results.sh" "$exp" "${reported_systems[*]}" "$trains" "$tests" "$title" \
    "${report_options[@]}"
fi
