"""Fills the templates of a C library."""

import importlib.metadata
import importlib.resources
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iree.jax.cgen import features, hooks, names, printing
from iree.jax.cgen.header import Header
from iree.jax.cgen.hooks import Hook
from iree.jax.cgen.interface import Function
from iree.jax.cgen.levels import Level
from iree.jax.cgen.self_tests import SelfTest
from iree.jax.cgen.weights import Weights
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.toolchain import driver
from iree.jax.format.arrays import ALIGNMENT
from iree.jax.format.callbacks import Print

_PARTS = "arrays.c", "buffers.c", "checksum.c", "errors.c", "integers.c", "kernels.c", "processor.c"
_WORDS_IN_A_LINE = 4


@dataclass(frozen=True)
class Contents:
    """The fastest of `levels` comes first. `members` are the instance's pointers to globals."""

    functions: Sequence[Function]
    docstrings: Sequence[str]
    hooks: Sequence[Hook | Print]
    levels: Sequence[Level]
    members: Sequence[str]
    weights: Weights
    self_test: SelfTest | None

    @property
    def machine(self) -> Machine:
        return self.levels[-1].machine


def texts(
    contents: Contents, stem: str, kernels: Path, weights: Path | None, weights_header: bytes
) -> dict[str, str]:
    """The header, the source and the CMake file, by suffix."""
    name, version = names.library(stem), importlib.metadata.version("iree-jax")
    fields = {
        "name": name,
        "NAME": name.upper(),
        "stem": stem,
        "kernels_file": kernels.name,
        "producer": f"iree-jax {version} with IREE {driver.IREE_VERSION}",
        "target": contents.machine.platform.name,
    }
    header = Header(name)
    fields |= _program_fields(contents, header)
    fields |= _hook_fields(contents, header, fields)
    fields |= _weights_fields(contents, weights, weights_header, fields)
    fields |= _memory_fields(contents, fields) | _self_test_fields(contents.self_test, fields)
    fields |= {part: _filled(part, fields) for part in _PARTS}
    fields["windows.c"] = _filled("windows.c", fields) * contents.machine.is_windows
    return {suffix: _filled(f"model{suffix}", fields) for suffix in (".h", ".c", ".cmake")}


def _program_fields(contents: Contents, header: Header) -> dict[str, str]:
    levels, functions = contents.levels, contents.functions
    routines = [definition for level in levels for definition in level.subroutines]
    routines.append(printing.initializer([level.initializer for level in levels]))
    bodies = [level.procedures for level in levels]
    routines += [printing.definitions(f, bodies, number) for number, f in enumerate(functions)]
    messages = (names.encoded(message) for level in levels for message in level.messages)
    kernels = dict.fromkeys(x for level in levels for x in level.kernels.symbols.values())
    return {
        "message_size": str(1 + max([255, *map(len, messages)])),
        "kernels": "".join(f"Kernel {kernel};\n" for kernel in kernels),
        "feature_count": str(max(len(features.rows(level.machine)) for level in levels)),
        "levels": "".join(map(_level, levels)),
        "globals": "".join(f"  uint8_t *{member};\n" for member in contents.members),
        "procedures": "\n\n".join(map(header.procedure, functions, contents.docstrings)),
        "routines": "\n".join(routines),
    }


def _hook_fields(contents: Contents, header: Header, fields: Mapping[str, str]) -> dict[str, str]:
    pointers = [x for x in contents.hooks if isinstance(x, Hook)]
    has_prints = len(pointers) < len(contents.hooks)
    # On a microcontroller, snprintf would be most of the program and may need a heap.
    fields = {**fields, "prints": str(int(not contents.machine.is_bare_metal))}
    return {
        "hooks": hooks.members(contents.hooks, fields["name"]),
        "callbacks": "".join(f"\n{header.callback(hook)}\n" for hook in pointers),
        "setters": "".join(f"\n{hooks.setter(hook)}" for hook in pointers),
        **{name: _filled(name, fields) * has_prints for name in ("print.c", "print.h")},
    }


def _level(level: Level) -> str:
    rows = printing.rows([*features.rows(level.machine), "{NULL, 0, 0, 0, 0}"])
    return f"  {{{level.globals_size}, {level.workspace_size}, {{\n{rows}  }}}},\n"


def _weights_fields(
    contents: Contents, path: Path | None, header: bytes, fields: Mapping[str, str]
) -> dict[str, str]:
    weights = contents.weights
    own = {"weights_size": str(weights.size), "weights_hash": f"{weights.checksum:#x}u"}
    if path is None:
        words = _words(b"".join(weights.pieces()) or bytes(8))
        return own | {
            "weights_note": "The weights are embedded, so pass NULL for them.",
            "weights_path": "",
            "weights.c": _filled("embedded_weights.c", fields),
            "appendix": _filled("embedded_data.c", {"words": words}).rstrip(),
        }
    fields = {**fields, "weights_file": path.name, "words": _words(header)}
    reader = "no_files.c" if contents.machine.is_bare_metal else "weights_file.c"
    return own | {
        "weights_note": f"The weights are in {path.name}.",
        "weights_path": f"${{CMAKE_CURRENT_LIST_DIR}}/{path.name}",
        "weights.c": _filled("external_weights.c", fields | {"reader": _filled(reader, fields)}),
        "appendix": "",
    }


def _memory_fields(contents: Contents, fields: Mapping[str, str]) -> dict[str, str]:
    if not contents.machine.is_bare_metal:
        return {"memory.c": _filled("heap.c", fields), "memory_note": ""}
    test, (level,) = contents.self_test, contents.levels
    blocks = level.globals_size + level.workspace_size + (test.results_size if test else 0)
    own = {
        # An empty block at the end has an address too.
        "slot_size": str(blocks + ALIGNMENT),
        "instances": "2" if test and test.has_state else "1",
    }
    return {
        "memory.c": _filled("slots.c", own | dict(fields)),
        "memory_note": _filled("slots.h", own | dict(fields)),
    }


def _self_test_fields(test: SelfTest | None, fields: Mapping[str, str]) -> dict[str, str]:
    if test is None:
        return {"self_test.c": "", "self_test.h": ""}
    own = {
        "calls": test.code,
        "results_size": str(test.results_size),
        "has_state": str(test.has_state).lower(),
    }
    return {name: _filled(name, own | dict(fields)) for name in ("self_test.c", "self_test.h")}


def _words(data: bytes) -> str:
    words = [f"{word:#x}u" for word in np.frombuffer(data, "<u8").tolist()]
    starts = range(0, len(words), _WORDS_IN_A_LINE)
    return printing.rows(", ".join(words[i : i + _WORDS_IN_A_LINE]) for i in starts)


def _filled(template: str, fields: Mapping[str, str]) -> str:
    """In one pass, so that nothing in a field is taken for a placeholder."""
    text = (importlib.resources.files(__package__) / "templates" / template).read_text()
    return re.sub(r"@([\w.]+)@", lambda found: fields[found[1]], text)
