"""Prints a kernel as an entry point of a `stream.executable`, which IREE dispatches."""

from iree.jax.compiler.kernels import nodes
from iree.jax.compiler.kernels.nodes import Buffer, Kernel, Statement, Var
from iree.jax.compiler.kernels.printer import ELEMENTS, Printer, type_of


def executable(kernel: Kernel, symbol: str, name: str, operands: int) -> str:
    """An executable of one kernel.

    `operands` counts the bindings that come before the sizes among the parameters.
    """
    printer, bindings = _MemrefPrinter(), kernel.bindings
    parameters = [f"%binding{buffer.number}: !stream.binding" for buffer in bindings]
    parameters[operands:operands] = [f"{printer.name(size)}: index" for size in kernel.sizes]
    export = f"""
        stream.executable.export public @{name}
            workgroups(%n: index, %launch: index) -> (index, index, index) {{
            %one = arith.constant 1 : index
            stream.return %n, %one, %one : index, index, index
        }}"""
    # IREE may place an array at an offset in the buffer it binds. It resolves that only while it
    # flattens the array, and only if the offset is not a constant: hence a zero that it cannot see.
    views = "\n".join(map(printer.subspan, bindings))
    function = f"""
        func.func @{name}({", ".join(parameters)}) {{
            {printer.name(nodes.HAS_VECTORS)} = arith.constant false
            {printer.name(nodes.WORKGROUP)} = stream.dispatch.workgroup.id[0] : index
            %zero = arith.constant 0 : index
            %row = stream.dispatch.workgroup.id[1] : index
            %alignment = arith.constant 64 : index
            %hidden_zero = arith.muli %row, %alignment : index
            {Printer().text(kernel.prologue)}
            {views}
            {printer.text(kernel.body)}
            return
        }}"""
    return f"stream.executable private @{symbol} {{ {export} builtin.module {{ {function} }} }}"


class _MemrefPrinter(Printer):
    """Prints memory as memrefs, for lowering's kernels, which have none but their bindings."""

    def subspan(self, buffer: Buffer) -> str:
        size = f"{{{self.name(buffer.length)}}}" if isinstance(buffer.length, Var) else ""
        return (
            f"{self._memory(buffer).name} = stream.binding.subspan %binding{buffer.number}"
            f"[%hidden_zero] : !stream.binding -> {_memref(buffer)}{size}"
        )

    def _access(self, statement: Statement) -> None:
        (buffer,), (position, *stored) = statement.buffers, statement.operands
        place = f"{self._memory(buffer).name}[%zero, {self._position(buffer, position)}]"
        (value,) = stored or statement.results
        dialect, types = "memref", _memref(buffer)
        if value.lanes > 1:
            dialect, types = "vector", f"{types}, {type_of(value)}"
        name = self.name(value)
        text = f"{dialect}.store {name}," if stored else f"{name} = {dialect}.load"
        self._lines.append(f"{text} {place} : {types}")


def _memref(buffer: Buffer) -> str:
    """The memref type of a buffer.

    It has a first axis of one, since IREE resolves an array's offset only as it flattens it.
    """
    length = "?" if isinstance(buffer.length, Var) else buffer.length
    return f"memref<1x{length}x{ELEMENTS[buffer.dtype]}, strided<[{length}, 1], offset: ?>>"
