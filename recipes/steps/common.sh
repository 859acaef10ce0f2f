# shellcheck shell=bash
# Functions shared by all recipes and step scripts. Source this file; do not execute it.

set -euo pipefail
# Before version 4.4 (macOS has 3.2), bash treats an empty array as an unset variable.
((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || set +u

steps_dir=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
root_dir=$(dirname -- "$(dirname -- "$steps_dir")")

# shellcheck source=../steps/systems.sh
source "$steps_dir/systems.sh"

# exit_with_error MESSAGE [STATUS]
exit_with_error() {
  printf 'Error: %s\n' "$1" >&2
  exit "${2:-1}"
}

# Print the header comment of the running script.
print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# check_argument_count MIN MAX "$@": print the usage and exit if the count is out of range.
# MAX may be `unlimited`.
check_argument_count() {
  local argument_count=$(($# - 2))
  if ((argument_count < $1)) || [[ $2 != unlimited && $argument_count -gt $2 ]]; then
    print_usage >&2
    exit 2
  fi
}

# remove_stale_files CURRENT_FILES FILE...: delete each FILE that is not a line of CURRENT_FILES.
remove_stale_files() {
  local file
  for file in "${@:2}"; do [[ $1 == *"$file"$'\n'* ]] || rm -f -- "$file"; done
}

# --- Jobs ---

speakerfuse_command=(speakerfuse)
if [[ -n ${SPEAKERFUSE_PYTHON:-} ]]; then # set by `speakerfuse recipe`
  speakerfuse_command=("$SPEAKERFUSE_PYTHON" -P -m speakerfuse)
  speakerfuse() { "${speakerfuse_command[@]}" "$@"; }
elif ! command -v speakerfuse >/dev/null; then
  PATH=$root_dir/.venv/bin:$PATH
  command -v speakerfuse >/dev/null ||
    exit_with_error "speakerfuse is not installed. Run \`make\` in $root_dir."
fi

# Importing speakerfuse takes longer than many jobs, so one server process runs all jobs of a script.
# Requests go to file descriptor 9 and replies come from 8. The server exits with the script or
# with the recipe, whose process ID is $SPEAKERFUSE_OWNER.
export SPEAKERFUSE_OWNER=${SPEAKERFUSE_OWNER:-$$}
has_server=${SPEAKERFUSE_SHARED_SERVER:-false}

start_server() {
  ! $has_server || return 0
  local fifo_dir
  fifo_dir=$(mktemp -d)
  mkfifo -- "$fifo_dir/replies"
  exec 8<&- 9>&-
  # shellcheck disable=SC2094  # the file is a FIFO
  exec 9> >(exec "${speakerfuse_command[@]}" serve-jobs "$SPEAKERFUSE_OWNER" >"$fifo_dir/replies") \
    8<"$fifo_dir/replies"
  server_pid=$!
  trap stop_server EXIT
  rm -r -- "$fifo_dir"
  has_server=true
}

stop_server() {
  exec 9>&-
  { kill "$server_pid" && wait "$server_pid"; } 2>/dev/null || true
}

# Let the step scripts that this script calls reuse its server. They must run sequentially.
share_server() {
  start_server
  export SPEAKERFUSE_SHARED_SERVER=true
}

unshare_server() {
  unset SPEAKERFUSE_SHARED_SERVER
}

# Stop the server that share_server started, to release its memory. The next job starts another.
stop_shared_server() {
  stop_server
  trap - EXIT
  has_server=false
  unshare_server
}

# job NAME ARGUMENT...: the shell form of `speakerfuse job`. Run `speakerfuse ARGUMENT...`, logging
# to $exp/log/NAME.log, unless it has finished with the same inputs and settings.
# Calls share one server, so for parallelism put step scripts in the background, not jobs.
job() {
  local status request=(${SPEAKERFUSE_ONLY_CHECK:+--check} -- "$exp" "$@")
  start_server
  printf '%s\0' ${#request[@]} "${request[@]}" >&9
  read -r status <&8 ||
    exit_with_error "speakerfuse was stopped, or ran out of memory. See $exp/log/$1.log"
  [[ ! -f $exp/log/$1.out ]] || cat -- "$exp/log/$1.out"
  ((status == 0)) || exit "$status"
}

# run_configured_job NAME ARGUMENT...: run a job, with --conf $exp/conf.toml if that file exists.
run_configured_job() {
  if [[ -f $exp/conf.toml ]]; then job "$@" --conf "$exp/conf.toml"; else job "$@"; fi
}

# extract_features JOB_NAME DATA_SET CONF OUTPUT [OPTION...]: extract data/DATA_SET with the front
# end of CONF, for a system that does not use the shared features/ directory.
extract_features() {
  job "$1" extract "$exp/data/$2" --conf "$3" -o "$4" "${@:5}" \
    ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
}

# embed_data_set JOB_NAME DATA_SET MODEL CONF OUTPUT [OPTION...]
embed_data_set() {
  job "$1" embed "$exp/data/$2" --model "$3" --conf "$4" -o "$5" "${@:6}" \
    ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
}

# --- Conditions: pairs of a training condition TRAIN and a test set TEST ---

# parse_condition_lists "TRAIN..." "TEST...": set the arrays `train_names` and `test_names`.
# shellcheck disable=SC2034  # read by the callers
parse_condition_lists() {
  read -ra train_names <<<"$1"
  read -ra test_names <<<"$2"
}

# parse_scoring_arguments EXP SYSTEM TRAIN TEST: set the variables of a step that scores one condition.
# shellcheck disable=SC2034  # read by the callers
parse_scoring_arguments() {
  check_argument_count 4 4 "$@"
  exp=$1 system=$2 train=$3 test_set=test_$4 condition=$3_$4
  trial_list=$(get_trial_list "$3" "$4")
  work_dir=$exp/$system
  score_dir=$exp/scores/$system
}

# has_trials TRAIN TEST
has_trials() {
  [[ -f $exp/trials/$1_$2 ]]
}

# get_trial_list TRAIN TEST: print the path of the trials to score. index/ takes precedence, because
# it also lists the trials that are missing from the key.
get_trial_list() {
  if [[ -f $exp/index/$1_$2 ]]; then echo "$exp/index/$1_$2"; else echo "$exp/trials/$1_$2"; fi
}

# format_condition TRAIN TEST: print a label such as "train 1 session, test 3 s".
# Other names are printed unchanged, as in `speakerfuse report`.
format_condition() {
  local train_label=$1 test_label=$2
  case $1 in
    1s) train_label='1 session' ;;
    2s) train_label='2 sessions' ;;
    2f) train_label='2 full sessions' ;;
    1h) train_label='1 handset' ;;
    2h) train_label='2 handsets' ;;
  esac
  [[ ! $2 =~ ^(3|10|30)$ ]] || test_label="$2 s"
  printf 'train %s, test %s\n' "$train_label" "$test_label"
}

# print_progress SYSTEM TRAIN TEST
print_progress() {
  [[ -n ${SPEAKERFUSE_ONLY_CHECK:-} ]] || printf '  %s, %s\n' "$1" "$(format_condition "$2" "$3")" >&2
}

# --- Pooling and sessions ---

# has_map NAME: test whether maps/NAME exists. Each line has an ID and the segments that it pools.
has_map() {
  [[ -f $exp/maps/$1 ]]
}

# set_pool_option NAME: set the array `pool_option` to --pool maps/NAME, or empty it without that map.
# shellcheck disable=SC2034  # read by the callers
set_pool_option() {
  pool_option=()
  if has_map "$1"; then pool_option=(--pool "$exp/maps/$1"); fi
}

# set_test_sessions_option TEST_SET: likewise set `test_sessions_option`, for multilateral scoring.
# shellcheck disable=SC2034  # read by the callers
set_test_sessions_option() {
  test_sessions_option=()
  if has_map "$1"; then test_sessions_option=(--test-sessions "$exp/maps/$1"); fi
}

# adapt_models SYSTEM NAME DATA_SET [OPTION...]: adapt SYSTEM/models/NAME.h5 to features/DATA_SET.h5.
adapt_models() {
  run_configured_job "$1/adapt_$2" \
    adapt "$exp/$1/world.h5" "$exp/features/$3.h5" "${@:4}" -o "$exp/$1/models/$2.h5"
}

# get_test_embeddings TEST: print the path of the network's embeddings of data/test_TEST. They are
# the enrolment's if the two data directories are identical.
get_test_embeddings() {
  if [[ -f $exp/data/enrol/wav.scp ]] && diff -rq -- "$exp/data/"{enrol,"test_$1"} >/dev/null 2>&1; then
    printf '%s\n' "$exp/neural/embeddings/enrol.h5"
  else
    printf '%s\n' "$exp/neural/embeddings/test_$1.h5"
  fi
}

# score_embeddings SYSTEM TRAIN TEST OPTION...: score that condition with the network's embeddings.
score_embeddings() {
  local pool_options=(--pool "$exp/maps/$2")
  if has_map "test_$3"; then pool_options+=(--test-pool "$exp/maps/test_$3"); fi
  job "$1/score_$2_$3" score "$exp/neural/embeddings/enrol.h5" "$(get_test_embeddings "$3")" \
    --trials "$(get_trial_list "$2" "$3")" "${pool_options[@]}" "${@:4}"
}

# score_cohort SYSTEM NAME: score those models against the cohort, for Z-norm.
score_cohort() {
  run_configured_job "$1/cohort_$2" \
    score "$exp/$1/models/$2.h5" "$exp/features/cohort.h5" --impostors -o "$exp/$1/cohort/$2.h5"
}

# group_sessions SYSTEM TRAIN: write each model's sessions to SYSTEM/sessions/TRAIN, and each
# session's segments to SYSTEM/sessions/TRAIN.pool.
group_sessions() {
  job "$1/sessions_$2" group-sessions "$exp/features/enrol.h5" "$exp/maps/$2" \
    --sessions "$exp/$1/sessions/$2" --pool "$exp/$1/sessions/$2.pool"
}

# has_multiple_sessions SYSTEM TRAIN TEST: test whether any model or test has two or more sessions,
# which multilateral scoring requires. Call group_sessions first.
has_multiple_sessions() {
  local three_fields='[^[:space:],;][[:space:],;]+[^[:space:],;]+[[:space:],;]+[^[:space:],;]'
  if has_map "test_$3" && grep -Eq "$three_fields" -- "$exp/maps/test_$3"; then return 0; fi
  grep -qs ' .* ' -- "$exp/${1%%+*}/sessions/$2"
}
