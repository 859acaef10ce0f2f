# shellcheck shell=bash
# shellcheck disable=SC2034  # the recipes read the variables that are set here
# Options, stages and system selection, shared by every run.sh. Source this file; do not execute it.

# shellcheck source=../steps/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

unset SPEAKERFUSE_ONLY_CHECK SPEAKERFUSE_ALLOW_COMMANDS SPEAKERFUSE_SLURM

# --- Options ---

recipe_name=$(basename -- "$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)")
exp=exp/$recipe_name
corpus=''
channel=''
skip_bad=false
allow_commands=false
systems=gmm,hmm,opd,best
trains=''
tests=''
stage=1
stop_stage=5
slurm=''
sbatch=''
jobs=''
repeated_options=()
extra_help='' # printed after the recipe's header comment

print_shared_help() {
  print_system_help
  cat <<HELP
  --trains LIST     only these training conditions, such as 1s
  --tests LIST      only these test durations, such as 10,30
  --channel N       the channel to read from multichannel files
  --skip-bad        skip unusable audio, with its models and trials
  --allow-commands  execute the commands in wav.scp
  --exp DIR         the output directory (default $exp)
  --stage N         the first stage to run; finished jobs are skipped in any case
  --stop-stage N    the last stage: 1 lists, 2 features, 3 background models, 4 scores, 5 results
  --slurm N         submit each heavy job to Slurm as an array of N shards
  --sbatch OPTIONS  additional options for sbatch, such as '--partition=long --mem=4G'
  --jobs N          threads (default: the available cores, or 1 per Slurm shard)
HELP
}

# print_recipe_help " NAME... " SHARED_HELP: print the header comment, then the lines of SHARED_HELP
# whose options are named.
print_recipe_help() {
  local usage line flag
  usage=$(print_usage)
  [[ -z ${SPEAKERFUSE_PYTHON:-} ]] || usage=${usage/run.sh/speakerfuse recipe $recipe_name}
  printf '%s\n' "$usage" ${extra_help:+"$extra_help"}
  while IFS= read -r line; do
    read -r flag _ <<<"${line#*--}"
    [[ $1 != *" ${flag//-/_} "* ]] || printf '%s\n' "$line"
  done <<<"$2"
}

# parse_options "NAME..." "$@": set the variable some_name from --some-name VALUE.
# An option whose variable is initially `false` is a flag. An option declared as NAME[] is
# repeatable, and is appended to the array `repeated_options` as --name=VALUE.
parse_options() {
  # The underscores keep these locals from shadowing an option's variable.
  local _names=" $1 exp stage stop_stage slurm sbatch jobs " _shared_help _flag _name _value
  _shared_help=$(print_shared_help) # before any option overwrites a default
  shift
  while (($#)); do
    _flag=${1%%=*}
    _name=${_flag#--}
    _name=${_name//-/_}
    if [[ $1 == -h || $1 == --help ]]; then
      print_recipe_help "$_names" "$_shared_help"
      exit 0
    elif [[ ! $_flag =~ ^--[a-z-]+$ || ${_names//\[\]/} != *" $_name "* ]]; then
      exit_with_error "there is no option $_flag. See --help." 2
    elif [[ ${!_name:-} == false ]]; then
      [[ $1 == "$_flag" ]] || exit_with_error "$_flag takes no value." 2
      _value=true
    elif [[ $1 == *=* ]]; then
      _value=${1#*=}
    else
      (($# > 1)) || exit_with_error "$_flag needs a value." 2
      shift
      _value=$1
    fi
    if [[ $_names == *" ${_name}[] "* ]]; then
      repeated_options+=("$_flag=$_value")
    else
      printf -v "$_name" %s "$_value"
    fi
    shift
  done
}

require_corpus() {
  [[ -n $corpus ]] || exit_with_error "--corpus is required. See --help." 2
}

# Validate the options that recipes share, export those that the steps read, and select the systems.
apply_shared_options() {
  [[ -n $exp ]] || exit_with_error "--exp needs a value." 2
  [[ $stage,$stop_stage =~ ^[0-9]+,[0-9]+$ ]] ||
    exit_with_error "--stage and --stop-stage take numbers, not '$stage' and '$stop_stage'." 2
  stage=$((10#$stage)) stop_stage=$((10#$stop_stage)) # a leading zero would mean octal
  ((stage <= stop_stage)) || exit_with_error "--stage $stage is after --stop-stage $stop_stage." 2
  [[ $jobs =~ ^([1-9][0-9]*)?$ ]] || exit_with_error "--jobs takes a positive integer, not '$jobs'." 2
  [[ $slurm =~ ^([1-9][0-9]{0,2}|1000)?$ ]] ||
    exit_with_error "--slurm takes a number from 1 to 1000, not '$slurm'." 2
  [[ -n $slurm || -z $sbatch ]] || exit_with_error "--sbatch requires --slurm." 2
  select_systems
  [[ $model == campplus ]] || require_system neural --model
  [[ -z $jobs ]] || export SPEAKERFUSE_JOBS=$jobs
  [[ $allow_commands != true ]] || export SPEAKERFUSE_ALLOW_COMMANDS=true
  if [[ -n $slurm ]]; then
    command -v sbatch >/dev/null ||
      exit_with_error "--slurm needs Slurm's sbatch, which is not on the PATH."
    export SPEAKERFUSE_SLURM=$slurm SPEAKERFUSE_SBATCH="${jobs:+--cpus-per-task=$jobs} $sbatch"
  fi
  [[ $exp == /* ]] || exp=$PWD/$exp
  [[ -z $conf ]] || speakerfuse validate --conf "$conf" >/dev/null
  run_system_hooks validate
}

# Set the array `audio_options` to those of --channel, --allow-commands and --skip-bad that were given.
set_audio_options() {
  audio_options=(${channel:+--channel "$channel"} ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands})
  [[ $skip_bad != true ]] || audio_options+=(--skip-bad)
}

# validate_labels PATH: check the value of --labels.
validate_labels() {
  require_system hmm --labels
  [[ -e $1 ]] || exit_with_error "$1: no such file or directory."
}

# --- Systems (systems.sh defines them) ---

# Add neural and fused to the default `systems` if the default network is installed.
add_network_systems() {
  if speakerfuse download --check >/dev/null 2>&1; then systems+=,neural,fused; fi
}

# Set the arrays `selected_systems` and `selected_frame_systems` from --systems.
select_systems() {
  local system requested_systems required_systems=''
  IFS=', ' read -ra requested_systems <<<"$systems"
  for system in "${requested_systems[@]:-}"; do
    [[ " ${all_systems[*]} " == *" $system "* ]] ||
      exit_with_error "there is no system '$system'. --systems accepts: ${all_systems[*]}." 2
    required_systems+=" $(run_hook list_required_systems "$system")"
  done
  selected_systems=() selected_frame_systems=()
  for system in "${all_systems[@]}"; do
    [[ " ${requested_systems[*]} $required_systems " == *" $system "* ]] || continue
    selected_systems+=("$system")
    [[ " ${frame_systems[*]} " != *" $system "* ]] || selected_frame_systems+=("$system")
  done
}

# is_selected SYSTEM
is_selected() {
  [[ " ${selected_systems[*]} " == *" $1 "* ]]
}

# require_system SYSTEM OPTION: reject OPTION unless SYSTEM is selected.
require_system() {
  is_selected "$1" || exit_with_error "$2 is for $1, which is not in --systems." 2
}

# Test whether a selected system reads features/. The other systems extract their features themselves.
has_frame_systems() {
  ((${#selected_frame_systems[@]}))
}

# run_system_hooks HOOK [ARGUMENT...]: run HOOK for each selected system.
run_system_hooks() {
  local system
  for system in "${selected_systems[@]}"; do run_hook "$1" "$system" "${@:2}"; done
}

# score_systems_except SYSTEM...: run the `score` hook of every other selected system.
score_systems_except() {
  local system
  for system in "${selected_systems[@]}"; do
    [[ " $* " == *" $system "* ]] || run_hook score "$system"
  done
}

# run_parallel HOOK: run HOOK for all selected systems concurrently, dividing the cores among them.
# This suits small jobs, which leave cores idle. Standard output stays in the systems' order.
run_parallel() {
  local core_count=${SPEAKERFUSE_JOBS:-$(nproc 2>/dev/null || echo 1)}
  if ((core_count > 1)); then
    has_server=false SPEAKERFUSE_JOBS=$(((core_count - 1) / ${#selected_systems[@]} + 1)) \
      run_hook_pipeline "$1" "${selected_systems[@]}"
  else
    run_system_hooks "$1"
  fi
}

# run_hook_pipeline HOOK SYSTEM...: unlike background jobs, a pipeline fails and is interrupted
# as a unit.
run_hook_pipeline() {
  (($# < 2)) || run_hook_pipeline "$1" "${@:3}" | {
    run_hook "$1" "$2" </dev/null
    cat
  }
}

# Run the `combine` hooks, and sum the scores of gmm and hmm if both are selected. Set the array
# `frame_fusions` to the name of that sum, if any, and `reported_systems` to all systems to report.
combine_systems() {
  run_system_hooks combine
  frame_fusions=()
  if is_selected gmm && is_selected hmm; then
    "$steps_dir/fuse_systems.sh" "$exp" gmm+hmm "$trains" "$tests"
    frame_fusions=(gmm+hmm)
  fi
  reported_systems=("${selected_systems[@]}" "${frame_fusions[@]}")
}

# --- Stages ---

# should_run_stage NUMBER TITLE: test whether to enter the stage, and print its title.
# Stages from 2 up to --stage are entered in check-only mode: their jobs must be finished, or later
# stages would read stale outputs.
should_run_stage() {
  (($1 <= stop_stage)) || return 1
  if (($1 < stage)); then
    (($1 > 1)) || return 1
    export SPEAKERFUSE_ONLY_CHECK=true
  else
    unset SPEAKERFUSE_ONLY_CHECK
    printf 'Stage %s: %s\n' "$1" "$2" >&2
  fi
}

# load_prepared_experiment CORPUS_NAME [BASE_CONF]: check that stage 1 prepared $exp for that corpus,
# and write $exp/conf.toml from BASE_CONF overridden by --conf.
load_prepared_experiment() {
  [[ -f $exp/prepared && $(head -n 1 -- "$exp/prepared") == "$1" ]] ||
    exit_with_error "$exp is not prepared for $1. Run stage 1."
  local conf_files=("${@:2}" ${conf:+"$conf"})
  ((${#conf_files[@]} == 0)) || [[ $conf -ef $exp/conf.toml ]] ||
    job settings prepare settings "${conf_files[@]}" -o "$exp/conf.toml"
}

# Default `trains` and `tests` to all conditions in $exp, set the array `data_sets` to the data
# directories that they use, and check their lists.
select_conditions() {
  local path name
  if [[ -z $trains ]]; then
    for path in "$exp"/maps/*; do
      name=${path##*/}
      [[ $name =~ ^(test|identify)_|(\.(sexes|bak|orig|old)|~)$ ]] || trains+=" $name"
    done
  fi
  [[ -n $tests ]] ||
    tests=$(for path in "$exp"/data/test_*; do echo "${path##*/test_}"; done | sort -n | tr '\n' ' ')
  trains=${trains//,/ } tests=${tests//,/ }
  parse_condition_lists "$trains" "$tests"
  data_sets=(background cohort enrol)
  for name in "${test_names[@]}"; do
    [[ -d $exp/data/test_$name ]] ||
      exit_with_error "there is no test set '$name': $exp/data/test_$name is missing."
    data_sets+=("test_$name")
  done
  for name in "${train_names[@]}"; do
    has_map "$name" || exit_with_error "there is no training condition '$name' in $exp/maps."
  done
  share_server
  "$steps_dir/check_lists.sh" "$exp" "$trains" "$tests"
  unshare_server
}

report_options=() # for results.sh

# Append the table and plots of opd_identify.sh to `report_options`.
add_identification_to_report() {
  local speaker_set
  report_options+=(--include Identification "$exp/identification.tsv")
  for speaker_set in "${identification_sets[@]}"; do
    report_options+=(--include Identification "$exp/plots/identify_shapes_$speaker_set.png")
  done
}
