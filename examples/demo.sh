#!/bin/sh
# From an operator to a running C program: demo.sh HALYARD DIRECTORY
set -eu
halyard=$1
out=$2

step() {
  printf '\n== %s\n$' "$1"
  shift
  printf ' %s' "$@"
  printf '\n'
  "$@"
}

step "RMSNorm's loops, as it is written" "$halyard" show rmsnorm --dtype bf16 --unscheduled --print loops
step "Its schedule" "$halyard" show rmsnorm --dtype bf16 --print schedule
step "Its loops on this CPU, once scheduled" "$halyard" show rmsnorm --dtype bf16 --print loops
step "A library" "$halyard" generate rmsnorm rope rope_table --dtype bf16 --name llm -o "$out"
step "A C program that links it" cc -O2 -I"$out" "$(dirname "$0")/llama_ops.c" -L"$out" -lllm -lm -pthread -o "$out/llama_ops"
step "At Llama-3.1-8B's sizes" "$out/llama_ops"
