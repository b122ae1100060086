"""Prints the kernel IR as MLIR. The types of a statement choose its operation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from iree.jax.compiler.kernels import formulas, nodes
from iree.jax.compiler.kernels.nodes import Block, Buffer, Detail, Kernel, Statement, Var
from iree.jax.format.arrays import DTYPES

ELEMENTS = {name: text.removeprefix("u") for name, text in DTYPES.items()} | {nodes.INDEX: "index"}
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
    **{name: f"math.{name}" for name in ("ceil", "floor", "fma", "rsqrt", "sqrt")},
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


def type_of(var: Var) -> str:
    element = ELEMENTS[var.dtype]
    return element if var.lanes == 1 else f"vector<{var.lanes}x{element}>"


class Memory(NamedTuple):
    """The name of a buffer of the outermost kernel, and where in it an array begins."""

    name: str
    buffer: Buffer
    offset: str | None = None


class Printer:
    """Prints statements as MLIR, with all formulas and called kernels inlined.

    Inside one of those, `names` and `arrays` have what the caller gives, by number.
    """

    def __init__(
        self,
        names: Mapping[int, str] | None = None,
        arrays: Mapping[int, Memory] | None = None,
        prefix: str = "v",
    ) -> None:
        self._names, self._arrays, self._prefix = dict(names or {}), arrays or {}, prefix
        self._lines: list[str] = []
        # The results of the formulas in scope, by their name and their operands.
        self._computed: dict[tuple[Detail, str], list[str]] = {}

    def name(self, var: Var) -> str:
        return self._names.get(var.number) or f"%{self._prefix}{var.number}"

    def text(self, statements: Sequence[Statement]) -> str:
        self._add(statements)
        return "\n".join(self._lines)

    def _memory(self, buffer: Buffer) -> Memory:
        return self._arrays.get(buffer.number) or Memory(f"%array{buffer.number}", buffer)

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
                self._call(statement, statement.detail)
            elif statement.opcode in (formulas.USUAL, formulas.RARE):
                if (
                    key := (statement.detail, self._list(statement.operands))
                ) not in self._computed:
                    self._computed[key] = self._formula(statement)
                numbers = (x.number for x in statement.results)
                self._names.update(zip(numbers, self._computed[key], strict=True))
            elif statement.buffers:
                self._access(statement)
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
            case "lane":
                vector, lane = map(self.name, operands)
                return f"vector.extract {vector}[{lane}] : {target} from {source}"
            case "with_lane":
                scalar, vector, lane = map(self.name, operands)
                return f"vector.insert {scalar}, {vector}[{lane}] : {source} into {target}"
            case "any_lane":
                return f"vector.reduction <or>, {given} : {source} into {target}"
            case "first_lane":
                name, bits = self.name(result), f"i{operands[0].lanes}"
                self._lines.append(f"{name}_mask = llvm.bitcast {given} : {source} to {bits}")
                self._lines.append(f"{name}_count = math.cttz {name}_mask : {bits}")
                return f"arith.index_castui {name}_count : {bits} to index"
            case "sum_lanes":
                return f"vector.reduction <add>, {given} fastmath<reassoc> : {source} into {target}"
        return f"{_FOR_ANY_TYPE[opcode]} {given} : {source}"

    def _access(self, statement: Statement) -> None:
        """Adds the lines of a statement that touches memory, as a subclass addresses that."""
        raise NotImplementedError(statement.opcode)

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
        outer, self._computed = self._computed, dict(self._computed)
        self._add(block.statements)
        self._computed = outer
        listing = f"{self._list(values)} : {', '.join(map(type_of, values))}" if values else ""
        self._lines.append(f"{terminator} {listing} }}")

    def _formula(self, use: Statement) -> list[str]:
        """Adds its lines, and returns the names of its results."""
        body = formulas.body(formulas.key(use))
        pairs = zip(body.arguments, use.operands, strict=True)
        inner = self._inner({x.number: self.name(y) for x, y in pairs}, {})
        self._lines.append(inner.text(body.statements))
        return list(map(inner.name, body.results))

    def _call(self, call: Statement, callee: Kernel) -> None:
        """Inlines one workgroup of a called kernel, which has no memory but its bindings."""
        given = nodes.WORKGROUP, *callee.sizes
        names = {x.number: self.name(y) for x, y in zip(given, call.operands, strict=False)}
        names[nodes.HAS_VECTORS.number] = self.name(nodes.HAS_VECTORS)
        passed = zip(callee.buffers, call.buffers, call.operands[len(given) :], strict=True)
        arrays = {
            theirs.number: self._memory(ours)._replace(offset=self._position(ours, offset))
            for theirs, ours, offset in passed
        }
        self._lines.append(self._inner(names, arrays).text((*callee.prologue, *callee.body)))

    def _inner(self, names: Mapping[int, str], arrays: Mapping[int, Memory]) -> Self:
        return type(self)(names, arrays, f"{self._prefix}{len(self._lines)}_")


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
    return int(ELEMENTS[var.dtype].lstrip("bfi").partition("E")[0])
