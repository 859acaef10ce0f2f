#!/usr/bin/env bash
# Usage: train_ubm.sh EXP [COMPONENTS]
# Train the GMM system's universal background model (UBM), gmm/world.h5, on features/background.h5.
source "$(dirname -- "$0")/common.sh"
check_argument_count 1 2 "$@"
exp=$1 component_count=${2:-}

run_configured_job gmm/world train-ubm "$exp/features/background.h5" \
  ${component_count:+--components "$component_count"} -o "$exp/gmm/world.h5"
