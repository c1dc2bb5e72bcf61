"""Includes point one way, as docs/architecture.md has it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# A directory may include those in the groups before its own.
LAYERS = [
    ["runtime"],
    ["base", "backends"],
    ["dsl/internal/ir"],
    ["dsl/internal/frontend"],
    ["dsl/internal/schedule"],
    ["dsl/internal/codegen"],
    ["dsl/internal/cpu", "dsl/internal/gpu"],
    ["dsl/internal/driver"],
    ["dsl/graph"],
    ["ops"],
    ["schedules"],
    ["models"],
    ["generators"],
]
RANKS = {directory: rank for rank, group in enumerate(LAYERS) for directory in group}


def directory_of(name):
    return next((directory for directory in RANKS if name.startswith(directory + "/")), None)


def includes(directory):
    for path in (ROOT / directory).rglob("*"):
        if path.suffix in (".h", ".cpp"):
            for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
                yield str(path.relative_to(ROOT)), header


def test_no_directory_includes_a_later_one_or_its_sibling():
    found = [(d, file, header) for d in RANKS for file, header in includes(d)]
    assert len(found) > 500
    wrong = [
        (file, header)
        for directory, file, header in found
        if directory_of(header) not in (None, directory)
        and RANKS[directory_of(header)] >= RANKS[directory]
    ]
    assert wrong == []


def test_algorithms_use_only_the_public_dsl():
    assert [(file, header) for file, header in includes("ops") if "dsl/internal" in header] == []
    assert [path for path in (ROOT / "ops").rglob("*.cpp") if "Internal" in path.read_text()] == []
