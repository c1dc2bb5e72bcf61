"""WebAssembly beside ggml's and beside native code, and Windows beside Linux."""

import argparse
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

from bench import browser, ggml_build, wine
from bench.ggml_build import ROOT, WORK, run
from bench.models import published

HALYARD = ROOT / "build" / "halyard"


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    return subprocess.check_output(command, text=True, env=env)


def lacks(*programs: str) -> bool:
    missing = [name for name in programs if not shutil.which(name)]
    if missing:
        print(f"\nSkipped: there is no {' and no '.join(missing)}.")
    return bool(missing)


def ggml_for_wasm() -> list[Path]:
    build = WORK / f"{ggml_build.PACKAGE}-wasm"
    libraries = [build / "ggml" / "src" / f"libggml-{part}.a" for part in ("cpu", "base")]
    if not libraries[0].exists():
        # Without the processor's name, it leaves out its own SIMD kernels.
        settings = ["EMSCRIPTEN_SYSTEM_PROCESSOR=wasm", "CMAKE_BUILD_TYPE=Release"]
        settings += [f"CMAKE_{language}_FLAGS=-msimd128" for language in ("C", "CXX")]
        settings += ["LLAMA_WASM_MEM64=OFF", "LLAMA_BUILD_COMMON=OFF", "LLAMA_BUILD_APP=OFF"]
        settings += ["GGML_OPENMP=OFF", "BUILD_SHARED_LIBS=OFF"]
        # It tries the compiler in the working directory.
        configure = ["cmake", "-E", "chdir", str(WORK), "emcmake", "cmake", "-G", "Ninja"]
        run(*configure, "-S", ggml_build.source(), "-B", build, *(f"-D{s}" for s in settings))
        run("cmake", "--build", build, "--target", "ggml-cpu")
    return libraries


def wasm_products(arguments: argparse.Namespace) -> dict[str, float]:
    """With packed weights, and for Q8_0 with int8 arithmetic, which is what ggml uses."""
    if lacks("em++", "node"):
        return {}
    work = WORK / "wasm"
    ops = ["linear:f32:packed=true", "linear_quantized:f32:format=q8_0:arithmetic=int8:packed=true"]
    run(HALYARD, "generate", *ops, "--platform", "wasm", "--name", "products", "-o", work)
    flags = ["-std=c++20", "-O3", "-msimd128", "-sSTACK_SIZE=1MB", "-sINITIAL_MEMORY=1GB"]
    flags += [f"-I{directory}" for directory in (work, *ggml_build.includes())]
    sources = [ROOT / "bench" / "wasm_linear.cpp", work / "libproducts.a", *ggml_for_wasm()]
    run("em++", *flags, *sources, "-o", work / "race.js")
    print(f"\nNode {output_of('node', '--version').strip()}, one thread.\n")
    print("| weights | rows | N x K | Halyard µs | ggml µs | speed-up |\n|---|--:|---|--:|--:|--:|")
    ratios = {}
    for line in output_of("node", work / "race.js", str(arguments.rounds)).splitlines():
        kind, rows, cols, depth, *seconds = line.split()
        ours, theirs = map(float, seconds)
        title = f"{kind} | {rows} | {cols} x {depth}"
        ratios[title] = theirs / ours
        print(f"| {title} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} | {theirs / ours:.2f} |")
    return ratios


IN_BROWSER = """
const model = await (await import("./model.mjs")).load();
const ids = BigInt64Array.from(%s, BigInt), shape = [1, ids.length];
const inputs = {
  input_ids: {data: ids, shape},
  attention_mask: {data: ids.map(() => 1n), shape},
  token_type_ids: {data: ids.map(() => 0n), shape},
};
const times = [];
for (const end = performance.now() + 3000; performance.now() < end; ) {
  const start = performance.now();
  model.run(inputs);
  times.push((performance.now() - start) / 1000);
}
return [times.slice(times.length / 2), [...model.run(inputs).last_hidden_state.data]];
"""


def minilm_in_chromium(arguments: argparse.Namespace) -> dict[str, float]:
    if lacks("chromium"):
        return {}
    import halyard
    import numpy as np

    path, work = published.file_of("minilm"), WORK / "minilm"
    run(HALYARD, "compile", path, "--platform", "wasm", "-o", work / "wasm")
    run(HALYARD, "compile", path, "--isa", "avx2", "--shared", "-o", work / "native")
    native = halyard.Model(work / "native", threads=1)
    code = sum((work / "wasm" / f"model.{kind}").stat().st_size for kind in ("wasm", "mjs"))
    version = output_of("chromium", "--version").split(" built")[0]
    print(f"\n{version}, one thread. The code has {code / 1000:.0f} KB.\n")
    print("| MiniLM's tokens | Chromium ms | AVX2 ms | share of native speed |\n|--:|--:|--:|--:|")
    shares = {}
    for tokens in (16, 128):
        inputs = published.sentences(1, tokens)
        in_browser, natively = [], []
        for _ in range((arguments.rounds + 2) // 3):
            times, result = browser.evaluate(
                work / "wasm", IN_BROWSER % inputs["input_ids"][0].tolist()
            )
            in_browser += times
            for _ in times:
                start = time.perf_counter()
                expected = native(**inputs)["last_hidden_state"]
                natively.append(time.perf_counter() - start)
        np.testing.assert_allclose(result, expected.flatten(), atol=1e-4)
        slow, fast = median(in_browser), median(natively)
        shares[str(tokens)] = fast / slow
        print(f"| {tokens} | {slow * 1e3:.1f} | {fast * 1e3:.1f} | {fast / slow:.2f} |")
    return shares


F32, BF16, BYTES = "2,32", "4,16", "1,8"
# Each has an operator with its variant, and its inputs.
CALLS = [
    ("linear:f32", [f"{F32},128,2048", f"{F32},2048,2048"]),
    ("linear:f32", [f"{F32},1,1024", f"{F32},1024,1024"]),
    ("linear:bf16", [f"{BF16},128,2048", f"{BF16},2048,2048"]),
    ("linear_quantized:f32:format=q4_0:arithmetic=int8", [f"{F32},32,2048", f"{BYTES},2048,1152"]),
    ("attention:f32", [f"{F32},1,512,8,64"] * 3),
    ("conv2d:f32", [f"{F32},1,64,56,56", f"{F32},64,64,3,3"]),
    ("rmsnorm:f32", [f"{F32},256,4096", f"{F32},4096"]),
    ("gelu:bf16", [f"{BF16},256,4096"]),
    ("softmax:f32", [f"{F32},256,1000"]),
]
# The struct's size, and then the format and the arithmetic. The others take their defaults.
PARAMS = {"linear_quantized": "24,0,1"}


def under_wine(arguments: argparse.Namespace) -> dict[str, float]:
    compilers = {"linux": ["cc"], "windows": ["x86_64-w64-mingw32-gcc", "-static"]}
    if lacks("wine", compilers["windows"][0]):
        return {}
    variants = [variant for variant, _ in CALLS]
    names = list(dict.fromkeys(variant.partition(":")[0] for variant in variants))
    for platform, compiler in compilers.items():
        work = WORK / platform
        run(
            HALYARD,
            "generate",
            *variants,
            "--platform",
            platform,
            "--isa",
            "native",
            "--name",
            "timed",
            "-o",
            work,
        )
        link = [f"-I{work}", f"-L{work}", "-ltimed", "-lm", "-pthread"]
        run(*compiler, "-O2", ROOT / "bench" / "time_call.c", *link, "-o", work / "time_call.exe")
    env = wine.environment(WORK / "wine")
    print(f"\n{output_of('wine', '--version', env=env).split()[0]}, {arguments.threads} threads.\n")
    print("| call | first input | Wine µs | Linux µs | share of Linux's speed |")
    print("|---|---|--:|--:|--:|")
    shares = {}
    for variant, inputs in CALLS:
        name = variant.partition(":")[0]
        words = [str(arguments.threads), str(names.index(name)), PARAMS.get(name, "8"), *inputs]
        rounds = [
            (
                float(output_of("wine", WORK / "windows" / "time_call.exe", *words, env=env)),
                float(output_of(WORK / "linux" / "time_call.exe", *words)),
            )
            for _ in range(arguments.rounds)
        ]
        windows, linux = map(median, zip(*rounds, strict=True))
        title = f"{' '.join(variant.split(':')[:2])} | {' x '.join(inputs[0].split(',')[2:])}"
        shares[title] = linux / windows
        print(f"| {title} | {windows * 1e6:.0f} | {linux * 1e6:.0f} | {linux / windows:.2f} |")
    return shares
