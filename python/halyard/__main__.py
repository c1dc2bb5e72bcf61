"""The `halyard` program. With `--ops`, it runs in this process, beside those files' operators."""

import argparse
import importlib.machinery
import os
import signal
import sys
import traceback
import types
from pathlib import Path

from halyard._process import PROGRAM


def load(file: Path) -> list[object]:
    """Runs the file as a module, and returns its values."""
    sys.path.insert(0, str(file.absolute().parent))
    loader = importlib.machinery.SourceFileLoader(file.stem, str(file))
    module = sys.modules.get(file.stem)
    if module is None or getattr(module, "__file__", None) != str(file.absolute()):
        module = types.ModuleType(file.stem)
        module.__file__ = str(file.absolute())
        sys.modules.setdefault(file.stem, module)
        exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))
    return list(vars(module).values())


def register(files: list[Path]) -> None:
    from halyard._define import Definition

    operators: dict[int, Definition] = {}
    for file in files:
        if not file.is_file():
            sys.exit(f"halyard: --ops: there is no file '{file}'")
        try:
            found = {id(op): op for op in load(file) if isinstance(op, Definition)}
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [f for f in frames if Path(f.filename).parent != Path(__file__).parent]
            lines = traceback.format_list(theirs) + traceback.format_exception_only(error)
            sys.exit(f"halyard: cannot load '{file}':\n{''.join(lines).rstrip()}")
        if not found:
            sys.exit(f"halyard: '{file}' has no function under @halyard.operator")
        operators |= found
    for op in operators.values():
        op._definition().register()


def main() -> None:
    # Python ignores or catches these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # For `compile --check`, which looks for ONNX Runtime.
    os.environ.setdefault("HALYARD_PYTHON", sys.executable)
    parser = argparse.ArgumentParser("halyard", add_help=False, allow_abbrev=False)
    parser.add_argument("--ops", action="append", type=Path, metavar="FILE")
    known, rest = parser.parse_known_args()
    if not known.ops:
        os.execv(PROGRAM, ["halyard", *sys.argv[1:]])

    from halyard import _program

    register(known.ops)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.flush()
    sys.exit(_program.run([os.fsencode(word) for word in rest]))


if __name__ == "__main__":
    main()
