#!/usr/bin/env bash
# Usage: pack.sh EXP STREAMS OUTPUT [OPTION...]
# Pack the extractors of best_train.sh into the system file EXP/OUTPUT. Options are passed to `pack`.
source "$(dirname -- "$0")/common.sh"
check_argument_count 3 unlimited "$@"
exp=$1 extractors=()
find_streams "$2"

for stream in "${streams[@]}"; do extractors+=("$exp/best/$stream/world.h5"); done
job "best/pack_$3" pack "${extractors[@]}" "${@:4}" -o "$exp/$3" \
  ${SPEAKERFUSE_ALLOW_COMMANDS:+--allow-commands}
printf 'System: %s\n' "$exp/$3"
