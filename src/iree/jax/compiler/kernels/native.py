"""Prints a kernel as a plain function for a CPU.

In C it is `void kernel(const Word *arguments, uint32_t workgroup)`. A word has 64 bits, and holds
an address or a size. The addresses of the kernel's bindings come first.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from iree.jax.compiler.kernels import formulas, nodes, sharing
from iree.jax.compiler.kernels.nodes import Buffer, Kernel, Statement, Var
from iree.jax.compiler.kernels.printer import ELEMENTS, Memory, Printer, type_of
from iree.jax.format.arrays import ALIGNMENT

# The function's name in `code`, and its type. The functions that it calls are named after it.
NAME, TYPE = "@kernel", "!llvm.func<void (ptr, i32)>"


def code(kernel: Kernel) -> str:
    """The MLIR of a kernel's function, which depends neither on its label nor on its module."""
    printer, bindings, lines = _PointerPrinter(), kernel.bindings, []
    printer.functions = _Functions()
    arguments: list[Buffer | Var] = [*bindings, *kernel.sizes]
    for place, x in enumerate(arguments):
        word = f"%word{place}"
        lines.append(f"{word} = llvm.getelementptr %arguments[{place}] : {_step('i64')}")
        if isinstance(x, Buffer):
            lines.append(f"%array{x.number} = llvm.load {word} : !llvm.ptr -> !llvm.ptr")
        else:
            lines.append(f"{word}_size = llvm.load {word} : !llvm.ptr -> i64")
            lines.append(f"{printer.name(x)} = arith.index_cast {word}_size : i64 to index")
    lines += (_declaration(x, bindings[-1]) for x in kernel.buffers if x.space != nodes.BINDING)
    head = "\n".join(lines)
    main = f"""llvm.func internal {NAME}(%arguments: !llvm.ptr, %workgroup: i32) {{
        %one = llvm.mlir.constant(1 : i32) : i32
        {head}
        {printer.name(nodes.WORKGROUP)} = arith.index_castui %workgroup : i32 to index
        {printer.name(nodes.HAS_VECTORS)} = arith.constant true
        {printer.text((*kernel.prologue, *kernel.body))}
        llvm.return
    }}"""
    return "\n".join([main, *printer.functions.definitions])


def _declaration(buffer: Buffer, scratch: Buffer) -> str:
    name = f"%array{buffer.number}"
    if buffer.space == nodes.SCRATCH:
        return f"""{name}_offset = llvm.mlir.constant({buffer.offset} : i64) : i64
            {name} = llvm.getelementptr inbounds %array{scratch.number}[{name}_offset]
                : (!llvm.ptr, i64) -> !llvm.ptr, i8"""
    array = f"!llvm.array<{buffer.length} x {_stored(buffer.dtype)}>"
    return f"{name} = llvm.alloca %one x {array} {{alignment = {ALIGNMENT}}} : (i32) -> !llvm.ptr"


class _Functions:
    """The functions that one kernel calls. Each object file has its own copy of them."""

    def __init__(self) -> None:
        self._names: dict[sharing.Callee, str] = {}
        self.definitions: list[str] = []

    def name(self, callee: sharing.Callee, is_rare: bool = False) -> str:
        if callee not in self._names:
            name = self._names[callee] = f"{NAME}_{len(self._names)}"
            printer = _PointerPrinter()
            printer.functions = self
            if isinstance(callee, Kernel):
                signature, body = _of_kernel(callee, printer)
            else:
                signature, body = _of_formula(callee, printer)
            # LLVM moves the spills around a cold call out of the usual path.
            attributes = 'no_inline, passthrough = ["cold"]' if is_rare else "no_inline"
            head = f"llvm.func internal {name}{signature} attributes {{{attributes}}}"
            self.definitions.append(f"{head} {{\n{body}\n}}")
        return self._names[callee]


def _of_kernel(kernel: Kernel, printer: Printer) -> tuple[str, str]:
    """The signature and the body of a called kernel's function.

    It takes the workgroup, the sizes, and the arrays' addresses.
    """
    numbers = [printer.name(x) for x in (nodes.WORKGROUP, *kernel.sizes)]
    arrays = [f"%array{x.number}: !llvm.ptr" for x in kernel.buffers]
    lines = [
        *(f"{x} = arith.index_cast {x}_word : i64 to index" for x in numbers),
        f"{printer.name(nodes.HAS_VECTORS)} = arith.constant true",
        printer.text((*kernel.prologue, *kernel.body)),
        "llvm.return",
    ]
    return f"({', '.join([*(f'{x}_word: i64' for x in numbers), *arrays])})", "\n".join(lines)


def _of_formula(key: formulas.Key, printer: Printer) -> tuple[str, str]:
    """The signature and the body of a formula's function, which returns a struct of results."""
    body = formulas.body(key)
    struct = _struct(body.results)
    lines = [printer.text(body.statements), f"%results0 = llvm.mlir.poison : {struct}"]
    lines += (
        f"%results{i + 1} = llvm.insertvalue {printer.name(x)}, %results{i}[{i}] : {struct}"
        for i, x in enumerate(body.results)
    )
    lines.append(f"llvm.return %results{len(body.results)} : {struct}")
    parameters = ", ".join(f"{printer.name(x)}: {type_of(x)}" for x in body.arguments)
    return f"({parameters}) -> {struct}", "\n".join(lines)


def _struct(members: Sequence[Var]) -> str:
    return f"!llvm.struct<({', '.join(map(type_of, members))})>"


class _PointerPrinter(Printer):
    functions: _Functions

    def text(self, statements: Sequence[Statement]) -> str:
        self._shared = sharing.shared(statements)
        return super().text(statements)

    def _inner(self, names: Mapping[int, str], arrays: Mapping[int, Memory]) -> Self:
        inner = super()._inner(names, arrays)
        inner.functions = self.functions
        return inner

    def _formula(self, use: Statement) -> list[str]:
        if (key := formulas.key(use)) not in self._shared:
            return super()._formula(use)
        function = self.functions.name(key, use.opcode == formulas.RARE)
        names, struct = list(map(self.name, use.results)), _struct(use.results)
        type_ = f"({', '.join(map(type_of, use.operands))}) -> {struct}"
        whole = f"{names[0]}_all"
        self._lines.append(f"{whole} = llvm.call {function}({self._list(use.operands)}) : {type_}")
        self._lines += (
            f"{x} = llvm.extractvalue {whole}[{i}] : {struct}" for i, x in enumerate(names)
        )
        return names

    def _call(self, call: Statement, callee: Kernel) -> None:
        if callee not in self._shared:
            super()._call(call, callee)
            return
        count, given = 1 + len(callee.sizes), {}
        for number in call.operands[:count]:
            word = f"%{self._prefix}word{len(self._lines)}"
            self._lines.append(f"{word} = arith.index_cast {self.name(number)} : index to i64")
            given[word] = "i64"
        for buffer, offset in zip(call.buffers, call.operands[count:], strict=True):
            given[self._address(buffer, offset, "")] = "!llvm.ptr"
        function, types = self.functions.name(callee), ", ".join(given.values())
        self._lines.append(f"llvm.call {function}({', '.join(given)}) : ({types}) -> ()")

    def _access(self, statement: Statement) -> None:
        (buffer,), (position, *stored) = statement.buffers, statement.operands
        opcode, element, add = statement.opcode, _stored(buffer.dtype), self._lines.append
        # What is prefetched need not exist.
        at = self._address(buffer, position, "" if opcode == "prefetch" else "inbounds")
        if opcode == "prefetch" and isinstance(level := statement.detail, int):
            hints = f"rw = 0 : i32, hint = {4 - level} : i32, cache = 1 : i32"
            add(f'"llvm.intr.prefetch"({at}) <{{{hints}}}> : (!llvm.ptr) -> ()')
            return
        mask = stored.pop(0) if opcode.startswith("masked_") else None
        (value,) = stored or statement.results
        name, type_, alignment = self.name(value), type_of(value), np.dtype(buffer.dtype).itemsize
        bits = element if value.lanes == 1 else f"vector<{value.lanes}x{element}>"
        raw = name if bits == type_ else f"{at}_bits"
        if stored:
            add(f"{raw} = arith.bitcast {name} : {type_} to {bits}" * (raw != name))
        if mask:
            add(_masked(opcode, raw, bits, at, self.name(mask), value.lanes, alignment))
        elif stored:
            add(f"llvm.store {raw}, {at} <alignment = {alignment}> : {bits}, !llvm.ptr")
        elif opcode == "gather":
            pointers, truths = (f"vector<{value.lanes}x{x}>" for x in ("!llvm.ptr", "i1"))
            add(f"""{at}_all = arith.constant dense<true> : {truths}
                {raw} = llvm.intr.masked.gather({at}, {at}_all), alignment(1)
                    : ({pointers}, {truths}) -> {bits}""")
        else:
            # Another thread may change what is volatile, so LLVM must not move the load.
            load = "llvm.load volatile" if opcode == "load_volatile" else "llvm.load"
            add(f"{raw} = {load} {at} <alignment = {alignment}> : !llvm.ptr -> {bits}")
        add(f"{name} = arith.bitcast {raw} : {bits} to {type_}" * (raw != name and not stored))

    def _address(self, buffer: Buffer, position: Var, promise: str) -> str:
        given, name = self._position(buffer, position), f"%{self._prefix}at{len(self._lines)}"
        wide, pointer = (
            x if position.lanes == 1 else f"vector<{position.lanes}x{x}>"
            for x in ("i64", "!llvm.ptr")
        )
        self._lines.append(
            f"{name}_place = arith.index_cast {given} : {type_of(position)} to {wide}\n"
            f"{name} = llvm.getelementptr {promise} {self._memory(buffer).name}[{name}_place]"
            f" : (!llvm.ptr, {wide}) -> {pointer}, {_stored(buffer.dtype)}"
        )
        return name


def _masked(opcode: str, value: str, type_: str, at: str, mask: str, lanes: int, width: int) -> str:
    """An access to the lanes of a mask, whose elements take `width` bytes."""
    truths, is_adjacent = f"vector<{lanes}xi1>", opcode in ("masked_load", "masked_store")
    pointer = "!llvm.ptr" if is_adjacent else f"vector<{lanes}x!llvm.ptr>"
    head = f'"llvm.intr.{opcode.replace("_", ".")}"'
    aligned = f"<{{alignment = {width} : i64}}>"
    if opcode in ("masked_store", "masked_scatter"):
        return f"{head}({value}, {at}, {mask}) {aligned} : ({type_}, {pointer}, {truths}) -> ()"
    return f"""{at}_zeros = llvm.mlir.zero : {type_}
        {value} = {head}({at}, {mask}, {at}_zeros) {aligned}
            : ({pointer}, {truths}, {type_}) -> {type_}"""


def _stored(dtype: str) -> str:
    """The element type in which LLVM sees a dtype.

    It lacks the smallest floats, and IREE's passes turn them into integers.
    """
    element = ELEMENTS[dtype]
    return "i16" if element == "bf16" else "i8" if element.startswith("f8") else element


def _step(element: str) -> str:
    return f"(!llvm.ptr) -> !llvm.ptr, {element}"
