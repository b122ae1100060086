"""The runner's source, which is `runner.mlir` with either `team.mlir` or `alone.mlir`."""

import enum
import functools
import importlib.resources
import string

from iree.jax.compiler import choices
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.toolchain.objects import Source
from iree.jax.format import frames

# Each kernel's object file puts the kernel's address here, and the linker joins them in order.
SECTION = "iree_jax_kernels"
# How many buffers `bind` takes beside the frame, which is all that IREE allows, and `run`.
BOUND_AHEAD, BOUND_WITH_RUN = 31, 7
# The statuses that are not the procedure's own.
DONE, NEEDS_TEAM, FIRST_EVENT = range(3)
_PAUSES = {
    "x86_64": 'llvm.call_intrinsic "llvm.x86.sse2.pause"() : () -> ()',
    "aarch64": 'llvm.inline_asm has_side_effects "isb", "" : () -> ()',
}
_CLOCKS = {"x86_64": "readcyclecounter", "aarch64": "readcyclecounter"}


class Opcode(enum.IntEnum):
    # The number of a kernel, that of its workgroups, and its arguments.
    LAUNCH = 0
    # The number of a register, and the two terms of its new value.
    ADD = 1
    # An instruction's place. The conditional ones add an address, and what is expected there.
    JUMP = 2
    JUMP_UNLESS_BYTE = 3
    JUMP_UNLESS_INT32 = 4
    # A status. The next run goes on after this instruction.
    RETURN = 5


def has_team(machine: Machine) -> bool:
    has_threads = not (machine.is_bare_metal or machine.is_wasm)
    return has_threads and machine.platform.driver == "local-task"


@functools.cache
def source(machine: Machine) -> Source:
    architecture = machine.platform.architecture or ""
    clock = _CLOCKS.get(architecture, "readsteadycounter")
    fields = vars(frames) | {opcode.name: opcode.value for opcode in Opcode}
    fields |= {
        "SECTION": SECTION,
        "BOUND_AHEAD": BOUND_AHEAD,
        "BOUND_WITH_RUN": BOUND_WITH_RUN,
        "NEEDS_TEAM": NEEDS_TEAM,
        "PATIENCE": choices.HELPER_PATIENCE,
        "PARTS": choices.PARTS_OF_A_SHARE,
        "PAUSE": _PAUSES.get(architecture, ""),
        "READ_CLOCK": f'llvm.call_intrinsic "llvm.{clock}"() : () -> i64',
        # IREE's dispatch state: its sizes and counts, its constants, and its bindings.
        "DISPATCH": "!llvm.struct<(array<6 x i32>, ptr, ptr)>",
        "WORDS": "(!llvm.ptr) -> !llvm.ptr, i64",
        "NUMBERED_WORDS": "(!llvm.ptr, i64) -> !llvm.ptr, i64",
        "PAIRS": "(!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<2 x i64>",
        "LINES": "(!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<8 x i64>",
    }
    folder = importlib.resources.files(__package__)
    parts = "runner.mlir", "team.mlir" if has_team(machine) else "alone.mlir"
    text = "".join((folder / part).read_text() for part in parts)
    functions = string.Template(text).substitute(fields)
    exports = _export("bind", 0, BOUND_AHEAD) + _export("run", 1, BOUND_WITH_RUN)
    # IREE's loader looks for `iree_hal_executable_library_query`.
    return Source("runner", functions, exports, "iree_hal_executable")


def _export(name: str, ordinal: int, buffers: int) -> str:
    bindings = ", ".join(["#hal.pipeline.binding<storage_buffer>"] * (1 + buffers))
    layout = f"#hal.pipeline.layout<constants = 1, bindings = [{bindings}]>"
    return f"hal.executable.export public @{name} ordinal({ordinal}) layout({layout})\n"
