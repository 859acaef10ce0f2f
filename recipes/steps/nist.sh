# shellcheck shell=bash
# shellcheck disable=SC2034  # the recipes read the variables that are set here
# Options and corpus preparation, shared by the three NIST recipes. Source this file; do not execute it.

# shellcheck source=../steps/recipe.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/recipe.sh"

systems=gmm,hmm,opd
table=$root_dir/conf/nist.toml
data=''
labels=''
alpha=''
decisions=$root_dir/conf/nist_decisions
nist_options="corpus background[] key[] table data labels alpha decisions"
nist_options+=" trains tests skip_bad allow_commands $system_options"
extra_help="\
  --corpus DIR      contains the discs' directories, at any depth and in any letter case
  --background DIR  other years' discs or a Kaldi data directory, if not in --corpus; repeatable
  --key FILE        the key, with one line per segment or per trial; repeatable
  --table FILE      directory names and key columns (default conf/nist.toml)
  --data DIR        prepared Kaldi data directories and trials, instead of the discs and the key
  --labels PATH     OGI or TIMIT, with audio and phone labels (default: train HMMs without labels)
  --alpha A         the OPD fusion weight (default: from the _alphas directory beside --opd-conf)
  --decisions FILE  thresholds and fields of the result files (default conf/nist_decisions)"

# Validate the options, and set the variables that the hmm and opd systems read.
apply_nist_options() {
  [[ -n $corpus$data ]] || exit_with_error "either --corpus or --data is required. See --help." 2
  [[ -z $data || -z $corpus${repeated_options[*]:-}${skip_bad#false} ]] ||
    exit_with_error "--data cannot be combined with --corpus, --key, --background or --skip-bad." 2
  apply_shared_options
  [[ -z $labels ]] || validate_labels "$labels"
  hmm_labels=$labels
  # A directory is a separate labelled corpus; a file labels part of the background set.
  [[ ! -d $labels ]] || hmm_labelled_data=$labels
  [[ -f $decisions ]] || exit_with_error "$decisions: no such file."
  if is_selected opd && [[ -z $alpha ]]; then
    # The weight must not be tuned on the key that is reported.
    local alpha_file=${opd_conf%.toml}_alphas/1s_3
    [[ -f $alpha_file ]] ||
      exit_with_error "$alpha_file is missing. Set the OPD fusion weight with --alpha."
    alpha=$(<"$alpha_file")
  fi
}

# prepare_nist_corpus RELEASE: write the lists from --data, or else from the discs. RELEASE is a
# section of --table.
prepare_nist_corpus() {
  if [[ -n $data ]]; then
    job prepare prepare kaldi "$1" --data "$data" --exp "$exp"
  else
    local options=("${repeated_options[@]}")
    [[ $skip_bad == false ]] || options+=(--skip-bad)
    job prepare prepare nist "$1" --corpus "$corpus" --table "$table" --exp "$exp" "${options[@]}"
  fi
}
