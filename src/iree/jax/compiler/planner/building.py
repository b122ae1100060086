"""Reads a module's functions as steps, in the plainest way that is right.

Each value gets a buffer of its own. Whatever is updated in place, carried by a loop, returned or
stored is copied first. `placing` then removes the copies that it can.
"""

import hashlib
import itertools
import json
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.graph import hoisting
from iree.jax.compiler.ir import constants, control_flow, messages, ops, origins, polynomials
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import calls, gpu, native
from iree.jax.compiler.link import checks, imports
from iree.jax.compiler.link.size_checks import SYMBOLIC_SIZES
from iree.jax.compiler.machines import C_DRIVER
from iree.jax.compiler.plan import sizes
from iree.jax.compiler.plan.steps import (
    Branch,
    Buffer,
    Call,
    Callback,
    Check,
    Clear,
    Copy,
    KernelSource,
    Launch,
    Loop,
    Port,
    Procedure,
    Requirement,
    Role,
    Step,
    Steps,
    carrying,
    copies,
)
from iree.jax.compiler.unit import Executable, Unit
from iree.jax.format import sizes as size_texts

INITIALIZER = "iree_jax$initialize"
# Their result has the bytes of their operand.
_ALIASES = (
    *(f"stablehlo.{name}" for name in ("bitcast_convert", "optimization_barrier", "reshape")),
    "builtin.unrealized_conversion_cast",
)


class Reader:
    """Reads the functions of one module, and collects the kernels and tables that they use."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.tables: dict[str, bytes] = {}
        # They are placed before their callers are read, which need the size of their arenas.
        self.subroutines: dict[str, Procedure] = {}
        self._calls: dict[ir.Attribute, list[ir.Operation]] = defaultdict(list)
        self._numbers: dict[ir.Attribute, int] = {}

    def procedure(self, function: ir.Operation) -> Procedure:
        return _Routine(self).procedure(function)

    def initializer(self, parts: Sequence[ir.Operation]) -> Procedure:
        return _Routine(self).initializer(parts)

    def kernel_number(self, call: ir.Operation) -> int:
        self._calls[key := call.attributes["kernel"]].append(call)
        return self._numbers.setdefault(key, len(self._numbers))

    def kernels(self) -> Iterator[KernelSource]:
        for number, (key, launches) in enumerate(self._calls.items()):
            kernel, time = self.unit.kernels[launches[0]], estimates.of(launches[0])
            name = f"{kernel.label}_{number}" if self.unit.is_for_cpu else gpu.name_of(kernel)
            self.unit.executables[name] = Executable(self.unit.regions.get(key, []), time)
            lines = origins.lines(call.location for call in launches)
            if self.unit.is_for_cpu:
                yield KernelSource(name, native.code(kernel), tuple(lines), time)
                continue
            assert self.unit.machine
            code = gpu.code(kernel, self.unit.machine.is_interpreted)
            yield KernelSource(name, code, tuple(lines), time, gpu.per_group(kernel))


class _Routine:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._unit = reader, reader.unit
        self._buffers: dict[ir.Value, Buffer] = {}
        self._globals: dict[str, Buffer] = {}
        self._stored: dict[str, Buffer] = {}
        self._arithmetic = sizes.HostArithmetic()
        self._requirements: dict[Size, str] = {}
        self._exchanges = itertools.count()
        # The results of the launches so far in the open blocks, by all that decides them.
        self._launched: ChainMap[Hashable, tuple[Buffer, ...]] = ChainMap()

    def procedure(self, function: ir.Operation) -> Procedure:
        body, arguments = function.regions[0].blocks[0], []
        for position, value in enumerate(body.arguments):
            role = Role.DONATED if value in self._unit.donated else Role.ARGUMENT
            arguments.append(_new_port(value, role, position))
            self._buffers[value] = arguments[-1].buffer
        steps, returned = [*self._block(body)], _yielded(body)
        results = [_new_port(x, Role.RESULT, position) for position, x in enumerate(returned)]
        steps += self._copies(returned, [port.buffer for port in results])
        stores = self._store_all(steps)
        return Procedure(
            function.attributes["sym_name"].value,
            tuple(arguments),
            tuple(results),
            tuple(steps),
            stores,
            _variables(function),
            tuple(itertools.starmap(Requirement, self._requirements.items())),
        )

    def initializer(self, parts: Sequence[ir.Operation]) -> Procedure:
        steps: list[Step] = []
        for symbol, global_ in self._unit.globals.items():
            if (global_.mutable or not global_.has_data) and global_ is not globals_.STOP_FLAG:
                role = Role.CONSTANT if global_.has_data else Role.TEMPORARY
                first = Buffer(global_.spec.nbytes, role, symbol)
                self._globals[symbol] = self._stored[symbol] = first
                steps += [Clear(first)] if first.nbytes and not global_.has_data else []
        steps += (step for part in parts for step in self._block(part.regions[0].blocks[0]))
        stores = self._store_all(steps)
        return Procedure(INITIALIZER, (), (), tuple(steps), stores)

    def _store_all(self, steps: list[Step]) -> dict[str, Buffer]:
        """Appends the copies into new globals. Nothing can fail after them."""
        stores = {symbol: Buffer(x.nbytes, Role.NEXT, symbol) for symbol, x in self._stored.items()}
        steps += copies(self._stored.values(), stores.values())
        return stores

    def _block(self, block: ir.Block) -> Iterator[Step]:
        self._launched = self._launched.new_child()
        for op in [op.operation for op in block.operations][:-1]:
            yield from self._steps(op)
        self._launched = self._launched.parents

    def _steps(self, op: ir.Operation) -> Iterator[Step]:
        name = op.name
        if name == "stablehlo.custom_call":
            yield from self._custom_call(op)
        elif name == WHILE:
            yield from self._loop(op)
        elif name in BRANCHES:
            yield self._branch(op)
        elif name == "func.call":
            callee = self._reader.subroutines[op.attributes["callee"].value]
            buffers = self._of(op.operands), self._new(op.results), Buffer(callee.regions[0])
            yield Call(callee.name, *buffers, callee.can_be_stopped)
        elif name in (globals_.STORE, hoisting.STORE):
            self._stored[globals_.symbol_of(op)] = self._buffer(op.operands[0])
        elif name == "cf.assert":
            holds = self._arithmetic.size(op.operands[0])
            self._requirements.setdefault(holds, op.attributes["msg"].value)

    def _custom_call(self, op: ir.Operation) -> Iterator[Step]:
        if ops.is_call_to(op, calls.KERNEL_CALL):
            yield from self._launch(op)
        elif ops.is_call_to(op, checks.FAIL_CALL):
            yield Check(self._buffer(op.operands[0]), checks.messages(op))
        elif ops.is_call_to(op, imports.IMPORT_CALL):
            yield from self._callback(op)

    def _callback(self, call: ir.Operation) -> Iterator[Step]:
        """C passes addresses in the arena, but IREE can pass only buffers of its own."""
        assert self._unit.machine
        values, count = [*call.operands, *call.results], len(call.operands)
        if self._unit.machine.platform.driver == C_DRIVER:
            buffers = [*self._of(call.operands), *self._new(call.results)]
        else:
            buffers = [Buffer(_nbytes(x), Role.EXCHANGE, next(self._exchanges)) for x in values]
            yield from self._copies(call.operands, buffers[:count])
            self._buffers.update(zip(call.results, buffers[count:], strict=True))
        ports = tuple(map(Port, buffers, map(ops.shape, values), map(ops.dtype, values)))
        yield Callback(call.attributes["name"].value, ports[:count], ports[count:])

    def _launch(self, call: ir.Operation) -> Iterator[Step]:
        count, listed = calls.updated_operands(call), calls.known_sizes(call)
        if listed is None:
            raise messages.refusal(call, ": its sizes do not follow from the arguments' shapes")
        given = self._of(list(call.operands)[:-1])
        if not self._unit.is_for_cpu:
            self._check_fits_gpu(call, listed[0])
        # Fusion repeats work, as when several matmuls quantize one input.
        if (key := (call.attributes["kernel"], given, *listed)) in self._launched:
            self._buffers.update(zip(call.results, self._launched[key], strict=True))
            return
        self._launched[key] = results = self._new(call.results)
        yield from copies(given[:count], results[:count])
        own = tuple(listed[len(listed) - len(self._unit.kernels[call].sizes) :])
        number = self._reader.kernel_number(call)
        buffers = results[:count], given[count:], results[count:]
        yield Launch(number, listed[0], *buffers, own, estimates.of(call))

    def _check_fits_gpu(self, call: ir.Operation, workgroups: Size) -> None:
        if (count := len(self._unit.kernels[call].bindings)) > choices.GPU_MOST_ARRAYS:
            reason = f": it takes {count} arrays at once, and a GPU binds {choices.GPU_MOST_ARRAYS}"
            raise messages.refusal(call, reason)
        for size in (workgroups, *map(ops.size, (*call.operands, *call.results))):
            if (fits := polynomials.apply("<=", size, gpu.MOST_ELEMENTS)) == 0:
                raise messages.refusal(call, f": {gpu.TOO_LARGE}")
            if fits != 1:
                self._requirements.setdefault(fits, gpu.TOO_LARGE)

    def _loop(self, loop: ir.Operation) -> Iterator[Step]:
        carried = self._new(loop.results)
        yield from self._copies(loop.operands, carried)
        test, body = (region.blocks[0] for region in loop.regions)
        for block in (test, body):
            self._buffers.update(zip(block.arguments, carried, strict=True))
        testing, working = tuple(self._block(test)), [*self._block(body)]
        working += carrying(self._of(_yielded(body)), carried, lambda x: Buffer(x.nbytes))
        condition = self._buffer(_yielded(test)[0])
        yield Loop(testing, condition, tuple(working), control_flow.recorded_iterations(loop))

    def _branch(self, op: ir.Operation) -> Branch:
        results, arms = self._new(op.results), list[Steps]()
        for block in (region.blocks[0] for region in op.regions):
            arms.append((*self._block(block), *self._copies(_yielded(block), results)))
        # False is 0, and chooses the second region of an `if`.
        order = -1 if op.name == "stablehlo.if" else 1
        return Branch(self._buffer(op.operands[0]), tuple(arms[::order]))

    def _copies(self, values: Iterable[ir.Value], targets: Iterable[Buffer]) -> list[Copy]:
        return copies(self._of(values), targets)

    def _new(self, values: Iterable[ir.Value]) -> tuple[Buffer, ...]:
        new = {value: Buffer(_nbytes(value)) for value in values}
        self._buffers |= new
        return tuple(new.values())

    def _of(self, values: Iterable[ir.Value]) -> tuple[Buffer, ...]:
        return tuple(map(self._buffer, values))

    def _buffer(self, value: ir.Value) -> Buffer:
        """The buffer of a value, also of one that needs no step, such as a weight or a reshape."""
        while value not in self._buffers and value.owner.name in _ALIASES:
            value = value.owner.operands[ir.OpResult(value).result_number]
        if value not in self._buffers:
            self._buffers[value] = self._without_step(value.owner.operation, _nbytes(value))
        return self._buffers[value]

    def _without_step(self, op: ir.Operation, nbytes: Size) -> Buffer:
        if nbytes == 0:
            return Buffer(0)
        if op.name == "stablehlo.constant":
            data = constants.bytes_of(op.attributes["value"])
            symbol, role = f"table${hashlib.sha256(data).hexdigest()[:16]}", Role.CONSTANT
            self._reader.tables[symbol] = data
        elif op.name in (globals_.LOAD, hoisting.LOAD):
            declared = self._unit.globals.get(symbol := globals_.symbol_of(op))
            role = Role.STATE if declared and declared.mutable else Role.CONSTANT
            role = Role.STOP_FLAG if declared is globals_.STOP_FLAG else role
        else:
            raise messages.refusal(op, ": no kernel takes it in this form")
        return self._globals.setdefault(symbol, Buffer(nbytes, role, symbol))


def _yielded(block: ir.Block) -> list[ir.Value]:
    return list(block.operations[-1].operands)


def _nbytes(value: ir.Value) -> Size:
    if 0 not in value.type.shape and ops.is_unknown(value):
        reason = ": its size does not follow from the arguments' shapes"
        raise messages.refusal(ops.producer(value), reason)
    return ops.size(value) * ops.dtype(value).itemsize


def _new_port(value: ir.Value, role: Role, key: int) -> Port:
    return Port(Buffer(_nbytes(value), role, key), ops.shape(value), ops.dtype(value))


def _variables(function: ir.Operation) -> dict[str, Size]:
    if SYMBOLIC_SIZES not in function.attributes:
        return {}
    places = json.loads(function.attributes[SYMBOLIC_SIZES].value)
    found = [(text, sizes.dimension(argument, axis)) for argument, axis, text in places]
    return size_texts.solve(found, polynomials.apply)
