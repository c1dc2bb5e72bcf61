#!/usr/bin/env bash
# Exports ResNet-18, compiles it to a library, and classifies a picture of 224 by 224 from C.
# usage: run.sh HALYARD DIRECTORY PICTURE.ppm [flags for halyard compile]
set -euo pipefail
(($# >= 3)) || { sed -n 's/^# usage/usage/p' "$0" >&2 && exit 2; }
halyard=$1 out=$2 picture=$3
shift 3
mkdir -p "$out"

[[ -f $out/resnet18.onnx ]] || "${PYTHON:-python3}" - "$out/resnet18.onnx" <<'END'
import sys, timm, torch
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), sys.argv[1])
END
"$halyard" compile "$out/resnet18.onnx" --name resnet -o "$out" "$@"
cc -std=c99 -Wall -Wextra -O2 "$(dirname "$0")/classify.c" -I"$out" -L"$out" -lresnet -lm -pthread -o "$out/classify"
"$out/classify" "$out/resnet.safetensors" "$picture"
