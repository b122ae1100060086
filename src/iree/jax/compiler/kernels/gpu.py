"""Prints a kernel as the entry point of an executable for a GPU, or for IREE's interpreter.

Its push constants are the launch's number of workgroups, and then the kernel's sizes. A kernel with
shared memory has a whole thread group for each workgroup. Any other has one thread for each.
"""

import hashlib

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import nodes
from iree.jax.compiler.kernels.nodes import Buffer, Kernel, Statement, Var
from iree.jax.compiler.kernels.printer import ELEMENTS, Printer, type_of

# A grid is folded into rows of so many thread groups, since Vulkan promises only 65,535.
GRID_WIDTH = 2**15
# Kernels count in 32 bits, with room for the last group's spare threads.
MOST_ELEMENTS = 2**31 - 2**23
TOO_LARGE = f"an array has over {MOST_ELEMENTS:,} elements, the most for this target"
# Every Vulkan device can bind a buffer from a multiple of so many bytes on.
ALIGNMENT = 256
# Without this, IREE takes the grid to have one group, and its number for a constant.
_ANY_GRID = """{
    ^bb0(%x: index, %y: index):
        %z = arith.constant 1 : index
        iree_codegen.yield %x, %y, %z : index, index, index
}"""
_BINDING = "#hal.pipeline.binding<storage_buffer{}>"


def per_group(kernel: Kernel) -> int:
    """How many workgroups one thread group runs."""
    return 1 if any(x.space == nodes.SHARED for x in kernel.buffers) else choices.GPU_THREADS


def name_of(kernel: Kernel) -> str:
    """Profilers show it. It is the same in every module, so that they can share the binary."""
    return f"{kernel.label}_{hashlib.sha256(repr(kernel).encode()).hexdigest()[:10]}"


def code(kernel: Kernel, is_interpreted: bool) -> str:
    """The contents of a `hal.executable.variant`. The interpreter has a loop for the threads."""
    written = {x for s in nodes.walk(kernel.body) if s.opcode == "store" for x in s.buffers}
    bindings = (_BINDING.format("" if x in written else ", ReadOnly") for x in kernel.bindings)
    fields = f"constants = {1 + len(kernel.sizes)}, bindings = [{', '.join(bindings)}]"
    layout = f"layout(#hal.pipeline.layout<{fields}>)"
    printer, symbol = _MemrefPrinter(), name_of(kernel)
    workgroup, threads = printer.name(nodes.WORKGROUP), choices.GPU_THREADS
    constants = "\n".join(
        f"""{name}_word = hal.interface.constant.load {layout} ordinal({number}) : i32
            {name} = arith.index_cast {name}_word : i32 to index"""
        for number, name in enumerate(["%count", *map(printer.name, kernel.sizes)])
    )
    arrays = [
        printer.subspan(x, f"{layout} binding({number})", x in written)
        for number, x in enumerate(kernel.bindings)
    ]
    arrays += (printer.allocation(x) for x in kernel.buffers if x.space == nodes.SHARED)
    own = "%zero" if per_group(kernel) == 1 else "%thread"
    work = f"""{workgroup} = arith.addi %first, {own} : index
        %is_due = arith.cmpi slt, {workgroup}, %count : index
        scf.if %is_due {{
            {printer.text(kernel.body)}
        }}"""
    if is_interpreted:
        work = f"scf.for %thread = %zero to %each step %one {{ {work} }}"
    else:
        work = f"%thread = gpu.thread_id x\n{work}"
    size = f"workgroup_size = [{1 if is_interpreted else threads}, 1, 1]"
    translation = f"#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline {size}>"
    return f"""
        hal.executable.export public @{symbol} ordinal(0) {layout}
        builtin.module {{
            func.func @{symbol}() attributes {{translation_info = {translation}}} {{
                {printer.name(nodes.HAS_VECTORS)} = arith.constant false
                %zero = arith.constant 0 : index
                %one = arith.constant 1 : index
                %each = arith.constant {per_group(kernel)} : index
                %width = arith.constant {GRID_WIDTH} : index
                {constants}
                {Printer().text(kernel.prologue)}
                {" ".join(arrays)}
                %column = hal.interface.workgroup.id[0] : index
                %row = hal.interface.workgroup.id[1] : index
                %above = arith.muli %row, %width : index
                %group = arith.addi %above, %column : index
                %first = arith.muli %group, %each : index
                {work}
                return
            }}
            iree_codegen.dispatch_config @{symbol} {size} {_ANY_GRID}
        }}"""


class _MemrefPrinter(Printer):
    def subspan(self, buffer: Buffer, binding: str, is_written: bool) -> str:
        size = f"{{{self.name(buffer.length)}}}" if isinstance(buffer.length, Var) else ""
        flags = "" if is_written else "flags(ReadOnly)"
        return (
            f"{self._memory(buffer).name} = hal.interface.binding.subspan {binding} "
            f"alignment(64) offset(%zero) {flags} : {_memref(buffer)}{size}\n"
        )

    def allocation(self, buffer: Buffer) -> str:
        return f"{self._memory(buffer).name} = memref.alloc() : {_memref(buffer)}\n"

    def _arithmetic(self, statement: Statement, detail: nodes.Detail) -> str:
        if statement.opcode == "barrier":
            return "gpu.barrier"
        if statement.opcode == "thread":
            return "arith.addi %thread, %zero : index"
        return super()._arithmetic(statement, detail)

    def _access(self, statement: Statement) -> None:
        if statement.opcode == "prefetch":
            return
        (buffer,), (position, *stored) = statement.buffers, statement.operands
        place = f"{self._memory(buffer).name}[{self._position(buffer, position)}]"
        (value,) = stored or statement.results
        name, types = self.name(value), _memref(buffer)
        dialect = "vector" if value.lanes > 1 else "memref"
        types += f", {type_of(value)}" * (value.lanes > 1)
        text = f"{dialect}.store {name}," if stored else f"{name} = {dialect}.load"
        self._lines.append(f"{text} {place} : {types}")


def _memref(buffer: Buffer) -> str:
    length = "?" if isinstance(buffer.length, Var) else buffer.length
    is_shared = buffer.space == nodes.SHARED
    space = "#gpu.address_space<workgroup>" if is_shared else "#hal.descriptor_type<storage_buffer>"
    return f"memref<{length}x{ELEMENTS[buffer.dtype]}, {space}>"
