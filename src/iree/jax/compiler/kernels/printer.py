"""Prints the kernel IR as MLIR. The types of a statement choose its operation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from iree.jax.compiler.kernels import nodes
from iree.jax.compiler.kernels.nodes import Block, Buffer, Detail, Kernel, Statement, Var
from iree.jax.format.arrays import DTYPES

_ELEMENTS = {name: text.removeprefix("u") for name, text in DTYPES.items()} | {nodes.INDEX: "index"}
_FLOAT, _SIGNED, _UNSIGNED = range(3)
# For floats, signed and unsigned integers.
_BY_TYPE = {
    "add": ("addf", "addi", "addi"),
    "subtract": ("subf", "subi", "subi"),
    "multiply": ("mulf", "muli", "muli"),
    "divide": ("divf", "divsi", "divui"),
    "remainder": ("remf", "remsi", "remui"),
    "minimum": ("minimumf", "minsi", "minui"),
    "maximum": ("maximumf", "maxsi", "maxui"),
    "less": ("cmpf olt,", "cmpi slt,", "cmpi ult,"),
    "less_equal": ("cmpf ole,", "cmpi sle,", "cmpi ule,"),
    "equal": ("cmpf oeq,", "cmpi eq,", "cmpi eq,"),
}
_FOR_ANY_TYPE = {
    **{name: f"arith.{name}i" for name in ("and", "or", "xor")},
    **{name: f"math.{name}" for name in ("ceil", "floor", "fma", "rsqrt", "sqrt", "tanh")},
    **{name: f"math.{name}" for name in ("exp", "exp2", "expm1", "log", "log1p")},
    "abs": "math.absf",
    "count_leading_zeros": "math.ctlz",
    "count_ones": "math.ctpop",
    "multiply_add": "vector.fma",
    "negate": "arith.negf",
    "round_half_away": "math.round",
    "round_half_even": "math.roundeven",
    "shift_left": "arith.shli",
    "shift_right_arithmetic": "arith.shrsi",
    "shift_right_logical": "arith.shrui",
    "unordered": "arith.cmpf uno,",
}


def executable(name: str, entry_points: Sequence[tuple[str, str]]) -> str:
    exports, functions = ("\n".join(texts) for texts in zip(*entry_points, strict=True))
    return f"stream.executable private @{name} {{ {exports} builtin.module {{ {functions} }} }}"


def entry_point(
    kernel: Kernel, name: str, has_vectors: bool, operands: int, spacing: int
) -> tuple[str, str]:
    """The declaration of a kernel in an executable, and its function.

    `operands` counts the bindings that come before the sizes among the parameters. Of each
    `spacing` workgroups, only the first gets work.
    """
    printer, bindings = Printer(), kernel.bindings
    parameters = [f"%binding{buffer.number}: !stream.binding" for buffer in bindings]
    parameters[operands:operands] = [f"{printer.name(size)}: index" for size in kernel.sizes]
    # IREE may place an array at an offset in the buffer it binds. Outside LLVM it resolves that
    # only while it flattens the array, and only if the offset is not a constant: hence a zero that
    # it cannot see.
    prologue = Printer().text(kernel.prologue)
    views = "\n".join(printer.subspan(buffer, buffer, "%hidden_zero") for buffer in bindings)
    for buffer in kernel.buffers:
        if buffer.space != nodes.BINDING:
            printer.declare(buffer, bindings[-1])
    workgroup = printer.name(nodes.WORKGROUP)
    export = f"""
        stream.executable.export public @{name}
            workgroups(%n: index, %launch: index) -> (index, index, index) {{
            %one = arith.constant 1 : index
            %spacing = arith.constant {spacing} : index
            %count = arith.muli %n, %spacing : index
            stream.return %count, %one, %one : index, index, index
        }}"""
    function = f"""
        func.func @{name}({", ".join(parameters)}) {{
            {printer.name(nodes.HAS_VECTORS)} = arith.constant {str(has_vectors).lower()}
            %id = stream.dispatch.workgroup.id[0] : index
            %spacing = arith.constant {spacing} : index
            {workgroup} = arith.divui %id, %spacing : index
            %rest = arith.remui %id, %spacing : index
            %zero = arith.constant 0 : index
            %has_work = arith.cmpi eq, %rest, %zero : index
            %row = stream.dispatch.workgroup.id[1] : index
            %alignment = arith.constant 64 : index
            %hidden_zero = arith.muli %row, %alignment : index
            {prologue}
            {views}
            scf.if %has_work {{
                {printer.text(kernel.body)}
            }}
            return
        }}"""
    return export, function


def type_of(var: Var) -> str:
    element = _ELEMENTS[var.dtype]
    return element if var.lanes == 1 else f"vector<{var.lanes}x{element}>"


class _Memory(NamedTuple):
    """A memref, and where in it an array begins."""

    name: str
    type: str
    offset: str | None = None


class Printer:
    """In a kernel that is called, `names` and `arrays` have what the caller gives, by number."""

    def __init__(
        self,
        names: Mapping[int, str] | None = None,
        arrays: Mapping[int, _Memory] | None = None,
        prefix: str = "v",
    ) -> None:
        self._names, self._arrays, self._prefix = names or {}, arrays or {}, prefix
        self._lines: list[str] = []

    def name(self, var: Var) -> str:
        return self._names.get(var.number) or f"%{self._prefix}{var.number}"

    def text(self, statements: Iterable[Statement]) -> str:
        self._add(statements)
        return "\n".join(self._lines)

    def subspan(self, buffer: Buffer, binding: Buffer, offset: str) -> str:
        size = f"{{{self.name(buffer.length)}}}" if isinstance(buffer.length, Var) else ""
        return (
            f"{self._memory(buffer).name} = stream.binding.subspan %binding{binding.number}"
            f"[{offset}] : !stream.binding -> {_memref(buffer)}{size}"
        )

    def declare(self, buffer: Buffer, scratch: Buffer) -> None:
        name = self._memory(buffer).name
        if buffer.space == nodes.SCRATCH:
            self._lines.append(f"{name}_offset = arith.constant {buffer.offset} : index")
            self._lines.append(self.subspan(buffer, scratch, f"{name}_offset"))
        else:
            plain = f"memref<1x{buffer.length}x{_ELEMENTS[buffer.dtype]}>"
            self._lines.append(f"{name}_plain = memref.alloca() : {plain}")
            self._lines.append(f"{name} = memref.cast {name}_plain : {plain} to {_memref(buffer)}")

    def _memory(self, buffer: Buffer) -> _Memory:
        return self._arrays.get(buffer.number) or _Memory(f"%array{buffer.number}", _memref(buffer))

    def _position(self, buffer: Buffer, position: Var) -> str:
        if (offset := self._memory(buffer).offset) is None:
            return self.name(position)
        name, type_ = f"%{self._prefix}place{len(self._lines)}", type_of(position)
        if position.lanes > 1:
            self._lines.append(f"{name}_first = vector.broadcast {offset} : index to {type_}")
            offset = f"{name}_first"
        self._lines.append(f"{name} = arith.addi {self.name(position)}, {offset} : {type_}")
        return name

    def _list(self, variables: Iterable[Var]) -> str:
        return ", ".join(map(self.name, variables))

    def _add(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            results = f"{self._list(statement.results)} = " if statement.results else ""
            if statement.blocks:
                self._control_flow(statement, results)
            elif isinstance(statement.detail, Kernel):
                self._inline(statement, statement.detail)
            elif statement.opcode == "gather":
                self._gather(statement)
            elif statement.opcode == "load_volatile":
                self._load_volatile(statement)
            elif statement.buffers:
                self._lines.append(results + self._access(statement))
            else:
                self._lines.append(results + self._arithmetic(statement, statement.detail))

    def _arithmetic(self, statement: Statement, detail: Detail) -> str:
        opcode, (result,), operands = statement[:3]
        target = type_of(result)
        if opcode == "constant" and isinstance(detail, tuple):
            return f"arith.constant dense<{list(detail)}> : {target}"
        if opcode == "constant" and isinstance(detail, int):
            return f"arith.constant {hex(detail) if _kind(result) == _FLOAT else detail} : {target}"
        given, source = self._list(operands), type_of(operands[0])
        if opcode in _BY_TYPE:
            return f"arith.{_BY_TYPE[opcode][_kind(operands[0])]} {given} : {source}"
        match opcode:
            case "broadcast":
                return f"vector.broadcast {given} : {source} to {target}"
            case "bitcast":
                return f"arith.bitcast {given} : {source} to {target}"
            case "reinterpret":
                return f"vector.bitcast {given} : {source} to {target}"
            case "intrinsic":
                types = ", ".join(map(type_of, operands))
                return f'llvm.call_intrinsic "{detail}"({given}) : ({types}) -> {target}'
            case "convert":
                return f"arith.{_conversion(operands[0], result)} {given} : {source} to {target}"
            case "select":
                return f"arith.select {given} : {source}, {target}"
            case "from_lanes":
                return f"vector.from_elements {given} : {target}"
            case "lanes" if isinstance(detail, tuple) and result.lanes == 1:
                return f"vector.extract {given}{list(detail)} : {target} from {source}"
            case "lanes" if isinstance(detail, tuple):
                pair = operands[0], operands[-1]
                types = ", ".join(map(type_of, pair))
                return f"vector.shuffle {self._list(pair)} {list(detail)} : {types}"
            case "sum_lanes":
                return f"vector.reduction <add>, {given} fastmath<reassoc> : {source} into {target}"
        return f"{_FOR_ANY_TYPE[opcode]} {given} : {source}"

    def _access(self, statement: Statement) -> str:
        (buffer,), (position, *stored) = statement.buffers, statement.operands
        array, type_, _ = self._memory(buffer)
        place = f"{array}[%zero, {self._position(buffer, position)}]"
        if statement.opcode == "prefetch" and isinstance(level := statement.detail, int):
            return f"memref.prefetch {place}, read, locality<{4 - level}>, data : {type_}"
        (value,) = stored or statement.results
        text = f"store {self.name(value)}, {place}" if stored else f"load {place}"
        if value.lanes == 1:
            return f"memref.{text} : {type_}"
        return f"vector.{text} : {type_}, {type_of(value)}"

    def _gather(self, statement: Statement) -> None:
        """In LLVM's own terms, since IREE cannot lower `vector.gather`."""
        (buffer,), (places,), (result,) = statement.buffers, statement.operands, statement.results
        x, element, lanes = self.name(result), _ELEMENTS[buffer.dtype], result.lanes
        wide, pointers, mask = (f"vector<{lanes}x{t}>" for t in ("i64", "!llvm.ptr", "i1"))
        given = self._position(buffer, places)
        self._point_at(buffer, x)
        self._lines.append(f"""
            {x}_places = arith.index_cast {given} : {type_of(places)} to {wide}
            {x}_each = llvm.getelementptr {x}_first[{x}_places]
                : (!llvm.ptr, {wide}) -> {pointers}, {element}
            {x}_all = arith.constant dense<true> : {mask}
            {x} = llvm.intr.masked.gather({x}_each, {x}_all), alignment(1)
                : ({pointers}, {mask}) -> {type_of(result)}""")

    def _load_volatile(self, statement: Statement) -> None:
        """Reads an element that another thread may change, so LLVM must not move the load."""
        (buffer,), (place,), (result,) = statement.buffers, statement.operands, statement.results
        x, element, given = self.name(result), type_of(result), self._position(buffer, place)
        self._point_at(buffer, x)
        self._lines.append(f"""
            {x}_place = arith.index_cast {given} : index to i64
            {x}_at = llvm.getelementptr {x}_first[{x}_place]
                : (!llvm.ptr, i64) -> !llvm.ptr, {element}
            {x} = llvm.load volatile {x}_at : !llvm.ptr -> {element}""")

    def _point_at(self, buffer: Buffer, x: str) -> None:
        """Defines `{x}_first`, LLVM's pointer to a buffer's first element."""
        (array, type_, _), element = self._memory(buffer), _ELEMENTS[buffer.dtype]
        self._lines.append(f"""
            {x}_parts:6 = memref.extract_strided_metadata {array}
                : {type_} -> memref<{element}>, index, index, index, index, index
            {x}_base = memref.extract_aligned_pointer_as_index {x}_parts#0
                : memref<{element}> -> index
            {x}_address = arith.index_castui {x}_base : index to i64
            {x}_offset = arith.index_cast {x}_parts#1 : index to i64
            {x}_pointer = llvm.inttoptr {x}_address : i64 to !llvm.ptr
            {x}_first = llvm.getelementptr {x}_pointer[{x}_offset]
                : (!llvm.ptr, i64) -> !llvm.ptr, {element}""")

    def _control_flow(self, statement: Statement, results: str) -> None:
        first, last = statement.blocks[0], statement.blocks[-1]
        types, operands = ", ".join(map(type_of, statement.results)), statement.operands
        match statement.opcode:
            case "for":
                index, start, stop, step = map(self.name, (first.arguments[0], *operands[:3]))
                carried = self._bind(first.arguments[1:], operands[3:])
                head = f"scf.for {index} = {start} to {stop} step {step} iter_args({carried})"
            case "while":
                head = f"scf.while ({self._bind(first.arguments, operands)}) : ({types})"
            case _:
                head = f"scf.if {self._list(operands)}"
        self._lines.append(f"{results}{head} -> ({types}) {{")
        if statement.opcode == "while":
            self._block(first, f"scf.condition({self.name(first.results[0])})", first.results[1:])
            arguments = ", ".join(f"{self.name(x)}: {type_of(x)}" for x in last.arguments)
            self._lines.append(f"do {{ ^bb0({arguments}):")
        elif statement.opcode == "if":
            self._block(first, "scf.yield", first.results)
            self._lines.append("else {")
        self._block(last, "scf.yield", last.results)

    def _bind(self, arguments: Sequence[Var], values: Sequence[Var]) -> str:
        pairs = zip(arguments, values, strict=True)
        return ", ".join(f"{self.name(argument)} = {self.name(value)}" for argument, value in pairs)

    def _block(self, block: Block, terminator: str, values: Sequence[Var]) -> None:
        self._add(block.statements)
        listing = f"{self._list(values)} : {', '.join(map(type_of, values))}" if values else ""
        self._lines.append(f"{terminator} {listing} }}")

    def _inline(self, call: Statement, callee: Kernel) -> None:
        """A call runs one workgroup of a kernel that has only bindings."""
        given = nodes.WORKGROUP, *callee.sizes
        names = {x.number: self.name(y) for x, y in zip(given, call.operands, strict=False)}
        names[nodes.HAS_VECTORS.number] = self.name(nodes.HAS_VECTORS)
        passed = zip(callee.buffers, call.buffers, call.operands[len(given) :], strict=True)
        arrays = {
            theirs.number: self._memory(ours)._replace(offset=self._position(ours, offset))
            for theirs, ours, offset in passed
        }
        prefix = f"{self._prefix}{len(self._lines)}_"
        self._lines.append(Printer(names, arrays, prefix).text((*callee.prologue, *callee.body)))


def _memref(buffer: Buffer) -> str:
    """It has a first axis of one, since IREE resolves an array's offset only as it flattens it."""
    length = "?" if isinstance(buffer.length, Var) else buffer.length
    return f"memref<1x{length}x{_ELEMENTS[buffer.dtype]}, strided<[{length}, 1], offset: ?>>"


def _kind(var: Var) -> int:
    if "float" in var.dtype:
        return _FLOAT
    return _SIGNED if var.dtype.startswith("i") else _UNSIGNED


def _conversion(source: Var, target: Var) -> str:
    if nodes.INDEX in (source.dtype, target.dtype):
        return "index_cast"
    is_wider = _bits(target) > _bits(source)
    if _kind(source) == _FLOAT:
        return ("extf" if is_wider else "truncf", "fptosi", "fptoui")[_kind(target)]
    sign = "s" if _kind(source) == _SIGNED else "u"
    if _kind(target) == _FLOAT:
        return f"{sign}itofp"
    return f"ext{sign}i" if is_wider else "trunci"


def _bits(var: Var) -> int:
    return int(_ELEMENTS[var.dtype].lstrip("bfi").partition("E")[0])
