# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # variables are shared with the scripts that source this file
# The systems that recipes can run. common.sh sources this file.
#
# To add a system NAME, append it to `all_systems` and define the hooks that it needs. All are optional.
#
#   list_required_systems_NAME      print the systems that selecting NAME selects too
#   validate_NAME                   before stage 1: check its options
#   train_NAME                      stage 3: train its background model or extractor
#   score_NAME                      stage 4: write scores/NAME/SCORING_TRAIN_TEST.h5
#   combine_NAME                    stage 5: write the scores that depend on other systems' scores
#   calibrate_NAME METHOD [DIR]     stage 5: METHOD is `cross-validation`, on the recipe's key, or
#                                   `pretrained`, with the weights in DIR or else conf/calibration
#   pack_NAME OPTION...             stage 5: write a system file; the options go to `pack`
#   list_scorings_NAME TRAIN TEST   print the scorings to report (default: those of a frame system)
#   get_calibration_input_NAME      print the scoring that calibrate.sh reads (default: bilateral)
#   get_durations_file_NAME CONDITION   print the path of the durations that calibrate.sh uses, if any
#
# Hooks read $exp. Those of a stage also read the recipe's $trains and $tests and the variables below.

all_systems=(gmm hmm opd best neural fused) # in the order of execution and of results.tsv

# The options that every verification recipe accepts.
system_options="systems conf opd_conf best_conf model neural_conf"
conf=$root_dir/conf/gmm.toml
opd_conf=$root_dir/conf/opd.toml
best_conf=$root_dir/conf/best
model=campplus
neural_conf=$root_dir/conf/neural.toml

print_system_help() {
  local conf_default=${conf#"$root_dir"/} opd_default=${opd_conf#"$root_dir"/}
  cat <<HELP
  --systems LIST    comma-separated, from: ${all_systems[*]} (default ${systems// /,})
  --conf FILE       settings (default ${conf_default:-none})
  --opd-conf FILE   OPD settings (default ${opd_default:-as for gmm}; paper: conf/opd_paper.toml)
  --best-conf DIR   one settings file per stream of best (default ${best_conf#"$root_dir"/})
  --model FILE      the ONNX network of neural and fused (default: that of \`speakerfuse download\`)
  --neural-conf FILE  their settings (default ${neural_conf#"$root_dir"/})
HELP
}

# has_hook HOOK SYSTEM
has_hook() {
  declare -F "$1_$2" >/dev/null
}

# run_hook HOOK SYSTEM [ARGUMENT...]: call HOOK_SYSTEM if it is defined.
run_hook() {
  if has_hook "$1" "$2"; then "$1_$2" "${@:3}"; fi
}

# list_scorings SYSTEM TRAIN TEST: print the scorings of SYSTEM, which may be a fusion such as gmm+hmm.
list_scorings() {
  has_trials "$2" "$3" || return 0
  if has_hook list_scorings "$1"; then
    run_hook list_scorings "$@"
  else
    if [[ $1 == *+* ]]; then echo bilateral; else echo train-test test-train bilateral snorm; fi
    if has_multiple_sessions "$@"; then echo multilateral; fi
  fi
}

# --- gmm and hmm: the frame systems, which share features/ and are scored in both directions ---

frame_systems=(gmm hmm)
gmm_components=''    # overrides the settings
hmm_labels=''        # a file or directory of phone labels
hmm_labelled_data='' # additional speech that the labels refer to

train_gmm() {
  "$steps_dir/train_ubm.sh" "$exp" "$gmm_components"
}

score_gmm() {
  "$steps_dir/all_scorings.sh" "$exp" gmm "$trains" "$tests"
}

train_hmm() {
  "$steps_dir/train_hmm.sh" "$exp" "$hmm_labels" "$hmm_labelled_data"
}

score_hmm() {
  "$steps_dir/all_scorings.sh" "$exp" hmm "$trains" "$tests"
}

# --- opd: output probability distributions ---

opd_trains=''          # default: $trains
opd_tests=''           # default: $tests
opd_alphas=''          # the ALPHAS argument of opd_verify.sh
identification_sets=() # two speaker sets, to run identification too

validate_opd() {
  [[ -z $opd_conf ]] || speakerfuse validate --conf "$opd_conf" >/dev/null
}

score_opd() {
  "$steps_dir/opd_verify.sh" "$exp" "$opd_conf" "${opd_trains:-$trains}" "${opd_tests:-$tests}" \
    "$opd_alphas"
  if ((${#identification_sets[@]})); then
    "$steps_dir/opd_identify.sh" "$exp" "$opd_conf" "${identification_sets[@]}"
  fi
}

list_scorings_opd() {
  # A recipe may run OPD on only some conditions.
  [[ ! -f $exp/scores/opd/baseline_$1_$2.h5 ]] || echo baseline opd fused
}

# --- Calibration of the embedding systems ---

# calibrate_system SYSTEM DEFAULT_WEIGHTS METHOD [DIR]: a `calibrate` hook. DEFAULT_WEIGHTS is '' if
# the shipped weights do not match the system's settings.
calibrate_system() {
  if [[ $3 == cross-validation ]]; then
    "$steps_dir/calibrate.sh" "$exp" "$1" "$trains" "$tests"
  else
    "$steps_dir/apply_calibration.sh" "$exp" "$1" "$trains" "$tests" "${4:-$2}"
  fi
}

# list_calibrated_scoring SYSTEM TRAIN TEST: print `calibrated`, unless no pretrained weights matched.
list_calibrated_scoring() {
  [[ ! -f $exp/scores/$1/calibrated_$2_$3.h5 ]] || echo calibrated
}

# --- best: supervectors from several feature streams ---

# find_streams DIR: set the array `streams` to the base names of DIR/*.toml.
find_streams() {
  local path
  streams=()
  for path in "$1"/*.toml; do
    [[ -f $path ]] || exit_with_error "$1: has no .toml file. Provide one per stream, as in conf/best."
    streams+=("$(basename -- "$path" .toml)")
  done
}

validate_best() {
  find_streams "$best_conf"
  speakerfuse validate "$best_conf"/*.toml >/dev/null
}

train_best() {
  "$steps_dir/best_train.sh" "$exp" "$best_conf"
}

score_best() {
  "$steps_dir/best_score.sh" "$exp" "$best_conf" "$trains" "$tests"
}

calibrate_best() {
  local default_weights=''
  [[ ! $best_conf -ef $root_dir/conf/best ]] || default_weights=$root_dir/conf/calibration
  calibrate_system best "$default_weights" "$@"
}

pack_best() {
  "$steps_dir/pack.sh" "$exp" "$best_conf" system.h5 "$@"
}

list_scorings_best() {
  echo asnorm
  list_calibrated_scoring best "$@"
}

get_calibration_input_best() {
  echo asnorm
}

get_durations_file_best() {
  printf '%s\n' "$exp/best/durations/$1"
}

# --- neural: the cosine of a pretrained network's embeddings ---

validate_neural() {
  speakerfuse validate --conf "$neural_conf" >/dev/null
  if [[ $model == campplus ]]; then
    speakerfuse download --check >/dev/null
  else
    [[ -f $model ]] || exit_with_error "$model: no such file."
  fi
}

score_neural() {
  "$steps_dir/neural_score.sh" "$exp" "$model" "$neural_conf" "$trains" "$tests"
}

list_scorings_neural() {
  echo cosine
}

# --- fused: the network with a trained back end, plus best ---

list_required_systems_fused() {
  echo best neural
}

train_fused() {
  "$steps_dir/fused_train.sh" "$exp" "$model" "$neural_conf"
}

combine_fused() {
  "$steps_dir/fused_score.sh" "$exp" "$trains" "$tests"
}

calibrate_fused() {
  local default_weights=''
  if [[ $model == campplus && $neural_conf -ef $root_dir/conf/neural.toml ]]; then
    [[ ! $best_conf -ef $root_dir/conf/best ]] || default_weights=$root_dir/conf/calibration
  fi
  calibrate_system fused "$default_weights" "$@"
}

list_scorings_fused() {
  echo backend sum
  list_calibrated_scoring fused "$@"
}

get_calibration_input_fused() {
  echo sum
}

# --- system: the scores of a recipe's system.h5 ---

list_scorings_system() {
  list_calibrated_scoring system "$@"
}
