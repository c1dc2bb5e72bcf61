#!/usr/bin/env bash
# Fuzzes each parser from its seeds. What is found goes to BUILD/findings: once it is mended, it
# belongs among the seeds, which the tests replay.
# usage: fuzz.sh BUILD SECONDS [PARSER]
set -euo pipefail
export build=$1 seconds=$2 seeds
seeds=$(dirname "$0")/../tests/fuzz/seeds

fuzz() {
  mkdir -p "$build/corpus/$1" "$build/findings"
  local log=$build/$1.log status=0
  # Halide keeps some of what it makes for good.
  HALYARD_FUZZ=$1 ASAN_OPTIONS=detect_leaks=0 "$build/tests/fuzzer" "$build/corpus/$1" "$seeds/$1" \
    -max_total_time="$seconds" -timeout=10 -artifact_prefix="$build/findings/$1-" >"$log" 2>&1 || status=1
  echo "$1: $(tail -1 "$log") ($log)"
  return $status
}
export -f fuzz
ls "$seeds" | grep -x "${3:-.*}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$1"' bash
