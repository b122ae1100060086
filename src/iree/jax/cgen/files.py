"""The files of a C library, and how they are written."""

import importlib.metadata
import importlib.resources
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iree.jax.cgen import features, names, printing
from iree.jax.cgen.interface import Function
from iree.jax.cgen.memory import Plan
from iree.jax.cgen.schedule import Schedule
from iree.jax.cgen.weights import Weights
from iree.jax.compiler.toolchain import driver
from iree.jax.compiler.toolchain.library import Library
from iree.jax.compiler.toolchain.machines import Machine
from iree.jax.errors import ArtifactError
from iree.jax.format import files

_PARTS = ("abi.c", "buffers.c", "dispatch.c", "integers.c", "processor.c")
_WORDS_IN_A_LINE = 4


@dataclass(frozen=True)
class CLibrary:
    """What `export_c` wrote.

    `name` begins every identifier, and is the CMake target. `weights` is None if they are embedded.
    """

    name: str
    header: Path
    source: Path
    kernels: Path
    cmake: Path
    weights: Path | None


@dataclass(frozen=True)
class Contents:
    machine: Machine
    functions: Sequence[Function]
    compiled: Library
    schedule: Schedule
    plan: Plan
    weights: Weights


def base_of(path: files.StrPath) -> Path:
    """The path without a suffix. Its name goes into C and CMake as it is."""
    base = files.as_path(path)
    base = base.with_suffix("") if base.suffix in (".c", ".h") else base
    if not re.fullmatch(r"\w[\w.+-]*", base.name, re.ASCII) or str(path).endswith(("/", "\\")):
        raise ArtifactError(
            f"{str(path)!r} cannot name a C library. Give a path such as out/model, whose last "
            "part has only ASCII letters, digits and _.+-"
        )
    return base


def write(base: Path, contents: Contents, has_weights_file: bool) -> CLibrary:
    """No file is replaced until all of them are whole. Of two writers, one leaves them all."""
    is_windows = contents.machine.platform.name.endswith("windows")
    suffixes = ".h", ".c", "_kernels.obj" if is_windows else "_kernels.o", ".cmake", ".weights"
    header, source, kernels, cmake, weights = (base.with_name(base.name + x) for x in suffixes)
    name = names.library(base.name)
    library = CLibrary(name, header, source, kernels, cmake, weights if has_weights_file else None)
    weights_header = contents.weights.header() if has_weights_file else b""
    fields = _fields(library, contents)
    fields |= _weights_fields(library, contents.weights, weights_header, fields)
    fields |= {part: _filled(part, fields) for part in _PARTS}

    data: dict[Path, files.Pieces] = {
        path: [_filled(f"model{path.suffix}", fields).encode()] for path in (header, source, cmake)
    }
    data[kernels] = [contents.compiled.kernels]
    if has_weights_file:
        data[weights] = [weights_header, *contents.weights.pieces()]
    with files.writing(base):
        if folders := [path for path in data if path.is_dir()]:
            raise ArtifactError(f"{folders[0]} cannot be written: it is a folder.")
        with files.replacing_together(base.parent, {x.name: data[x] for x in data}):
            return library


def _fields(library: CLibrary, contents: Contents) -> dict[str, str]:
    schedule, plan, functions = contents.schedule, contents.plan, contents.functions
    routines = [printing.initializer(schedule.initializer, plan)]
    routines += [printing.definitions(f, schedule.procedures, plan) for f in functions]
    members = (f"  {x.type} {x.name.removeprefix('m->')};\n" for x in schedule.globals)
    version = importlib.metadata.version("iree-jax")
    return {
        "name": library.name,
        "NAME": library.name.upper(),
        "stem": library.header.stem,
        "kernels_file": library.kernels.name,
        "producer": f"iree-jax {version} with IREE {driver.IREE_VERSION}",
        "target": contents.machine.platform.name,
        "query": contents.compiled.query,
        "features": printing.rows(features.rows(contents.machine)),
        "message_size": str(1 + max([255, *map(len, map(names.encoded, schedule.messages))])),
        "block_count": str(len(plan.sizes)),
        "block_sizes": printing.rows([*plan.sizes, 0]),
        "kernel_count": str(len(schedule.kernels)),
        "kernel_names": printing.rows([*map(names.string, schedule.kernels), "NULL"]),
        "globals": "".join(members),
        "procedures": "\n\n".join(printing.declarations(f, library.name) for f in functions),
        "routines": "\n".join(routines),
    }


def _weights_fields(
    library: CLibrary, weights: Weights, header: bytes, fields: Mapping[str, str]
) -> dict[str, str]:
    fields = {**fields, "weights_size": str(weights.size)}
    if library.weights is None:
        words = _words(b"".join(weights.pieces()) or bytes(8))
        return {
            "weights_note": "The weights are embedded, so pass NULL for them.",
            "weights_path": "",
            "weights.c": _filled("embedded_weights.c", fields),
            "appendix": _filled("embedded_data.c", {"words": words}).rstrip(),
        }
    fields |= {"weights_file": library.weights.name, "words": _words(header)}
    return {
        "weights_note": f"The weights are in {library.weights.name}.",
        "weights_path": f"${{CMAKE_CURRENT_LIST_DIR}}/{library.weights.name}",
        "weights.c": _filled("external_weights.c", fields),
        "appendix": "",
    }


def _words(data: bytes) -> str:
    words = [f"{word:#x}u" for word in np.frombuffer(data, "<u8").tolist()]
    starts = range(0, len(words), _WORDS_IN_A_LINE)
    return printing.rows(", ".join(words[i : i + _WORDS_IN_A_LINE]) for i in starts)


def _filled(template: str, fields: Mapping[str, str]) -> str:
    """In one pass, so that nothing in a field is taken for a placeholder."""
    text = (importlib.resources.files(__package__) / "templates" / template).read_text()
    return re.sub(r"@([\w.]+)@", lambda found: fields[found[1]], text)
