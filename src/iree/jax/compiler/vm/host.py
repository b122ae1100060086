"""Writes a module's host code, in IREE's dialect `hal`. `host.mlir` has what all modules share."""

import importlib.resources
import string
from collections.abc import Iterable, Mapping, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.link import imports
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import sizes
from iree.jax.compiler.plan.steps import Buffer, Callback, Port, Role
from iree.jax.compiler.vm import runner
from iree.jax.compiler.vm.instructions import ARENA, PROGRAM, Entry, Program
from iree.jax.compiler.vm.text import Body, Index, quoted
from iree.jax.format import frames, manifest, stops
from iree.jax.format.arrays import ALIGNMENT, DTYPES

_BUFFER, _VIEW, _LIST = "!hal.buffer", "!hal.buffer_view", "!util.list<!hal.buffer>"
_COMMANDS, _FENCE = "!hal.command_buffer", "!hal.fence"
_NO_FENCE = f"util.null : {_FENCE}"


def module(name: str, program: Program, machine: Machine, manifest_text: str) -> str:
    """The text has placeholders for the executable, and for the data that `program` has."""
    entries, first = program.entries, program.initializer
    # The place of each buffer in the list that the module keeps.
    kept = [*first.bindings, *first.procedure.stores.values()]
    slots = {key: slot for slot, key in enumerate(dict.fromkeys(x.key for x in kept))}
    parts = [_shared(program, machine, len(slots)), _Function(program, first, slots).initializer()]
    parts += (_Function(program, entry, slots).procedure() for entry in entries)
    parts += (_import(x) for entry in entries for x in entry.events if isinstance(x, Callback))
    parts.append(_frame_function(program))
    if manifest_text:
        parts.append(f"""util.func public @{quoted(manifest.MANIFEST_FUNCTION)}() attributes {{
            iree.reflection = {{iree_jax.manifest = {quoted(manifest_text)}}}
        }} {{ util.return }}""")
    return "\n".join([f"module @{quoted(name)} {{", *parts, "}"])


def _shared(program: Program, machine: Machine, slots: int) -> str:
    fields: dict[str, object] = {
        "FORMAT": machine.code_format,
        "MIME_TYPE": "application/wasm" if machine.is_wasm else "application/x-elf",
        "BUFFER_COUNT": slots,
        "LEND_FUNCTION": frames.LEND_FUNCTION,
        "SMALLEST_POOLED": choices.SMALLEST_POOLED,
        "NEEDS_TEAM": runner.NEEDS_TEAM,
        "MOST_SHARES": frames.MOST_SHARES if runner.has_team(machine) else 1,
        "FRAME_BYTES": _frame_bytes(program),
        "TEAM_BYTE": frames.TEAM * frames.WORD,
        "STATUS_BYTE": frames.STATUS * frames.WORD,
        "ARRIVALS_BYTE": frames.ARRIVALS * frames.WORD,
        "TEAM_STATE_BYTES": (frames.GATE + 1 - frames.ARRIVALS) * frames.WORD,
    }
    for name, count in (("AHEAD", runner.BOUND_AHEAD), ("RUN", runner.BOUND_WITH_RUN)):
        buffers = [f"%buffer{number}" for number in range(count)]
        fields[f"{name}_PARAMETERS"] = ", ".join(f"{x}: {_BUFFER}" for x in buffers)
        fields[f"{name}_BINDINGS"] = ", ".join(f"({x} : {_BUFFER})[%c0, %whole]" for x in buffers)
    text = (importlib.resources.files(__package__) / "host.mlir").read_text()
    return string.Template(text).substitute(fields)


def _frame_bytes(program: Program) -> int:
    return int(sizes.aligned(program.frame_words * frames.WORD))


def _frame_function(program: Program) -> str:
    """Kernels read the frame's own flag, and not the one that the runtime offers."""
    return f"""util.func public @{quoted(stops.FLAGS_FUNCTION)}(%unused: {_BUFFER}) -> !util.buffer
            attributes {{iree.reflection = {{{frames.ATTRIBUTE} = {_kernel_names(program)}}}}} {{
        %frame = util.global.load @own.frame : !util.buffer
        util.return %frame : !util.buffer
    }}"""


def _kernel_names(program: Program) -> str:
    return quoted(" ".join(kernel.name for kernel in program.kernels))


def _import(callback: Callback) -> str:
    name = quoted(f"{imports.MODULE}.{callback.name}")
    return f"util.func private @{name}{_type(callback.operands, callback.results)}"


def _type(operands: Sequence[Port], results: Sequence[Port]) -> str:
    return f"({', '.join([_VIEW] * len(operands))}) -> ({', '.join([_VIEW] * len(results))})"


def _declaration(ports: Sequence[Port], name: str) -> str:
    def tensor(port: Port) -> str:
        axes = (str(size) if isinstance(size, int) else "?" for size in port.shape)
        return f"tensor<{'x'.join([*axes, DTYPES[port.dtype.name]])}>"

    return ", ".join(f"%{name}{number}: {tensor(port)}" for number, port in enumerate(ports))


class _Function:
    """Writes the function that runs one procedure."""

    def __init__(self, program: Program, entry: Entry, slots: Mapping[int | str, int]) -> None:
        self._program, self._entry, self._slots = program, entry, slots
        self._procedure, self._body = entry.procedure, Body()
        self._evaluator = sizes.Evaluator(entry.procedure, self._dimension, self._body.apply)
        self._buffers: dict[Buffer, str] = {}
        # What the allocations so far signal.
        self._fence = self._body.constant(_NO_FENCE)

    def initializer(self) -> str:
        body, program = self._body, self._program
        size = sum(piece.size for piece in program.data)
        data = body.define(
            f"util.buffer.constant <alignment = {ALIGNMENT}> : !util.buffer = "
            "dense<0> : vector<1xi8>"
        )
        self._buffers[PROGRAM] = body.define(
            f"util.call @own.map({data}, {body.index(size)}) : (!util.buffer, index) -> {_BUFFER}"
        )
        self._load_weights([x for x in self._entry.bindings if x.role is Role.CONSTANT])
        for buffer in self._buffers:
            self._keep(buffer.key, buffer)
        self._store_word(frames.OPERANDS, program.operands)
        self._store_word(frames.PROFILE, program.profile)
        self._run()
        return f"""util.func private @own.initialize() attributes {{
            inlining_policy = #util.inline.never
        }} {{ {body}\n util.return }}
        util.initializer {{
            util.call @own.open() : () -> ()
            util.call @own.initialize() : () -> ()
            util.return
        }}"""

    def procedure(self) -> str:
        body, procedure = self._body, self._procedure
        self._check_state()
        for position, port in enumerate(procedure.arguments):
            self._check_argument(position, port)
        for holds, message in procedure.requirements:
            body.require(body.compare("!=", self._evaluator.size(holds), 0), message)
        self._run()
        views = [self._view(port) for port in procedure.results]
        types = ", ".join([_VIEW] * len(views))
        body.add(f"util.return {', '.join(views)} : {types}" if views else "util.return")
        parameters = ", ".join(f"%argument{i}: {_VIEW}" for i in range(len(procedure.arguments)))
        head = f"util.func public @{quoted(procedure.name)}({parameters}) -> ({types})"
        return f"{head} attributes {{iree.reflection = {{{self._reflection()}}}}} {{\n{body}\n}}"

    def _reflection(self) -> str:
        procedure = self._procedure
        inputs = _declaration(procedure.arguments, "input")
        outputs = _declaration(procedure.results, "output")
        found = {"iree.abi.declaration": f"sync func @{procedure.name}({inputs}) -> ({outputs})"}
        if procedure.can_be_stopped:
            has_callbacks = any(isinstance(event, Callback) for event in self._entry.events)
            is_pure = not (procedure.stores or procedure.overwritten or has_callbacks)
            kind = stops.PURE if is_pure else stops.IMPURE
            found[stops.ATTRIBUTE] = stops.IN_PLACE if _may_lose_state(self._entry) else kind
        return ", ".join(f"{name} = {quoted(text)}" for name, text in found.items())

    def _check_state(self) -> None:
        if not any(map(_may_lose_state, self._program.entries)):
            return
        if self._procedure.name == manifest.SET_STATE_FUNCTION:
            self._store_word(frames.IS_STATE_LOST, 0)
        else:
            is_lost = self._load_word(frames.IS_STATE_LOST)
            self._body.require(self._body.compare("==", is_lost, 0), stops.STATE_LOST)

    def _check_argument(self, position: int, port: Port) -> None:
        """`requirements` cover the dynamic sizes."""
        body, view = self._body, f"%argument{position}"
        shape = (
            body.index(size) if isinstance(size, int) else self._dimension(position, axis)
            for axis, size in enumerate(port.shape)
        )
        element = self._element_type(DTYPES[port.dtype.name].removeprefix("u"))
        body.add(
            f'hal.buffer_view.assert<{view} : {_VIEW}> message("input{position}") '
            f"shape([{', '.join(shape)}]) type({element}) encoding({self._row_major()})"
        )
        if port.buffer in self._entry.bindings or port.buffer.role is Role.DONATED:
            self._buffers[port.buffer] = self._buffer_of(view)

    def _run(self) -> None:
        entry, body = self._entry, self._body
        is_shared = body.compare("!=", self._evaluator.size(entry.is_shared), 0)
        body.add(f"util.call @own.begin({is_shared}) : (i1) -> ()")
        bound = [self._bound(buffer) for buffer in entry.bindings]
        for size, register in entry.sizes.items():
            self._store_word(register, self._evaluator.size(size))
        self._store_word(frames.COUNTER, entry.start)
        commands = self._new_commands(self._fence)
        firsts = range(runner.BOUND_WITH_RUN, len(bound), runner.BOUND_AHEAD)
        for first in firsts:
            self._call("bind", [commands], [_COMMANDS], bound, first, runner.BOUND_AHEAD)
        if firsts:
            self._barrier(commands)
        self._await_end(commands, bound)
        for buffer in entry.bindings[runner.BOUND_WITH_RUN :]:
            if buffer is ARENA or buffer.role is Role.EXCHANGE:
                body.add(f"util.call @own.release({self._buffers[buffer]}) : ({_BUFFER}) -> ()")
        for symbol, buffer in self._procedure.stores.items():
            if buffer.role is Role.NEXT and buffer in self._buffers:
                self._keep(symbol, buffer)

    def _await_end(self, commands: str, bound: Sequence[str]) -> None:
        """Starts the runner, and serves what it returns for until it is done."""
        body, events = self._body, list(enumerate(self._entry.events, runner.FIRST_EVENT))
        events = events[not self._procedure.can_be_stopped :]
        types = f"{_COMMANDS}, {_FENCE}"
        body.add(f"cf.br ^run({commands}, {self._fence} : {types})")
        body.add(f"^run(%commands: {_COMMANDS}, %fence: {_FENCE}):")
        word = self._call("run", ["%commands", "%fence"], [types], bound, 0, runner.BOUND_WITH_RUN)
        status = body.define(f"arith.index_cast {word} : i64 to index")
        if _may_lose_state(self._entry):
            self._store_word(frames.IS_STATE_LOST, body.apply("==", status, runner.FIRST_EVENT))
        for number, event in events:
            if isinstance(event, str):
                body.require(body.compare("!=", status, number), event)
                continue
            is_due = body.compare("==", status, number)
            body.add(f"cf.cond_br {is_due}, ^event{number}, ^after{number}\n^event{number}:")
            no_fence = body.constant(_NO_FENCE)
            body.add(f"cf.br ^run({self._call_back(event)}, {no_fence} : {types})")
            body.add(f"^after{number}:")

    def _call_back(self, callback: Callback) -> str:
        """Returns commands that copy its results to where the runner expects them."""
        body, count = self._body, len(callback.results)
        name = quoted(f"{imports.MODULE}.{callback.name}")
        views = ", ".join(map(self._view, callback.operands))
        call = f"util.call @{name}({views}) : {_type(callback.operands, callback.results)}"
        results = body.define(call, count)
        commands, start = self._new_commands(body.constant(_NO_FENCE)), body.index(0)
        for number, (buffer, _, _) in enumerate(callback.results):
            source = self._buffer_of(f"{results}#{number}")
            body.add(
                f"hal.command_buffer.copy_buffer<{commands} : {_COMMANDS}> "
                f"source({source} : {_BUFFER})[{start}] "
                f"target({self._buffers[buffer]} : {_BUFFER})[{start}] "
                f'length({self._size(buffer.nbytes)}) flags("None")'
            )
        self._barrier(commands)
        return commands

    def _call(
        self,
        name: str,
        operands: Iterable[str],
        types: Iterable[str],
        bound: Sequence[str],
        first: int,
        count: int,
    ) -> str:
        """Calls `bind` or `run` on some of the bindings, with the frame in place of the rest."""
        body, buffers = self._body, list(bound[first : first + count])
        buffers += [self._filler()] * (count - len(buffers))
        register = body.number(self._entry.first_register + first, "i32")
        listed = ", ".join([*types, "i32", *[_BUFFER] * count])
        call = f"util.call @own.{name}({', '.join([*operands, register, *buffers])}) : ({listed})"
        return body.define(f"{call} -> i64") if name == "run" else body.define(f"{call} -> ()", 0)

    def _bound(self, buffer: Buffer) -> str:
        body = self._body
        if buffer.role is Role.STATE:
            slot = body.index(self._slots[buffer.key])
            self._buffers[buffer] = body.define(f"util.list.get {self._list()}[{slot}] : {_LIST}")
        elif buffer not in self._buffers:
            self._allocate(buffer)
        elif not isinstance(buffer.nbytes, int):
            # IREE cannot bind an argument that is empty.
            is_empty = body.compare("==", self._evaluator.size(buffer.nbytes), 0)
            choices = f"{self._filler()}, {self._buffers[buffer]}"
            return body.define(f"arith.select {is_empty}, {choices} : {_BUFFER}")
        return self._buffers[buffer]

    def _allocate(self, buffer: Buffer) -> None:
        body = self._body
        nbytes = sum(self._procedure.regions) if buffer is ARENA else buffer.nbytes
        size = self._evaluator.size(nbytes)
        given = body.index(max(size, 1) if isinstance(size, int) else body.apply("max", size, 1))
        if isinstance(size, int) and size < choices.SMALLEST_POOLED:
            call = f"util.call @own.allocate({given}) : (index) -> {_BUFFER}"
            self._buffers[buffer] = body.define(call)
        else:
            type_ = f"(index, {_FENCE}) -> ({_BUFFER}, {_FENCE})"
            both = body.define(f"util.call @own.allocate_any({given}, {self._fence}) : {type_}", 2)
            self._buffers[buffer], self._fence = f"{both}#0", f"{both}#1"

    def _load_weights(self, weights: Sequence[Buffer]) -> None:
        if not weights:
            return
        body = self._body
        device = body.define("util.global.load @own.device : !hal.device") + " : !hal.device"
        scope, *keys = (
            body.constant(f"util.buffer.constant : !util.buffer = {quoted(str(text))}")
            for text in (manifest.WEIGHTS_SCOPE, *(x.key for x in weights))
        )
        start, anywhere = body.number(0, "i64"), body.number(-1, "i64")
        spans = (
            f"{scope}::{key}[{start}] : {_BUFFER}{{{body.index(x.nbytes)}}}"
            for key, x in zip(keys, weights, strict=True)
        )
        type_ = body.constant('hal.memory_type<"DeviceVisible|DeviceLocal"> : i32')
        usage = body.constant('hal.buffer_usage<"Transfer|DispatchStorage|SharingImmutable"> : i32')
        signal = body.define(f'hal.fence.create device({device}) flags("None") : {_FENCE}')
        loaded = body.define(
            f"io_parameters.load<{device}> affinity({anywhere}) wait({self._fence}) "
            f"signal({signal}) type({type_}) usage({usage}) {{ {', '.join(spans)} }}",
            len(weights),
        )
        self._buffers |= {x: f"{loaded}#{number}" for number, x in enumerate(weights)}
        self._fence = signal

    def _view(self, port: Port) -> str:
        if port.buffer not in self._buffers:
            self._allocate(port.buffer)
        return self._body.define(
            f"hal.buffer_view.create buffer({self._buffers[port.buffer]} : {_BUFFER})"
            f"[{self._size(0)}, {self._size(port.buffer.nbytes)}] "
            f"shape([{', '.join(map(self._size, port.shape))}]) "
            f"type({self._element_type(DTYPES[port.dtype.name])}) "
            f"encoding({self._row_major()}) : {_VIEW}"
        )

    def _keep(self, key: int | str, buffer: Buffer) -> None:
        slot = self._body.index(self._slots[key])
        self._body.add(f"util.list.set {self._list()}[{slot}], {self._buffers[buffer]} : {_LIST}")

    def _store_word(self, word: int, value: Index) -> None:
        wide = self._body.define(f"arith.index_cast {self._body.index(value)} : index to i64")
        place, frame = self._word(word)
        self._body.add(f"util.buffer.store {wide}, {place} : i64 -> {frame}")

    def _load_word(self, word: int) -> str:
        place, frame = self._word(word)
        wide = self._body.define(f"util.buffer.load {place} : {frame} -> i64")
        return self._body.define(f"arith.index_cast {wide} : i64 to index")

    def _word(self, word: int) -> tuple[str, str]:
        """Its place, and the frame's type."""
        body = self._body
        frame = body.constant("util.global.load @own.frame : !util.buffer")
        place = f"{frame}[{body.index(word * frames.WORD)} for {body.index(frames.WORD)}]"
        return place, f"!util.buffer{{{body.index(_frame_bytes(self._program))}}}"

    def _barrier(self, commands: str) -> None:
        self._body.add(
            f"hal.command_buffer.execution_barrier<{commands} : {_COMMANDS}> "
            'source("Dispatch|Transfer|CommandRetire") target("CommandIssue|Dispatch|Transfer") '
            'flags("None")'
        )

    def _dimension(self, argument: int, axis: int) -> str:
        return self._body.constant(
            f"hal.buffer_view.dim<%argument{argument} : {_VIEW}>[{axis}] : index"
        )

    def _size(self, size: Size) -> str:
        return self._body.index(self._evaluator.size(size))

    def _buffer_of(self, view: str) -> str:
        return self._body.define(f"hal.buffer_view.buffer<{view} : {_VIEW}> : {_BUFFER}")

    def _new_commands(self, fence: str) -> str:
        call = f"util.call @own.new_commands({fence}) : ({_FENCE}) -> {_COMMANDS}"
        return self._body.define(call)

    def _filler(self) -> str:
        return self._body.constant(f"util.global.load @own.frame_binding : {_BUFFER}")

    def _list(self) -> str:
        return self._body.constant(f"util.global.load @own.buffers : {_LIST}")

    def _element_type(self, element: str) -> str:
        return self._body.constant(f"hal.element_type<{element}> : i32")

    def _row_major(self) -> str:
        return self._body.constant("hal.encoding_type<dense_row_major> : i32")


def _may_lose_state(entry: Entry) -> bool:
    procedure = entry.procedure
    return procedure.can_be_stopped and any(x.role is Role.STATE for x in procedure.overwritten)
