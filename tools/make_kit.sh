#!/usr/bin/env bash
# Collects what a machine with an NVIDIA GPU needs to test and time Halyard: no Halide, no compiler.
# usage: make_kit.sh HALYARD LIBRARY_TESTS ARCHIVE.tar.gz [what to tune, as for `halyard tune`]
set -euo pipefail
halyard=$1 tests=$2 archive=$3
shift 3
source=$(dirname "$0")/..
work=$(realpath "$(mktemp -d "$archive.XXXXXX")")
trap 'rm -rf "$work"' EXIT
kit=$work/halyard-kit

mapfile -t operators < <("$halyard" list | grep -o '^[a-z0-9_]\+' | grep -vx rope_table)
"$halyard" generate "${operators[@]}" --target cuda,opencl --dtype f32,f16,bf16,f64 --variant format=q4_0 \
  --name t --shared -o "$kit"
rm "$kit/libt.a"
# The kernels are much alike, but too far apart for gzip to see it.
xz --threads=0 --lzma2=preset=2,dict=32MiB "$kit/libt.so"
install -s "$tests" "$kit/library_tests"
install -s "$(dirname "$halyard")/halyard_tune" "$kit/halyard_tune"
(($# == 0)) || "$halyard" tune --target cuda --export "$kit/candidates" "$@"
install -s "$(dirname "$tests")/check_model" "$kit/check_model"
mkdir "$kit/cudnn"
python=${HALYARD_TEST_PYTHON:-$source/.venv-peers/bin/python}
if [[ -x $python ]]; then
  build=$(dirname "$halyard")
  PYTHONPATH=$source:$build/python HALYARD_BUILD=$build "$python" -m tests.models.test_cudnn "$kit/cudnn"
fi
PYTHONPATH=$source python3 -B -m bench.gpu.targets "$halyard" >"$kit/rows.json"
(cd "$source" && cp --parents bench/*.py bench/{gpu,peers}/*.py "$kit")
cat >"$kit/run" <<'END'
#!/usr/bin/env python3
import runpy
runpy.run_module("bench.gpu", run_name="__main__")
END
chmod +x "$kit/run"
tar -C "$work" -czf "$work/kit.tar.gz" halyard-kit
mv "$work/kit.tar.gz" "$archive"
echo "$archive ($(du -h "$archive" | cut -f1)): unpack it, and run halyard-kit/run"
