"""Runs clang-format, clang-tidy, ruff and mypy over the tree. `./run lint` sets them up.

Halide.h makes clang-tidy slow. So it checks the build's unity files, and one that passed is not
checked again until a file of ours that it includes, its flags or the configuration changes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path

from bench import ggml_build

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
LINT = BUILD / "lint"
CONFIG = f"--config-file={ROOT / '.clang-tidy'}"
CUDA_EXAMPLE = ROOT / "examples" / "cuda_graph.c"
LLAMA_EXAMPLE = ROOT / "examples" / "llama" / "main.cpp"
# The files that are only for another platform or architecture, by a word in their names.
FOREIGN = {
    "windows": "x86_64-windows-gnu",
    "apple": "aarch64-macos",
    "wasm32": "wasm32-wasi",
    "wasm": "wasm32-wasi",
    "aarch64": "aarch64-linux-gnu",
    "darwin": "aarch64-linux-gnu",
    "x86_64": "x86_64-linux-gnu",
}
SOURCES = [
    "base",
    "dsl",
    "models",
    "ops",
    "schedules",
    "generators",
    "runtime",
    "backends",
    "tests",
    "examples",
    "bench",
    "python",
]


def sources(*suffixes: str) -> list[Path]:
    return sorted(p for d in SOURCES for p in (ROOT / d).rglob("*") if p.suffix in suffixes)


def passes(*command: str | Path) -> bool:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def with_headers(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    found[path] = path.read_text()
    for name in re.findall(r'^#include "(.*)"', found[path], re.MULTILINE):
        for header in (ROOT / name, LINT / name, path.parent / name):
            if header.exists() and header not in found:
                with_headers(header, found)
    return found


@cache
def foreign_flags(target: str) -> list[str]:
    """Those with which Zig would compile for it."""
    zig = BUILD / "halyard-toolchain" / "ziglang" / "zig"
    command: list[str | Path] = [zig, "c++", "-target", target, "-###", "-E", "-xc++", os.devnull]
    settings = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(LINT), "ZIG_LOCAL_CACHE_DIR": str(LINT)}
    printed = subprocess.run(command, capture_output=True, text=True, env=settings, check=True)
    pairs = re.findall(r'"(-triple|-isystem|-D)" "([^"]*)"', printed.stderr)
    flags = ["-nostdinc", *(flag.replace("-triple", "--target=") + word for flag, word in pairs)]
    return flags + ["-matomics", "-mbulk-memory"] * target.startswith("wasm")


def flags_by_file() -> dict[Path, list[str]]:
    """The build's own flags, less what only its compiler understands."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = re.findall(r"(?<= )(?:-[DI]\S+|-isystem \S+|-std=\S+)", entry["command"])
        # A package's name, which clang-tidy takes for a subtraction.
        words = [w for w in words if not w.startswith("-DNB_BACKEND_PYPI")]
        flags[Path(entry["file"])] = [
            w.replace("\\", "").replace("-isystem ", "-isystem") for w in words
        ]
    # Scripts compile these: the examples against a generated header, and two for the benchmark.
    for path in sources(".c"):
        flags[path] = ["-std=c99", f"-isystem{LINT}"]
    arithmetic = "-DLLAMA_ARITHMETIC=LLM_LINEAR_QUANTIZED_ARITHMETIC_INT8"
    flags[LLAMA_EXAMPLE] = ["-std=c++20", f"-isystem{LINT}", arithmetic]
    if ptxas := shutil.which("ptxas"):
        for path in (CUDA_EXAMPLE, LLAMA_EXAMPLE):
            flags[path] += [f"-isystem{Path(ptxas).parent.parent / 'include'}", "-DLLAMA_CUDA"]
    # Toolchains other than the build's compile these.
    others = ("runtime/os", "runtime/arch", "tests/cross", "examples/llama")
    for path in (p for p in sources(".c", ".cpp") if str(p.parent.relative_to(ROOT)) in others):
        if path.suffix == ".cpp" and path in flags:
            continue
        target = next((FOREIGN[word] for word in FOREIGN if word in path.stem), None)
        own = [
            "-std=c++20" if path.suffix == ".cpp" else "-std=gnu11",
            f"-I{ROOT}",
            f"-isystem{LINT}",
        ]
        flags[path] = own + (foreign_flags(target) if target else [])
    for name in ("native.cpp", "llama_peer.cpp", "wasm_linear.cpp"):
        flags[ROOT / "bench" / name] = [
            "-std=c++20",
            f"-isystem{LINT}",
            *(f"-isystem{d}" for d in ggml_build.includes()),
        ]
    return flags


def units(compiled: list[Path]) -> list[Path]:
    """What to give clang-tidy, so that it sees each source. The largest come first."""
    found: list[Path] = []
    seen: set[Path] = set()
    for unit in compiled:
        if "Unity" in unit.parts:
            found.append(unit)
            seen |= with_headers(unit, {}).keys()
    for path in sources(".c", ".cpp"):
        if path in compiled and path not in seen:
            found.append(path)
        elif path not in seen:
            assert "cudnn" in str(path.relative_to(ROOT)), f"the build does not compile {path}"
            print(f"Skipped: clang-tidy needs cuDNN for {path.name}.")
    return sorted(found, key=lambda unit: -sum(map(len, with_headers(unit, {}).values())))


def tidy(path: Path, flags: list[str]) -> bool:
    if path == CUDA_EXAMPLE and not shutil.which("ptxas"):
        print(f"Skipped: clang-tidy needs the CUDA toolkit for {path.name}.")
        return True
    settings = [(ROOT / name).read_text() for name in (".clang-tidy", "requirements/lint.txt")]
    key = sha256(repr([settings, flags, *with_headers(path, {}).values()]).encode()).hexdigest()
    stamp = LINT / key
    if not stamp.exists() and passes("clang-tidy", "--quiet", CONFIG, path, "--", *flags):
        stamp.touch()
    return stamp.exists()


def example_headers() -> list[bool]:
    """Generates what the examples include, for whichever target is quick."""
    program = BUILD / "tests" / "custom_op_generator"
    quick = ["--isa", "baseline", "-o", str(LINT)]
    llm = "add_rmsnorm argmax attention cache_write embedding linear rmsnorm rope rope_qk"
    llm += " rope_table silu_mul attention_paged copy linear_experts matmul sample softmax topk"
    llm += " linear_quantized linear_experts_quantized embedding_quantized --variant format=q4_0"
    llm += " --own --name llm --target cuda"
    products = "linear:f32:packed=true linear_quantized:f32:format=q8_0:arithmetic=int8:packed=true"
    shutil.copytree(BUILD / "zig" / "include" / "dlpack", LINT / "dlpack", dirs_exist_ok=True)
    (LINT / "functions.inc").write_text("FUNCTION(t_call)\n")
    return [
        passes(program, "generate", *products.split(), "--name", "products", *quick),
        passes(program, "generate", "relu", "--name", "timed", *quick),
        passes(program, "generate", "rmsnorm", "--name", "mine", *quick),
        passes(program, "compile", "tests/fuzz/seeds/onnx/conv", *quick),
        passes(program, "generate", *llm.split(), *quick),
        passes(program, "generate", "matmul", "--name", "t", *quick),
        passes(BUILD / "tests" / "user_ops_generator", "generate", "gated", *quick),
        passes(program, "generate", "copy", "rope_table", "--name", "host", *quick),
        passes(program, "compile", "tests/fuzz/seeds/onnx/conv", "--name", "resnet", *quick),
    ]


def main() -> int:
    fix = "--fix" in sys.argv
    python = ["bench", "examples", "python", "tools"]
    results = [
        passes(
            "clang-format", *(["-i"] if fix else ["-n", "-Werror"]), *sources(".c", ".cpp", ".h")
        ),
        passes("ruff", "format", *([] if fix else ["--check"]), *python, "tests"),
        passes("ruff", "check", *(["--fix"] if fix else []), *python, "tests"),
        # The package in the build tree has the stubs as well.
        passes("mypy", "bench", "examples", "tools", BUILD / "python" / "halyard"),
        *example_headers(),
    ]
    flags = flags_by_file()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results += pool.map(lambda path: tidy(path, flags[path]), units(list(flags)))
    print("lint: clean" if all(results) else f"lint: {results.count(False)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
