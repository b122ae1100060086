"""Writes the host code of a module for a CPU. `cpu_host.mlir` has what all such modules share."""

from collections.abc import Iterable, Mapping, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import sizes
from iree.jax.compiler.plan.steps import Buffer, Callback, Plan, Role
from iree.jax.compiler.vm import functions, runner
from iree.jax.compiler.vm.functions import BUFFER, FENCE, NO_FENCE, Function
from iree.jax.compiler.vm.instructions import ARENA, PROGRAM, Entry, Program
from iree.jax.compiler.vm.text import quoted
from iree.jax.format import frames

_COMMANDS = "!hal.command_buffer"


def module(name: str, plan: Plan, program: Program, machine: Machine, manifest_text: str) -> str:
    """The text has placeholders for the executable, and for the data that `program` has."""
    entries, first = program.entries, program.initializer
    # The constants must outlive the addresses that the frame has of them.
    kept = [*first.bindings, *first.procedure.stores.values()]
    slots = {key: slot for slot, key in enumerate(dict.fromkeys(x.key for x in kept))}
    parts = [
        _shared(program, machine, len(slots)),
        _Function(plan, program, first, slots).initializer(),
        *(_Function(plan, program, entry, slots).procedure() for entry in entries),
    ]
    callbacks = (x for entry in entries for x in entry.events if isinstance(x, Callback))
    kernels = f"{frames.ATTRIBUTE} = {quoted(' '.join(x.name for x in program.kernels))}"
    return functions.module(name, parts, callbacks, kernels, manifest_text)


def _shared(program: Program, machine: Machine, slots: int) -> str:
    fields: dict[str, object] = {
        "MIME_TYPE": "application/wasm" if machine.is_wasm else "application/x-elf",
        "LEND_FUNCTION": frames.LEND_FUNCTION,
        "SMALLEST_POOLED": choices.SMALLEST_POOLED,
        "NEEDS_TEAM": runner.NEEDS_TEAM,
        "MOST_SHARES": frames.MOST_SHARES if runner.has_team(machine) else 1,
        "TEAM_BYTE": frames.TEAM * frames.WORD,
        "STATUS_BYTE": frames.STATUS * frames.WORD,
        "ARRIVALS_BYTE": frames.ARRIVALS * frames.WORD,
        "TEAM_STATE_BYTES": (frames.GATE + 1 - frames.ARRIVALS) * frames.WORD,
    }
    for name, count in (("AHEAD", runner.BOUND_AHEAD), ("RUN", runner.BOUND_WITH_RUN)):
        buffers = [f"%buffer{number}" for number in range(count)]
        fields[f"{name}_PARAMETERS"] = ", ".join(f"{x}: {BUFFER}" for x in buffers)
        fields[f"{name}_BINDINGS"] = ", ".join(f"({x} : {BUFFER})[%c0, %whole]" for x in buffers)
    return functions.shared("cpu_host.mlir", machine, slots, _frame_bytes(program), fields)


def _frame_bytes(program: Program) -> int:
    return int(sizes.aligned(program.frame_words * frames.WORD))


class _Function(Function):
    def __init__(
        self, plan: Plan, program: Program, entry: Entry, slots: Mapping[int | str, int]
    ) -> None:
        super().__init__(plan, entry.procedure, slots, _frame_bytes(program))
        self._program, self._entry = program, entry
        # What the allocations so far signal.
        self._fence = self._body.constant(NO_FENCE)

    def initializer(self) -> str:
        body, program = self._body, self._program
        given = f"{self._data()}, {body.index(sum(piece.size for piece in program.data))}"
        self._buffers[PROGRAM] = body.define(
            f"util.call @own.map({given}) : (!util.buffer, index) -> {BUFFER}"
        )
        if weights := [x for x in self._entry.bindings if x.role is Role.CONSTANT]:
            loaded, self._fence = self._load_weights({str(x.key): x.nbytes for x in weights})
            self._buffers |= zip(weights, loaded, strict=True)
        for buffer, name in self._buffers.items():
            self._keep(buffer.key, name)
        self._store_word(frames.OPERANDS, program.operands)
        self._store_word(frames.PROFILE, program.profile)
        self._run()
        return self._as_initializer()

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
            if buffer.role is Role.EXCHANGE:
                body.add(f"util.call @own.release({self._buffers[buffer]}) : ({BUFFER}) -> ()")
        self._keep_stores()

    def _await_end(self, commands: str, bound: Sequence[str]) -> None:
        """Starts the runner, and serves what it returns for until it is done."""
        body, events = self._body, list(enumerate(self._entry.events, runner.FIRST_EVENT))
        events = events[not self._procedure.can_be_stopped :]
        types = f"{_COMMANDS}, {FENCE}"
        body.add(f"cf.br ^run({commands}, {self._fence} : {types})")
        body.add(f"^run(%commands: {_COMMANDS}, %fence: {FENCE}):")
        word = self._call("run", ["%commands", "%fence"], [types], bound, 0, runner.BOUND_WITH_RUN)
        status = body.define(f"arith.index_cast {word} : i64 to index")
        if self._may_lose_state:
            self._store_word(frames.IS_STATE_LOST, body.apply("==", status, runner.FIRST_EVENT))
        for number, event in events:
            if isinstance(event, str):
                body.require(body.compare("!=", status, number), event)
                continue
            is_due = body.compare("==", status, number)
            body.add(f"cf.cond_br {is_due}, ^event{number}, ^after{number}\n^event{number}:")
            self._call_back(event)
            no_fence = body.constant(NO_FENCE)
            body.add(f"cf.br ^run({self._new_commands(no_fence)}, {no_fence} : {types})")
            body.add(f"^after{number}:")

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
        listed = ", ".join([*types, "i32", *[BUFFER] * count])
        call = f"util.call @own.{name}({', '.join([*operands, register, *buffers])}) : ({listed})"
        return body.define(f"{call} -> i64") if name == "run" else body.define(f"{call} -> ()", 0)

    def _bound(self, buffer: Buffer) -> str:
        if buffer is ARENA:
            self._buffers[buffer] = self._arena(spare=1)
        elif buffer.role is Role.STATE:
            self._buffers[buffer] = self._kept(buffer.key)
        elif buffer not in self._buffers:
            self._allocate(buffer)
        elif not isinstance(buffer.nbytes, int):
            return self._unless_empty(buffer, self._buffers[buffer])
        return self._buffers[buffer]

    def _allocate(self, buffer: Buffer) -> str:
        body = self._body
        size = self._evaluator.size(buffer.nbytes)
        given = body.index(max(size, 1) if isinstance(size, int) else body.apply("max", size, 1))
        if isinstance(size, int) and size < choices.SMALLEST_POOLED:
            call = f"util.call @own.allocate({given}) : (index) -> {BUFFER}"
            self._buffers[buffer] = body.define(call)
        else:
            type_ = f"(index, {FENCE}) -> ({BUFFER}, {FENCE})"
            both = body.define(f"util.call @own.allocate_any({given}, {self._fence}) : {type_}", 2)
            self._buffers[buffer], self._fence = f"{both}#0", f"{both}#1"
        return self._buffers[buffer]

    def _barrier(self, commands: str) -> None:
        self._body.add(
            f"hal.command_buffer.execution_barrier<{commands} : {_COMMANDS}> "
            'source("Dispatch|Transfer|CommandRetire") target("CommandIssue|Dispatch|Transfer") '
            'flags("None")'
        )

    def _new_commands(self, fence: str) -> str:
        call = f"util.call @own.new_commands({fence}) : ({FENCE}) -> {_COMMANDS}"
        return self._body.define(call)
