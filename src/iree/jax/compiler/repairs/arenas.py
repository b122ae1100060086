"""Has a dispatch's small arrays share a buffer, where it would bind more than a device takes.

IREE's compiler does not check that limit, and the module then fails to load or to run. This works
on the phase `flow`, where the dispatches are known, whether IREE formed them or we did.
"""

import collections
import functools
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.ir.snippets import Snippet
from iree.jax.compiler.machines import Machine
from iree.jax.errors import CompileError
from iree.jax.format import files

_ALIGNMENT = 64
_LAYOUT = re.compile(r"#hal\.pipeline\.layout<(?:constants = (\d+), )?bindings = \[([^]]*)]")


@dataclass(frozen=True)
class Limits:
    """`constants` are words of 32 bits. A size takes two, and so may the offset of a binding."""

    bindings: int
    constants: int

    @classmethod
    def of(cls, driver: str) -> "Limits":
        return cls(32 if driver.startswith("local-") else 16, 32 if driver == "vulkan" else 64)

    def admit(self, executable: str) -> bool:
        """Whether a device takes the kernels of an executable, as IREE dumps its source."""
        return all(
            int(constants or 0) <= self.constants and bindings.count("#") <= self.bindings
            for constants, bindings in _LAYOUT.findall(executable)
        )


@dataclass(eq=False)
class _Port:
    """A parameter of a kernel. An array that is updated in place has an operand and a result."""

    parameter: ir.BlockArgument
    # Each is a value, or None.
    operand: Any
    result: Any
    shape: list[Size]

    @property
    def value(self) -> ir.Value:
        return self.result if self.operand is None else self.operand

    @property
    def is_array(self) -> bool:
        return isinstance(self.value.type, ir.RankedTensorType)


class Job(Protocol):
    """Runs iree-compile with the flags of the module that is being repaired."""

    machine: Machine

    def run(self, module: ir.Module, *flags: str) -> bytes: ...


def pack_if_needed(module: ir.Module, job: Job) -> None:
    """IREE joins some bindings itself, so only its later phases show whether a dispatch fits."""
    limits = Limits.of(job.machine.platform.driver)
    numbered = enumerate(ops.find(module.operation, "flow.dispatch"))
    large = {number: op for number, op in numbered if _may_exceed(op, limits)}
    if not large or _fits(module, job, limits):
        return
    for number, dispatch in large.items():
        with ir.InsertionPoint(dispatch), dispatch.location:
            _pack(dispatch, _own_executable(module, dispatch, f"_arena{number}"), limits)
    if not _fits(module, job, limits):
        raise CompileError(
            "A kernel of the program takes more symbolic sizes or dtypes than "
            f"{job.machine.platform.name} allows. Use fewer, or split the work with "
            "jax.lax.optimization_barrier."
        )


def _may_exceed(dispatch: ir.Operation, limits: Limits) -> bool:
    inputs = ops.segments(dispatch)[1]
    count = len(inputs) + _ties(dispatch).count(-1)
    arrays = count - sum(not isinstance(x.type, ir.RankedTensorType) for x in inputs)
    return arrays > limits.bindings or 2 * count > limits.constants


def _fits(module: ir.Module, job: Job, limits: Limits) -> bool:
    with files.temporary_folder() as folder:
        dump = f"--iree-hal-dump-executable-sources-to={folder}"
        job.run(module, "--compile-from=flow", "--compile-to=executable-sources", dump)
        return all(limits.admit(path.read_text("latin-1")) for path in folder.iterdir())


def _own_executable(module: ir.Module, dispatch: ir.Operation, suffix: str) -> ir.Operation:
    """A copy of the dispatch's executable under a new name, in the dialect `stream`."""
    symbol, _ = dispatch.attributes["entry_points"][0].value
    scratch = ir.Module.create()
    ir.SymbolTable(module.operation)[symbol].clone(ip=ir.InsertionPoint(scratch.body))
    ops.run_passes(scratch, "iree-stream-conversion")
    executable = scratch.body.operations[0].operation
    for op in ops.find(executable, "stream.executable", "stream.executable.export", "func.func"):
        op.attributes["sym_name"] = ir.StringAttr.get(op.attributes["sym_name"].value + suffix)
        if "function_ref" in op.attributes:
            function = op.attributes["function_ref"].value + suffix
            op.attributes["function_ref"] = ir.FlatSymbolRefAttr.get(function)
    module.body.append(executable)
    path = [part + suffix for part in dispatch.attributes["entry_points"][0].value]
    dispatch.attributes["entry_points"] = ir.ArrayAttr.get([ir.SymbolRefAttr.get(path)])
    return executable


def _pack(dispatch: ir.Operation, executable: ir.Operation, limits: Limits) -> None:
    (function,) = ops.find(executable, "func.func")
    entry = function.regions[0].blocks[0]
    ports = _ports(dispatch, entry)
    for port in ports:
        # Sizes must stay, since they decide the number of workgroups.
        if not port.is_array and not isinstance(port.value.type, ir.IndexType):
            _pass_as_array(port)
    arenas = [_Arena(group, entry) for group in _groups(ports, limits)]
    packed = [port for arena in arenas for port in arena.ports]
    ports = [port for port in ports if port not in packed]
    # A kernel's parameters are the operands, and then the results that are new.
    ports += [port for arena in arenas for port in arena.parameters]
    ports.sort(key=lambda port: port.operand is None)
    count = len(entry.arguments)
    for port in ports:
        moved = entry.add_argument(port.parameter.type, function.location)
        port.parameter.replace_all_uses_with(moved)
    for _ in range(count):
        entry.erase_argument(0)
    ops.update_type(function)

    written = [port for port in ports if port.result is not None]
    results = dict(zip(written, _dispatch(dispatch, ports, written), strict=True))
    for arena in arenas:
        results |= arena.take_out(results.pop(arena.parameters[0]))
    for port, value in results.items():
        port.result.replace_all_uses_with(value)
    dispatch.erase()


def _ties(dispatch: ir.Operation) -> list[int]:
    """For each result, the operand that it overwrites, or -1."""
    if "tied_operands" not in dispatch.attributes:
        return [-1] * len(dispatch.results)
    return [tie.value for tie in dispatch.attributes["tied_operands"]]


def _ports(dispatch: ir.Operation, entry: ir.Block) -> list[_Port]:
    _workload, operands, of_operands, of_results = ops.segments(dispatch)
    parameters, sizes = iter(entry.arguments), iter([*of_operands, *of_results])

    def shape(value: ir.Value) -> list[Size]:
        return [next(sizes) if n < 0 else n for n in getattr(value.type, "shape", ())]

    ports = [_Port(next(parameters), operand, None, shape(operand)) for operand in operands]
    for result, tie in zip(dispatch.results, _ties(dispatch), strict=True):
        found = shape(result)
        if tie < 0:
            ports.append(_Port(next(parameters), None, result, found))
        else:
            ports[tie].result = result
    return ports


def _pass_as_array(port: _Port) -> None:
    element, entry = port.value.type, port.parameter.owner
    array = ir.RankedTensorType.get([], element)
    port.operand = ops.build("flow.tensor.splat", array, port.operand)
    binding = entry.add_argument(ir.Type.parse("!stream.binding"), ir.Location.current)
    text, view = Snippet(), f"!iree_tensor_ext.dispatch.tensor<readonly:{array}>"
    with ir.InsertionPoint.at_block_begin(entry):
        body = f"""%zero = arith.constant 0 : index
            %view = stream.binding.subspan {text(binding)}[%zero] : !stream.binding -> {view}
            %array = iree_tensor_ext.dispatch.tensor.load %view, offsets = [], sizes = [],
                strides = [] : {view} -> {array}
            %result = tensor.extract %array[] : {array}"""
        port.parameter.replace_all_uses_with(text.insert(body, element))
    port.parameter = binding


def _groups(ports: Sequence[_Port], limits: Limits) -> list[list[_Port]]:
    """By element type, as few of the smallest arrays as will do."""
    arrays = [port for port in ports if port.is_array]
    arrays.sort(key=lambda port: math.prod(n if isinstance(n, int) else 2**10 for n in port.shape))
    groups: dict[ir.Type, list[_Port]] = collections.defaultdict(list)
    for taken, port in enumerate(arrays):
        bindings = len(arrays) - taken + len(groups)
        scalars = len(ports) - len(arrays) + len(groups)
        if bindings <= limits.bindings and 2 * (bindings + scalars) <= limits.constants:
            break
        groups[port.value.type.element_type].append(port)
    return list(groups.values())


class _Arena:
    """A flat array with the static arrays, and then the dynamic ones at equal distances.

    `parameters` are the arena and that distance, in place of the parameters of `ports`.
    """

    def __init__(self, ports: list[_Port], entry: ir.Block) -> None:
        self.ports = ports
        self._element = ports[0].value.type.element_type
        itemsize = ops.dtype(ports[0].value).itemsize
        dynamic = [port for port in ports if ops.is_dynamic(port.value)]
        static = [port for port in ports if port not in dynamic]

        def room(port: _Port) -> Size:
            unit = _ALIGNMENT // itemsize
            return size_math.product(
                [size_math.ceil_divide(size_math.product(port.shape), unit), unit]
            )

        *starts, end = itertools.accumulate(map(room, static), initial=0)
        distance = functools.reduce(
            functools.partial(size_math.apply, "max"), map(room, dynamic), 0
        )
        binding, scalar = (
            entry.add_argument(ir.Type.parse(type_), ir.Location.current)
            for type_ in ("!stream.binding", "index")
        )

        def offsets(distance: Size) -> list[Size]:
            steps = (size_math.product([distance, k]) for k in range(1, len(dynamic) + 1))
            return [*starts, end, *(size_math.apply("add", end, step) for step in steps)]

        with ir.InsertionPoint.at_block_begin(entry):
            in_bytes = [size_math.product([offset, itemsize]) for offset in offsets(scalar)[:-1]]
        for port, offset in zip((*static, *dynamic), in_bytes, strict=True):
            for view in ops.users(port.parameter):
                with ir.InsertionPoint(view):
                    view.operands[1] = ops.index(size_math.apply("add", view.operands[1], offset))
            port.parameter.replace_all_uses_with(binding)

        *places, self._size = offsets(distance)
        self._offsets = dict(zip((*static, *dynamic), places, strict=True))
        arena = self._filled()
        self.parameters = [
            _Port(binding, arena, arena, [self._size]),
            _Port(scalar, ops.index(distance), None, []),
        ]

    def take_out(self, arena: ir.Value) -> dict[_Port, ir.Value]:
        results = {}
        for port in (port for port in self.ports if port.result is not None):
            size = size_math.product(port.shape)
            start, length = ops.index(self._offsets[port]), ops.index(size)
            operands = [arena], _dynamic([self._size]), [start], [length], _dynamic([size])
            flat = ops.segmented("flow.tensor.slice", [self._flat(size)], *operands).result
            results[port] = _reshaped(flat, [size], port.result.type, port.shape)
        return results

    def _filled(self) -> ir.Value:
        type_, sizes = self._flat(self._size), _dynamic([self._size])
        arena = ops.build("flow.tensor.alloca", type_, *sizes)
        for port in (port for port in self.ports if port.operand is not None):
            size = size_math.product(port.shape)
            flat = _reshaped(port.operand, port.shape, self._flat(size), [size])
            operands = [arena], sizes, [ops.index(self._offsets[port])], [flat], _dynamic([size])
            arena = ops.segmented("flow.tensor.update", [type_], *operands).result
        return arena

    def _flat(self, size: Size) -> ir.Type:
        length = size if isinstance(size, int) else ir.ShapedType.get_dynamic_size()
        return ir.RankedTensorType.get([length], self._element)


def _dispatch(old: ir.Operation, ports: list[_Port], written: list[_Port]) -> Sequence[ir.Value]:
    given = [port for port in ports if port.operand is not None]
    ties = [given.index(port) if port in given else -1 for port in written]
    sizes = ([n for port in side for n in _dynamic(port.shape)] for side in (given, written))
    types = [port.result.type for port in written]
    new = ops.segmented(
        old.name, types, ops.segments(old)[0], [port.operand for port in given], *sizes
    )
    new.attributes["entry_points"] = old.attributes["entry_points"]
    new.attributes["tied_operands"] = ops.indices(ties)
    return list(new.results)


def _reshaped(array: ir.Value, shape: list[Size], type_: ir.Type, wanted: list[Size]) -> ir.Value:
    operands = [array], _dynamic(shape), _dynamic(wanted)
    return ops.segmented("flow.tensor.reshape", [type_], *operands).result


def _dynamic(shape: Sequence[Size]) -> list[ir.Value]:
    return [size for size in shape if not isinstance(size, int)]
