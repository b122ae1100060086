"""Translates IREE's inline schedule, operation by operation. It refuses any that it does not know.

`hal.buffer` and `util.buffer` both become a `Buffer`. Arguments are copied in, because kernels need
aligned memory and the state may keep one. Results are copied out.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from iree.compiler import ir

from iree.jax.cgen import integers, names
from iree.jax.cgen.interface import Function, requirement
from iree.jax.cgen.schedule import (
    BUFFER,
    Allocation,
    Assignment,
    Block,
    Call,
    Expression,
    Jump,
    Operand,
    Routine,
    Schedule,
    Variable,
    compose,
    expression,
    listing,
)
from iree.jax.cgen.weights import Weights
from iree.jax.compiler.ir import ops
from iree.jax.errors import CompileError
from iree.jax.format import checks

_C_TYPES = integers.C_TYPES | dict.fromkeys(("!hal.buffer", "!util.buffer"), BUFFER)
# `create` finds the kernels, and there is one device.
_IMPLIED_TYPES = ("!hal.executable", "!hal.device")
_IS_CHANGING_STATE = Variable("m->is_changing_state", "bool", is_global=True)
_WRITERS = ("hal_loader.executable.dispatch", "util.buffer.copy", "util.buffer.fill")
_STORE = "util.global.store"


@dataclass(frozen=True)
class _View:
    """An argument or a result."""

    buffer: Expression
    offset: Operand
    shape: Sequence[Operand]


def read(
    module: ir.Module,
    functions: Sequence[Function],
    in_place: Container[str],
    weights: Weights,
    members: names.Scope,
) -> Schedule:
    """`in_place` names the procedures whose kernels overwrite their state.

    `members` are those of the instance, to which it adds its globals.
    """
    parts = [op.operation for op in module.body.operations]
    if unknown := {op.name for op in parts} - {"util.func", "util.global", "util.initializer"}:
        raise _unknown(f"the operation {min(unknown)}")
    context = _Context(weights, members)
    first_values = [
        step for op in parts if op.name == "util.global" for step in context.declare(op)
    ]
    initializers = [op for op in parts if op.name == "util.initializer" and not _is_implied(op)]
    initializer = _Reader(context).initializer(first_values, initializers)
    symbols = ir.SymbolTable(module.operation)
    procedures = {
        f.schedule_name: _Reader(context).procedure(
            symbols[f.signature.name].operation, f, f.signature.name in in_place
        )
        for function in functions
        for f in function.scheduled
    }
    written = {step.target for step in initializer.steps()}
    if any(x.type == BUFFER and x not in written for x in context.globals.values()):
        raise CompileError("IREE has lost the first value of a global.")
    variables = [*context.globals.values()]
    schedule = Schedule(initializer, procedures, variables, [*context.kernels], context.messages)
    for routine in schedule.routines:
        routine.drop_unused_variables()
    return schedule


class _Context:
    """What the routines share."""

    def __init__(self, weights: Weights, members: names.Scope) -> None:
        self.weights = weights
        self.globals: dict[str, Variable] = {}
        self.mutable: set[str] = set()
        self.kernels: dict[str, int] = {}
        self.messages: list[str] = []
        # The plan tells the variables of all routines apart by name.
        self.numbers = itertools.count()
        self._scope = members

    def declare(self, op: ir.Operation) -> Iterator[Assignment]:
        symbol, type_ = op.attributes["sym_name"].value, op.attributes["type"].value
        if str(type_) in _IMPLIED_TYPES:
            return
        name = f"m->{self._scope.claim(symbol)}"
        self.globals[symbol] = Variable(name, _c_type(type_), is_global=True)
        if "is_mutable" in op.attributes:
            self.mutable.add(symbol)
        if "initial_value" in op.attributes:
            yield Assignment(self.globals[symbol], _literal(op.attributes["initial_value"]))


class _Reader:
    """Reads one routine. Each handler takes an operation and its operands, and gives its result."""

    def __init__(self, context: _Context) -> None:
        self._context = context
        self._values: dict[ir.Value, Any] = {}
        self._parameters: dict[ir.Value, Variable] = {}
        self._blocks: dict[ir.Block, Block] = {}
        self._block = Block()
        self._function: Function | None = None
        self._changing: tuple[str, ...] = ()

    def initializer(self, first: Sequence[Assignment], parts: Sequence[ir.Operation]) -> Routine:
        blocks = [Block([*first])]
        for part in parts:
            ends = [block for block in blocks if not block.jumps]
            following = self._body(part, Block())
            for end in ends:
                end.jumps.append(Jump(None, following[0], []))
            blocks += following
        return Routine(blocks)

    def procedure(self, op: ir.Operation, function: Function, is_in_place: bool) -> Routine:
        self._function = function
        self._changing = (_STORE, *_WRITERS) if is_in_place else (_STORE,)
        self._block.steps += [*function.size_checks(), *function.pointer_checks()]
        arguments = op.regions[0].blocks[0].arguments
        for argument, array in zip(arguments, function.inputs, strict=True):
            size = function.byte_count(array)
            buffer = self._allocate(op, None, expression(size))
            self._call("store(m, {}, {}, 0, {})", array.value, buffer, size)
            self._values[argument] = _View(buffer, 0, function.shape(array))
        return Routine(self._body(op, self._block))

    def _body(self, function: ir.Operation, entry: Block) -> list[Block]:
        first, *others = function.regions[0].blocks
        self._blocks = {first: entry} | {block: Block() for block in others}
        for argument in (argument for block in others for argument in block.arguments):
            self._parameters[argument] = self._variable(_c_type(argument.type))
            self._values[argument] = self._parameters[argument].value
        # In this order a value is defined before it is used.
        pending, reached = [first], {first}
        while pending:
            source = pending.pop()
            self._read_block(source)
            following = dict.fromkeys(source.operations[-1].operation.successors)
            pending += [block for block in following if block not in reached]
            reached.update(following)
        return [block for source, block in self._blocks.items() if source in reached]

    def _read_block(self, source: ir.Block) -> None:
        self._block, is_marked = self._blocks[source], False
        for op in (op.operation for op in source.operations):
            if op.name in self._changing and not is_marked:
                self._block.steps.append(Assignment(_IS_CHANGING_STATE, Expression("true")))
                is_marked = True
            operands = [self._values[operand] for operand in op.operands]
            if op.name == "util.optimization_barrier":
                self._values.update(zip(op.results, operands, strict=True))
            elif handler := self._HANDLERS.get(op.name):
                self._values |= dict.fromkeys(op.results, handler(self, op, *operands))
            else:
                raise _unknown(f"the operation {op.name}")

    def _variable(self, type_: str) -> Variable:
        return Variable(f"{'b' if type_ == BUFFER else 'v'}{next(self._context.numbers)}", type_)

    def _named(self, op: ir.Operation, value: Expression) -> Expression:
        variable = self._variable(_c_type(op.result.type))
        self._block.steps.append(Assignment(variable, value))
        return variable.value

    def _computed(self, op: ir.Operation, value: Expression) -> Expression:
        """What is used once, or merely cast, needs no name."""
        is_cheap = len(op.operands) == 1 or len(list(op.result.uses)) == 1
        return value if is_cheap and len(value.text) < 80 else self._named(op, value)

    def _call(self, template: str, *operands: Operand) -> None:
        self._block.steps.append(Call(compose(template, *operands)))

    def _arithmetic(self, op: ir.Operation, *operands: Expression) -> Expression:
        for value in (*op.operands, op.result):
            _c_type(value.type)
        return self._computed(op, integers.compute(op, operands))

    def _select(self, op: ir.Operation, *operands: Expression) -> Expression:
        return self._named(op, compose("({} ? {} : {})", *operands, bound=lambda _, *x: max(x)))

    def _load_global(self, op: ir.Operation) -> Expression | None:
        symbol = op.attributes["global"].value
        if (variable := self._context.globals.get(symbol)) is None:
            return None
        is_mutable = symbol in self._context.mutable
        return self._named(op, variable.value) if is_mutable else variable.value

    def _store_global(self, op: ir.Operation, value: Expression) -> None:
        variable = self._context.globals[op.attributes["global"].value]
        self._block.steps.append(Assignment(variable, value))

    def _constant(self, op: ir.Operation) -> Expression:
        offset, size = self._context.weights.place(op.attributes["value"])
        return self._named(op, _part(Expression("m->weights"), offset, size))

    def _allocate(self, _: ir.Operation, _alignment: Any, size: Expression) -> Expression:
        variable = self._variable(BUFFER)
        self._block.steps.append(Allocation(variable, size))
        return variable.value

    def _subspan(self, op: ir.Operation, buffer: Expression, *numbers: Expression) -> Expression:
        return self._named(op, _part(buffer, *numbers[-2:]))

    def _size(self, _: ir.Operation, buffer: Expression) -> Expression:
        return compose("{}.size", buffer, bound=lambda size: size)

    def _copy(self, _: ir.Operation, *operands: Expression) -> None:
        self._call("copy(m, {0}, {2}, {3}, {5}, {6})", *operands)

    def _fill(self, op: ir.Operation, *operands: Expression) -> None:
        self._call("fill(m, {1}, {0}, {2}, {4}, {5})", _width(op.operands[0].type), *operands)

    def _load(self, op: ir.Operation, *operands: Expression) -> Expression:
        width = _width(op.result.type)
        variable = self._variable(f"int{8 * width}_t")
        call = compose(f"load(m, &{variable.name}, {{0}}, {{2}}, {width})", *operands)
        self._block.steps.append(Call(call, variable))
        is_bit = str(op.result.type) == "i1"
        return integers.narrowed(variable.value, "i1") if is_bit else variable.value

    def _find_kernel(self, op: ir.Operation, _executable: None) -> Expression:
        name, kernels = op.attributes["entry_point"].value[-1], self._context.kernels
        return Expression(f"{kernels.setdefault(name, len(kernels))} /* {names.comment(name)} */")

    def _dispatch(self, op: ir.Operation, *operands: Expression) -> None:
        _, kernel, x, y, z, constants, *bindings = _segments(op, operands)
        words = [integers.cast(constant, 32, is_signed=False) for constant in constants]
        ranges = [compose("{{{}, {}, {}}}", *binding) for binding in zip(*bindings, strict=True)]
        lists = listing("uint32_t", words), listing("Range", ranges)
        self._call("dispatch(m, {}, {}, {}, {}, {}, {})", *kernel, *x, *y, *z, *lists)

    def _assert(self, op: ir.Operation, holds: Expression) -> None:
        text = op.attributes["msg"].value
        if (message := checks.message_in(text)) is None:
            self._block.steps.append(requirement(holds, text))
        else:
            self._context.messages.append(message)
            self._block.steps.append(requirement(holds, message, "passCheck"))

    def _jump(self, condition: Expression | None, to: ir.Block, values: Sequence[Any]) -> None:
        pairs = zip((self._parameters[x] for x in to.arguments), values, strict=True)
        moves = [Assignment(target, value) for target, value in pairs if value != target.value]
        self._block.jumps.append(Jump(condition, self._blocks[to], moves))

    def _branch(self, op: ir.Operation, *operands: Expression) -> None:
        (condition,), then, otherwise = _segments(op, operands)
        self._jump(condition, op.successors[0], then)
        self._jump(None, op.successors[1], otherwise)

    def _return(self, _: ir.Operation, *views: _View) -> None:
        if function := self._function:
            for view, array in zip(views, function.outputs, strict=True):
                size = function.byte_count(array)
                self._call("load(m, {}, {}, {}, {})", array.value, view.buffer, view.offset, size)

    _HANDLERS: ClassVar[dict[str, Callable[..., Any]]] = {
        **dict.fromkeys(integers.OPERATIONS, _arithmetic),
        "arith.constant": lambda _, op: _literal(op.attributes["value"]),
        "arith.select": _select,
        "cf.assert": _assert,
        "cf.br": lambda self, op, *values: self._jump(None, op.successors[0], values),
        "cf.cond_br": _branch,
        "hal_inline.buffer.allocate": _allocate,
        "hal_inline.buffer.length": _size,
        "hal_inline.buffer.storage": lambda _, op, buffer: buffer,
        "hal_inline.buffer.subspan": _subspan,
        # The views of arguments are made here, from the signature.
        "hal_inline.buffer_view.assert": lambda *_: None,
        "hal_inline.buffer_view.buffer": lambda _, op, view: view.buffer,
        "hal_inline.buffer_view.create": lambda _, op, *x: _View(x[0], x[1], x[5:]),
        "hal_inline.buffer_view.dim": lambda _, op, view: expression(
            view.shape[op.attributes["index"].value]
        ),
        "hal_loader.executable.dispatch": _dispatch,
        "hal_loader.executable.lookup.function": _find_kernel,
        "util.buffer.constant": _constant,
        "util.buffer.copy": _copy,
        "util.buffer.fill": _fill,
        "util.buffer.load": _load,
        "util.buffer.size": _size,
        "util.buffer.subspan": _subspan,
        "util.global.load": _load_global,
        "util.global.store": _store_global,
        "util.return": _return,
    }


def _is_implied(initializer: ir.Operation) -> bool:
    stored = {str(store.operands[0].type) for store in ops.find(initializer, _STORE)}
    return stored <= set(_IMPLIED_TYPES)


def _part(buffer: Expression, offset: Operand, length: Operand) -> Expression:
    return compose("part({}, {}, {})", buffer, offset, length, bound=lambda *x: x[-1])


def _segments(op: ir.Operation, operands: Sequence[Expression]) -> list[list[Expression]]:
    rest = iter(operands)
    return [list(itertools.islice(rest, size)) for size in op.attributes["operandSegmentSizes"]]


def _literal(attribute: ir.Attribute) -> Expression:
    if not isinstance(attribute, ir.IntegerAttr | ir.BoolAttr):
        raise _unknown(f"the constant {str(attribute)[:80]}")
    return expression(int(attribute.value))


def _width(type_: ir.Type) -> int:
    _c_type(type_)
    return max(1, integers.width_of(str(type_)) // 8)


def _c_type(type_: ir.Type) -> str:
    if str(type_) not in _C_TYPES:
        raise _unknown(f"a value of type {type_}")
    return _C_TYPES[str(type_)]


def _unknown(what: str) -> CompileError:
    return CompileError(f"IREE's schedule has {what}, which iree-jax cannot write in C.")
