"""Writes the host code of a module for a GPU. It records a command for each step of the plan.

The host waits for the device only where it needs a value: at a branch, a check, a callback, and in
a loop whose sizes do not decide its length. `gpu_host.mlir` has what all such modules share.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import gpu
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import sizes, steps
from iree.jax.compiler.plan.steps import (
    Branch,
    Buffer,
    Callback,
    Check,
    Clear,
    Copy,
    Launch,
    Loop,
    Plan,
    Procedure,
    Role,
    Steps,
)
from iree.jax.compiler.vm import functions
from iree.jax.compiler.vm.functions import BUFFER, Function
from iree.jax.compiler.vm.text import Body
from iree.jax.format import frames, stops

_FRAME_BYTES = (frames.IS_STATE_LOST + 1) * frames.WORD
_PLACE = f"{BUFFER}, index"
# The key under which the module keeps its embedded constants, in one buffer.
_DATA = 0


class Constants(NamedTuple):
    """Where in `size` bytes of data each embedded one begins, and the size of each external one."""

    offsets: Mapping[str, int]
    size: int
    external: Mapping[str, int]


def module(
    name: str,
    plan: Plan,
    constants: Constants,
    machine: Machine,
    manifest_text: str,
) -> str:
    """The text has placeholders for each kernel's binary, and for the data."""
    kept: list[int | str] = [_DATA, *constants.external, *plan.initializer.stores]
    slots = {key: slot for slot, key in enumerate(dict.fromkeys(kept))}
    found = [step for routine in plan.routines for step in steps.walk(routine.steps)]
    launches = {x.kernel: x for x in found if isinstance(x, Launch)}
    fields = {"MOST_COMMANDS": choices.GPU_MOST_COMMANDS, "GRID_WIDTH": gpu.GRID_WIDTH}
    parts = [
        functions.shared("gpu_host.mlir", machine, len(slots), _FRAME_BYTES, fields),
        *(_executable(number, machine) for number in range(len(plan.kernels))),
        *(_launcher(x, plan.kernels[x.kernel].per_group) for x in launches.values()),
        _Function(plan, plan.initializer, constants, slots).initializer(),
        *(_Function(plan, x, constants, slots).procedure() for x in plan.procedures),
    ]
    callbacks = [x for x in found if isinstance(x, Callback)]
    return functions.module(name, parts, callbacks, "", manifest_text)


def _executable(number: int, machine: Machine) -> str:
    return f"""hal.executable private @own.kernel{number} {{
        hal.executable.binary public @code
            <format = "{machine.code_format}", data = dense<0> : vector<1xi8>>
    }}
    util.global private @own.executable{number} : !hal.executable
    util.global private @own.function{number} : i64"""


def _launcher(launch: Launch, per_group: int) -> str:
    """Its parameters are the number of workgroups, the sizes, and each binding's place and size."""
    number, body = launch.kernel, Body()
    numbers = ["%count", *(f"%size{i}" for i in range(len(launch.sizes)))]
    places = range(len(launch.buffers))
    parameters = [f"{x}: index" for x in numbers]
    parameters += (f"%buffer{i}: {BUFFER}, %offset{i}: index, %length{i}: index" for i in places)
    body.add(f"cf.cond_br {body.compare('>', '%count', 0)}, ^launch, ^done\n^launch:")
    grid = body.define(
        f"util.call @own.grid(%count, {body.index(per_group)}) : (index, index) -> (index, index)",
        2,
    )
    words = [body.define(f"arith.index_cast {x} : index to i32") for x in numbers]
    commands = body.define("util.global.load @own.commands : !hal.command_buffer")
    executable = body.define(f"util.global.load @own.executable{number} : !hal.executable")
    function = body.define(f"util.global.load @own.function{number} : i64")
    one = body.index(1)
    bindings = ", ".join(f"(%buffer{i} : {BUFFER})[%offset{i}, %length{i}]" for i in places)
    return f"""util.func private @own.launch{number}({", ".join(parameters)})
            attributes {{inlining_policy = #util.inline.never}} {{
        {body}
        hal.command_buffer.dispatch<{commands} : !hal.command_buffer>
            target({executable} : !hal.executable)[{function}]
            workgroups([{grid}#0, {grid}#1, {one}])
            constants([{", ".join(words)}]) bindings([{bindings}]) flags("None")
        util.call @own.barrier() : () -> ()
        cf.br ^done
    ^done:
        util.return
    }}"""


class _Function(Function):
    def __init__(
        self, plan: Plan, procedure: Procedure, constants: Constants, slots: Mapping[int | str, int]
    ) -> None:
        super().__init__(plan, procedure, slots, _FRAME_BYTES)
        self._constants, self._labels = constants, itertools.count()
        # A buffer of the device and an offset, for each buffer of the plan.
        self._places: dict[Buffer, str] = {}

    def initializer(self) -> str:
        body, constants = self._body, self._constants
        device = body.define("util.global.load @own.device : !hal.device") + " : !hal.device"
        for number, kernel in enumerate(self._plan.kernels):
            code = f"@own.kernel{number}::@code"
            created = f"device({device}) affinity({body.number(-1, 'i64')}) target({code})"
            executable = body.define(f"hal.executable.create {created} : !hal.executable")
            wanted = f"target({executable} : !hal.executable) function({code}::@{kernel.name})"
            function = body.define(f"hal.executable.lookup.function {wanted} : i64")
            body.add(f"util.global.store {executable}, @own.executable{number} : !hal.executable")
            body.add(f"util.global.store {function}, @own.function{number} : i64")
        if constants.size:
            given = f"{self._data()}, {body.index(constants.size)}"
            upload = f"util.call @own.upload({given}) : (!util.buffer, index) -> {BUFFER}"
            self._keep(_DATA, body.define(upload))
        if constants.external:
            loaded, fence = self._load_weights(constants.external)
            body.add(f"util.call @own.await({fence}) : (!hal.fence) -> ()")
            for symbol, buffer in zip(constants.external, loaded, strict=True):
                self._keep(symbol, buffer)
        self._run()
        return self._as_initializer()

    def _run(self) -> None:
        procedure, body = self._procedure, self._body
        self._compute_sizes()
        self._find_places()
        body.add("util.call @own.begin() : () -> ()")
        self._mark_state(is_whole=False)
        self._block(procedure.steps)
        body.add("util.call @own.finish() : () -> ()")
        self._mark_state(is_whole=True)
        self._keep_stores()

    def _mark_state(self, is_whole: bool) -> None:
        """Records whether the state would survive if the call ended now."""
        if self._may_lose_state:
            self._store_word(frames.IS_STATE_LOST, int(not is_whole))

    def _compute_sizes(self) -> None:
        """Does so before any branch, so that every block can use them."""
        needed = [
            x for buffer in self._procedure.buffers for x in (buffer.nbytes, _bound_size(buffer))
        ]
        for step in steps.walk(self._procedure.steps):
            if isinstance(step, Launch):
                needed += step.workgroups, *step.sizes
            elif isinstance(step, Loop):
                needed.append(step.iterations or 0)
        for size in needed:
            self._evaluator.size(size)

    def _find_places(self) -> None:
        procedure = self._procedure
        starts = [0, *itertools.accumulate(procedure.regions)]
        # An empty array at the end is bound with some bytes too.
        arena = self._arena(spare=gpu.ALIGNMENT) if procedure.spots else ""
        for buffer in procedure.buffers:
            whole, offset = self._buffers.get(buffer), 0
            if spot := procedure.spots.get(buffer):
                whole, offset = arena, starts[spot.region] + spot.offset
            elif whole:
                whole = self._unless_empty(buffer, whole)
            elif buffer.nbytes == 0:
                whole = self._filler()
            elif buffer.role is Role.CONSTANT and buffer.key in self._constants.offsets:
                whole, offset = self._kept(_DATA), self._constants.offsets[str(buffer.key)]
            elif buffer.role in (Role.CONSTANT, Role.STATE):
                whole = self._kept(buffer.key)
            else:
                whole = self._allocate(buffer)
            self._places[buffer] = f"{whole}, {self._size(offset)}"

    def _allocate(self, buffer: Buffer) -> str:
        size = self._size(sizes.aligned(_bound_size(buffer), 4))
        call = f"util.call @own.allocate({size}) : (index) -> {BUFFER}"
        self._buffers[buffer] = self._body.define(call)
        return self._buffers[buffer]

    def _block(self, block: Steps) -> None:
        body, places = self._body, self._places
        for step in block:
            match step:
                case Launch():
                    given = [self._size(x) for x in (step.workgroups, *step.sizes)]
                    types = ["index"] * len(given) + [f"{_PLACE}, index"] * len(step.buffers)
                    given += (f"{places[x]}, {self._size(_bound_size(x))}" for x in step.buffers)
                    self._call(f"launch{step.kernel}", given, types)
                case Copy(source, target):
                    self._copy(places[source], target)
                case Clear(target):
                    size = self._size(sizes.aligned(target.nbytes, 4))
                    self._call("clear", [places[target], size], [_PLACE, "index"])
                case Branch(choice, arms):
                    self._branch(self._read(choice), arms)
                case Loop(iterations=None):
                    self._open_loop(step)
                case Loop():
                    self._counted_loop(step)
                case Check(status, messages):
                    self._check(self._read(status), messages)
                case Callback():
                    body.add("util.call @own.flush() : () -> ()")
                    self._mark_state(is_whole=True)
                    self._call_back(step)
                    self._mark_state(is_whole=False)
                case _:
                    raise NotImplementedError(type(step).__name__)

    def _branch(self, choice: str, arms: Sequence[Steps]) -> None:
        body, end = self._body, self._label()
        for number, arm in enumerate(arms[:-1]):
            own, other = self._label(), self._label()
            body.add(f"cf.cond_br {body.compare('==', choice, number)}, {own}, {other}\n{own}:")
            self._block(arm)
            body.add(f"cf.br {end}\n{other}:")
        self._block(arms[-1])
        body.add(f"cf.br {end}\n{end}:")

    def _open_loop(self, loop: Loop) -> None:
        body, (test, work, end) = self._body, (self._label() for _ in range(3))
        body.add(f"cf.br {test}\n{test}:")
        self._block(loop.test)
        goes_on = body.compare("!=", self._read(loop.condition), 0)
        body.add(f"cf.cond_br {goes_on}, {work}, {end}\n{work}:")
        self._end_if_stopped()
        self._block(loop.body)
        body.add(f"cf.br {test}\n{end}:")

    def _counted_loop(self, loop: Loop) -> None:
        """Its test only compares the counter, so it is left out."""
        body, (test, work, end) = self._body, (self._label() for _ in range(3))
        left = f"%left_{test[1:]}"
        body.add(f"cf.br {test}({self._size(loop.iterations)} : index)\n{test}({left}: index):")
        body.add(f"cf.cond_br {body.compare('>', left, 0)}, {work}, {end}\n{work}:")
        body.add("util.call @own.pace() : () -> ()")
        self._end_if_stopped()
        self._block(loop.body)
        body.add(f"cf.br {test}({body.apply('subtract', left, 1)} : index)\n{end}:")

    def _check(self, status: str, messages: Sequence[str]) -> None:
        """The plan keeps the state whole at a check."""
        if self._may_lose_state:
            self._store_word(frames.IS_STATE_LOST, self._body.apply("==", status, 0))
        for number, message in enumerate(messages, 1):
            self._body.require(self._body.compare("!=", status, number), message)

    def _end_if_stopped(self) -> None:
        is_clear = self._body.compare("==", self._load_word(frames.STOP), 0)
        self._body.require(is_clear, stops.STOPPED)

    def _copy(self, source: str, target: Buffer) -> None:
        given = [source, self._places[target], self._size(target.nbytes)]
        self._call("copy", given, [_PLACE, _PLACE, "index"])

    def _read(self, buffer: Buffer) -> str:
        given = f"{self._places[buffer]}, {self._size(buffer.nbytes)}"
        return self._body.define(f"util.call @own.read({given}) : ({_PLACE}, index) -> index")

    def _call(self, name: str, given: Sequence[str], types: Sequence[str]) -> None:
        self._body.add(f"util.call @own.{name}({', '.join(given)}) : ({', '.join(types)}) -> ()")

    def _label(self) -> str:
        return f"^step{next(self._labels)}"


def _bound_size(buffer: Buffer) -> Size:
    """No API binds an empty range."""
    return polynomials.apply("max", buffer.nbytes, 1)
