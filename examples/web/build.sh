#!/usr/bin/env bash
# Makes a directory of static files that has the whole page.
# usage: build.sh HALYARD DIRECTORY [MODEL.onnx VOCAB.txt]
set -euo pipefail
halyard=$1 site=$2 here=$(dirname "$0")
mkdir -p "$site"
if (($# == 4)); then
  model=$3 vocabulary=$4
else
  downloads=$(mktemp -d)
  trap 'rm -r "$downloads"' EXIT
  model=$downloads/model.onnx vocabulary=$downloads/vocab.txt
  from=https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main
  curl --fail --location --no-progress-meter -o "$model" "$from/onnx/model.onnx" -o "$vocabulary" "$from/vocab.txt"
fi

"$halyard" compile "$model" --platform wasm --dim batch_size=1 --name minilm -o "$site"
cp "$vocabulary" "$site/vocab.txt"
cp "$here"/*.html "$here"/*.mjs "$site"
echo "Serve it with: python3 -m http.server --bind 127.0.0.1 --directory $site"
