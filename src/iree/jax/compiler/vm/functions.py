"""What the host code for every target has: a procedure's checks, results and state.

It is written in IREE's dialect `hal`. `shared.mlir` has the functions that all modules have.
"""

import abc
import importlib.resources
import string
from collections.abc import Iterable, Mapping, Sequence

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import sizes
from iree.jax.compiler.plan.steps import Buffer, Callback, Plan, Port, Procedure, Role, walk
from iree.jax.compiler.vm.text import Body, Index, quoted
from iree.jax.format import frames, manifest, stops
from iree.jax.format.arrays import ALIGNMENT, DTYPES
from iree.jax.format.callbacks import MODULE

BUFFER, FENCE = "!hal.buffer", "!hal.fence"
NO_FENCE = f"util.null : {FENCE}"
_VIEW, _LIST = "!hal.buffer_view", "!util.list<!hal.buffer>"


def module(
    name: str,
    parts: Iterable[str],
    callbacks: Iterable[Callback],
    frame_reflection: str,
    manifest_text: str,
) -> str:
    """Loops read the frame's own stop flag, and not the one that the runtime offers."""
    found = [*parts, *dict.fromkeys(map(_import, callbacks))]
    found.append(f"""util.func public @{quoted(stops.FLAGS_FUNCTION)}(%unused: {BUFFER})
            -> !util.buffer attributes {{iree.reflection = {{{frame_reflection}}}}} {{
        %frame = util.global.load @own.frame : !util.buffer
        util.return %frame : !util.buffer
    }}""")
    if manifest_text:
        found.append(f"""util.func public @{quoted(manifest.MANIFEST_FUNCTION)}() attributes {{
            iree.reflection = {{iree_jax.manifest = {quoted(manifest_text)}}}
        }} {{ util.return }}""")
    return "\n".join([f"module @{quoted(name)} {{", *found, "}"])


def shared(
    file: str, machine: Machine, slots: int, frame_bytes: int, fields: Mapping[str, object]
) -> str:
    """The text of `shared.mlir` and of a target's file, with the words in capitals filled in."""
    folder = importlib.resources.files(__package__)
    text = "\n".join((folder / name).read_text() for name in ("shared.mlir", file))
    common = {"FORMAT": machine.code_format, "BUFFER_COUNT": slots, "FRAME_BYTES": frame_bytes}
    return string.Template(text).substitute(fields, **common)


def _import(callback: Callback) -> str:
    """One without results is optional, so that any host can run a module that only prints."""
    declaration = f"util.func private @{quoted(f'{MODULE}.{callback.name}')}{_type(callback)}"
    if callback.results:
        return declaration
    fallback = f"@own.without_{callback.name}"
    parameters = ", ".join(f"%operand{i}: {_VIEW}" for i in range(len(callback.operands)))
    return f"""{declaration} attributes {{vm.fallback = {fallback}}}
    util.func private {fallback}({parameters}) {{ util.return }}"""


def _type(callback: Callback) -> str:
    return f"({', '.join([_VIEW] * len(callback.operands + callback.results))}) -> ()"


def _declaration(ports: Sequence[Port], name: str) -> str:
    def tensor(port: Port) -> str:
        axes = (str(size) if isinstance(size, int) else "?" for size in port.shape)
        return f"tensor<{'x'.join([*axes, DTYPES[port.dtype.name]])}>"

    return ", ".join(f"%{name}{number}: {tensor(port)}" for number, port in enumerate(ports))


class Function(abc.ABC):
    """Writes the function that runs one procedure. `slots` has the places in `own.buffers`."""

    def __init__(
        self, plan: Plan, procedure: Procedure, slots: Mapping[int | str, int], frame_bytes: int
    ) -> None:
        self._plan, self._procedure, self._slots = plan, procedure, slots
        self._body, self._frame_bytes = Body(), frame_bytes
        self._evaluator = sizes.Evaluator(procedure, self._dimension, self._body.apply)
        self._may_lose_state = _may_lose_state(procedure)
        # Those that have a buffer of IREE's to themselves.
        self._buffers: dict[Buffer, str] = {}

    @abc.abstractmethod
    def _run(self) -> None:
        """Runs the steps, and keeps the new state."""

    @abc.abstractmethod
    def _allocate(self, buffer: Buffer) -> str:
        """Also adds it to `_buffers`."""

    def procedure(self) -> str:
        body, procedure = self._body, self._procedure
        self._check_state()
        used = set(procedure.buffers)
        for position, port in enumerate(procedure.arguments):
            self._check_argument(position, port)
            if port.buffer in used or port.buffer.role is Role.DONATED:
                self._buffers[port.buffer] = self._buffer_of(f"%argument{position}")
        for holds, message in procedure.requirements:
            body.require(body.compare("!=", self._evaluator.size(holds), 0), message)
        # Before any branch, so that every block can use them.
        for step in (x for x in walk(procedure.steps) if isinstance(x, Callback)):
            for size in (n for port in step.operands + step.results for n in port.shape):
                self._evaluator.size(size)
        self._run()
        views = [self._view(port) for port in procedure.results]
        types = ", ".join([_VIEW] * len(views))
        body.add(f"util.return {', '.join(views)} : {types}" if views else "util.return")
        parameters = ", ".join(f"%argument{i}: {_VIEW}" for i in range(len(procedure.arguments)))
        head = f"util.func public @{quoted(procedure.name)}({parameters}) -> ({types})"
        return f"{head} attributes {{iree.reflection = {{{self._reflection()}}}}} {{\n{body}\n}}"

    def _as_initializer(self) -> str:
        return f"""util.func private @own.initialize() attributes {{
            inlining_policy = #util.inline.never
        }} {{ {self._body}\n util.return }}
        util.initializer {{
            util.call @own.open() : () -> ()
            util.call @own.initialize() : () -> ()
            util.return
        }}"""

    def _data(self) -> str:
        """A placeholder for the bytes that the module holds."""
        return self._body.define(
            f"util.buffer.constant <alignment = {ALIGNMENT}> : !util.buffer = "
            "dense<0> : vector<1xi8>"
        )

    def _reflection(self) -> str:
        procedure = self._procedure
        inputs = _declaration(procedure.arguments, "input")
        outputs = _declaration(procedure.results, "output")
        found = {"iree.abi.declaration": f"sync func @{procedure.name}({inputs}) -> ({outputs})"}
        if procedure.can_be_stopped:
            has_callbacks = any(isinstance(step, Callback) for step in walk(procedure.steps))
            is_pure = not (procedure.stores or procedure.overwritten or has_callbacks)
            kind = stops.PURE if is_pure else stops.IMPURE
            found[stops.ATTRIBUTE] = stops.IN_PLACE if self._may_lose_state else kind
        return ", ".join(f"{name} = {quoted(text)}" for name, text in found.items())

    def _check_state(self) -> None:
        if not any(map(_may_lose_state, self._plan.procedures)):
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

    def _arena(self, spare: int) -> str:
        reserve = f"util.call @own.reserve({self._size(sum(self._procedure.regions) + spare)})"
        return self._body.define(f"{reserve} : (index) -> {BUFFER}")

    def _unless_empty(self, argument: Buffer, given: str) -> str:
        """IREE cannot bind an argument that is empty."""
        if isinstance(argument.nbytes, int):
            return given if argument.nbytes else self._filler()
        is_empty = self._body.compare("==", self._evaluator.size(argument.nbytes), 0)
        return self._body.define(f"arith.select {is_empty}, {self._filler()}, {given} : {BUFFER}")

    def _call_back(self, callback: Callback) -> None:
        name = quoted(f"{MODULE}.{callback.name}")
        views = ", ".join(map(self._view, callback.operands + callback.results))
        self._body.add(f"util.call @{name}({views}) : {_type(callback)}")

    def _load_weights(self, weights: Mapping[str, int]) -> tuple[list[str], str]:
        """Takes their sizes by symbol. Returns their buffers, and the fence that they signal."""
        body = self._body
        device = body.define("util.global.load @own.device : !hal.device") + " : !hal.device"
        scope, *keys = (
            body.constant(f"util.buffer.constant : !util.buffer = {quoted(text)}")
            for text in (manifest.WEIGHTS_SCOPE, *weights)
        )
        start, anywhere = body.number(0, "i64"), body.number(-1, "i64")
        spans = (
            f"{scope}::{key}[{start}] : {BUFFER}{{{body.index(nbytes)}}}"
            for key, nbytes in zip(keys, weights.values(), strict=True)
        )
        type_ = body.constant('hal.memory_type<"DeviceVisible|DeviceLocal"> : i32')
        usage = body.constant('hal.buffer_usage<"Transfer|DispatchStorage|SharingImmutable"> : i32')
        signal = body.define(f'hal.fence.create device({device}) flags("None") : {FENCE}')
        loaded = body.define(
            f"io_parameters.load<{device}> affinity({anywhere}) wait({body.constant(NO_FENCE)}) "
            f"signal({signal}) type({type_}) usage({usage}) {{ {', '.join(spans)} }}",
            len(weights),
        )
        return [f"{loaded}#{number}" for number in range(len(weights))], signal

    def _view(self, port: Port) -> str:
        buffer = self._buffers.get(port.buffer) or self._allocate(port.buffer)
        return self._body.define(
            f"hal.buffer_view.create buffer({buffer} : {BUFFER})"
            f"[{self._size(0)}, {self._size(port.buffer.nbytes)}] "
            f"shape([{', '.join(map(self._size, port.shape))}]) "
            f"type({self._element_type(DTYPES[port.dtype.name])}) "
            f"encoding({self._row_major()}) : {_VIEW}"
        )

    def _keep_stores(self) -> None:
        for symbol, buffer in self._procedure.stores.items():
            if buffer.role is Role.NEXT and buffer in self._buffers:
                self._keep(symbol, self._buffers[buffer])

    def _keep(self, key: int | str, buffer: str) -> None:
        slot = self._body.index(self._slots[key])
        self._body.add(f"util.list.set {self._list()}[{slot}], {buffer} : {_LIST}")

    def _kept(self, key: int | str) -> str:
        slot = self._body.index(self._slots[key])
        return self._body.define(f"util.list.get {self._list()}[{slot}] : {_LIST}")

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
        return place, f"!util.buffer{{{body.index(self._frame_bytes)}}}"

    def _dimension(self, argument: int, axis: int) -> str:
        return self._body.constant(
            f"hal.buffer_view.dim<%argument{argument} : {_VIEW}>[{axis}] : index"
        )

    def _size(self, size: Size) -> str:
        return self._body.index(self._evaluator.size(size))

    def _buffer_of(self, view: str) -> str:
        return self._body.define(f"hal.buffer_view.buffer<{view} : {_VIEW}> : {BUFFER}")

    def _filler(self) -> str:
        return self._body.constant(f"util.global.load @own.filler : {BUFFER}")

    def _list(self) -> str:
        return self._body.constant(f"util.global.load @own.buffers : {_LIST}")

    def _element_type(self, element: str) -> str:
        return self._body.constant(f"hal.element_type<{element}> : i32")

    def _row_major(self) -> str:
        return self._body.constant("hal.encoding_type<dense_row_major> : i32")


def _may_lose_state(procedure: Procedure) -> bool:
    return procedure.can_be_stopped and any(x.role is Role.STATE for x in procedure.overwritten)
