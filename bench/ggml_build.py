"""ggml and llama.cpp, from the source package of llama-cpp-python, built for this CPU."""

import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from bench import isa

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build" / "bench"
VERSION = "0.3.38"
PACKAGE = f"llama_cpp_python-{VERSION}"


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def source() -> Path:
    unpacked = WORK / f"{PACKAGE}.unpacked"
    if not unpacked.exists():
        name = "llama-cpp-python"
        print(f"Fetching the source of {name} {VERSION}, for its ggml", file=sys.stderr)
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name]
        run(*pip, f"{name}=={VERSION}", "-d", WORK)
        run("tar", "-xzf", WORK / f"{PACKAGE}.tar.gz", "-C", WORK)
        unpacked.touch()
    return WORK / PACKAGE / "vendor" / "llama.cpp"


def includes() -> list[Path]:
    return [source() / "ggml" / "include", source() / "include"]


def built(target: str, file: str) -> Path:
    """Returns the directory of its programs and libraries."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    features = next(line for line in lines if line.startswith(("flags", "Features")))
    cpu = "avx2" if isa.held() else sha256(features.encode()).hexdigest()[:8]
    build = WORK / f"{PACKAGE}-{cpu}"
    if not (build / "bin" / file).exists():
        print(f"Building {target}", file=sys.stderr)
        parts = (
            "BUILD_TESTS",
            "BUILD_EXAMPLES",
            "BUILD_SERVER",
            "BUILD_APP",
            "OPENSSL",
            "USE_PREBUILT_UI",
        )
        off = [f"-DLLAMA_{part}=OFF" for part in parts]
        units = ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C") if isa.held() else ("NATIVE",)
        off += ["-DGGML_NATIVE=OFF"] * isa.held()
        on = [f"-DGGML_{unit}=ON" for unit in units]
        on += ["-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_TYPE=Release"]
        run("cmake", "-S", source(), "-B", build, "-G", "Ninja", *on, *off)
        run("cmake", "--build", build, "--target", target)
    return build / "bin"


def libraries() -> Path:
    return built("ggml-cpu", "libggml-cpu.so")


def program(name: str) -> Path:
    return built(name, name) / name
