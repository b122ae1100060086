"""Encodes a plan as the runner's instructions, and says what the host must put in its registers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.plan import sharing, steps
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
    Plan,
    Procedure,
    Role,
    Steps,
    Swap,
)
from iree.jax.compiler.vm import moves, runner
from iree.jax.compiler.vm.runner import Opcode
from iree.jax.format import frames, stops
from iree.jax.format.arrays import ALIGNMENT, Array

# Among a routine's bindings, these stand for its arena, and for the instructions with the data.
ARENA, PROGRAM = Buffer(0), Buffer(0)


class _Operand(NamedTuple):
    """What a register holds, plus a number."""

    register: int
    addend: int = 0


@dataclass
class Entry:
    """How the host runs a procedure.

    The addresses of `bindings` go in the registers from `first_register` on. A status from
    `runner.FIRST_EVENT` on stands for one of `events`: a message to fail with, or a callback.
    """

    procedure: Procedure
    bindings: list[Buffer]
    first_register: int
    start: int = 0
    sizes: dict[Size, int] = field(default_factory=dict)
    # A subroutine can be stopped too, so that event has one number everywhere.
    events: list[str | Callback] = field(default_factory=lambda: [stops.STOPPED])
    # 1 if a call is to wake the workers, and 0 if it is to run on one thread.
    is_shared: Size = 0


@dataclass(frozen=True)
class Program:
    """`data` are the pieces of one buffer: the instructions, and then the constants."""

    data: Sequence[Array]
    kernels: Sequence[KernelSource]
    initializer: Entry
    entries: Sequence[Entry]
    # The numbers of the frame's first words for operands and for the profile, and its length.
    operands: int
    profile: int
    frame_words: int


def encode(plan: Plan, embedded: Mapping[str, Array], external: Mapping[str, int]) -> Program:
    """The weights are `embedded`, by their bytes, or `external`, by their sizes."""
    return _Assembler(plan, embedded, external).run()


def lay_out(
    plan: Plan, embedded: Mapping[str, Array], alignment: int
) -> tuple[dict[str, int], list[Array]]:
    """The tables and the weights as pieces of one buffer, and the offset of each by its symbol."""
    tables = {symbol: np.frombuffer(data, np.uint8) for symbol, data in plan.tables.items()}
    offsets, pieces, offset = {}, list[Array](), 0
    for symbol, piece in {**tables, **embedded}.items():
        offsets[symbol] = offset
        pieces += piece, np.zeros(-piece.size % alignment, np.uint8)
        offset += piece.size + pieces[-1].size
    return offsets, pieces


class _Assembler:
    def __init__(
        self, plan: Plan, embedded: Mapping[str, Array], external: Mapping[str, int]
    ) -> None:
        self.plan, self._embedded, self._external = plan, embedded, external
        self.kernels = {kernel: number for number, kernel in enumerate(plan.kernels)}
        self.pairs: list[tuple[int, int]] = []
        self.most_operands = 4
        self._registers = frames.PROGRAM
        self.constants: dict[str, _Operand] = {}
        self.subroutines: dict[str, _Subroutine] = {}

    def new_registers(self, count: int = 1) -> int:
        self._registers += count
        return self._registers - count

    def run(self) -> Program:
        weights = [Buffer(n, Role.CONSTANT, symbol) for symbol, n in self._external.items()]
        initializer = self._entry(self.plan.initializer, [PROGRAM, *weights])
        for register, buffer in enumerate(initializer.bindings, initializer.first_register):
            self.constants.setdefault(str(buffer.key), _Operand(register))
        data, (offsets, pieces) = (
            self.new_registers(),
            lay_out(self.plan, self._embedded, ALIGNMENT),
        )
        self.constants |= {symbol: _Operand(data, offset) for symbol, offset in offsets.items()}
        for name, procedure in self.plan.subroutines.items():
            self.subroutines[name] = _Writer(self, Entry(procedure, [], 0)).subroutine()
        entries = [self._entry(procedure, []) for procedure in self.plan.procedures]
        for entry in entries:
            entry.start = len(self.pairs)
            _Writer(self, entry).procedure()
        initializer.start = len(self.pairs)
        writer = _Writer(self, initializer)
        writer.add(Opcode.ADD, data, _Operand(frames.PROGRAM), 0)
        length = len(self.pairs) - 1
        writer.procedure()
        self.pairs += [(0, 0)] * (-len(self.pairs) % (ALIGNMENT // (2 * frames.WORD)))
        self.pairs[length] = frames.ZERO, 2 * frames.WORD * len(self.pairs)
        code = np.array(self.pairs, "<i8").reshape(-1).view(np.uint8)
        operands = self.new_registers(self.most_operands)
        profile = self.new_registers(2 * len(self.kernels))
        return Program(
            [code, *pieces],
            [*self.kernels],
            initializer,
            entries,
            operands,
            profile,
            self._registers,
        )

    def _entry(self, procedure: Procedure, first: list[Buffer]) -> Entry:
        given = Role.TEMPORARY, Role.CONSTANT, Role.STOP_FLAG
        bindings = [*first, *(x for x in procedure.buffers if x.role not in given)]
        bindings += [ARENA] * (procedure.regions != (0,))
        # The host fills each dispatch's bindings up.
        ahead = max(len(bindings) - runner.BOUND_WITH_RUN, 0)
        count = runner.BOUND_WITH_RUN + ahead + -ahead % runner.BOUND_AHEAD
        is_shared = sharing.is_worth_threads(procedure, self.plan.subroutines)
        return Entry(procedure, bindings, self.new_registers(count), is_shared=is_shared)


class _Subroutine(NamedTuple):
    """Its registers are for its arguments, its results, its arena and the place to return to."""

    start: int
    registers: range


class _Writer:
    """Writes the instructions of one routine."""

    def __init__(self, assembler: _Assembler, entry: Entry) -> None:
        self._assembler, self._entry, self._pairs = assembler, entry, assembler.pairs
        registers = enumerate(entry.bindings, entry.first_register)
        self._addresses = {buffer: _Operand(register) for register, buffer in registers}

    def procedure(self) -> None:
        procedure = self._entry.procedure
        self._lay_out_arena()
        self._block(procedure.steps)
        # A kernel that was stopped has left unfinished values.
        if procedure.can_be_stopped:
            self._end_if_stopped()
        self.add(Opcode.RETURN, runner.DONE)

    def subroutine(self) -> _Subroutine:
        procedure, start = self._entry.procedure, len(self._pairs)
        given = [*(port.buffer for port in (*procedure.arguments, *procedure.results)), ARENA]
        first = self._assembler.new_registers(len(given) + 1)
        self._addresses |= {x: _Operand(register) for register, x in enumerate(given, first)}
        self._lay_out_arena()
        self._block(procedure.steps)
        self.add(Opcode.JUMP, _Operand(first + len(given)))
        return _Subroutine(start, range(first, first + len(given) + 1))

    def add(self, opcode: Opcode, *operands: _Operand | int) -> None:
        self._pairs.append((opcode, len(operands)))
        self._pairs += (_Operand(frames.ZERO, x) if isinstance(x, int) else x for x in operands)
        self._assembler.most_operands = max(self._assembler.most_operands, len(operands))

    def _lay_out_arena(self) -> None:
        procedure, starts = self._entry.procedure, [self._addresses.get(ARENA, _Operand(0))]
        for size in procedure.regions[:-1]:
            starts.append(self._new_register(starts[-1], self._size(size)))
        for buffer, (region, offset) in procedure.spots.items():
            self._addresses[buffer] = _Operand(starts[region].register, offset)
        swaps = (step for step in steps.walk(procedure.steps) if isinstance(step, Swap))
        for buffer in dict.fromkeys(x for swap in swaps for x in (swap.source, swap.target)):
            self._addresses[buffer] = self._new_register(self._addresses[buffer], 0)

    def _new_register(self, a: _Operand, b: _Operand | int) -> _Operand:
        self.add(Opcode.ADD, register := self._assembler.new_registers(), a, b)
        return _Operand(register)

    def _block(self, block: Steps) -> None:
        for step in block:
            match step:
                case Launch(kernel, workgroups):
                    self._launch(kernel, workgroups, step.buffers, step.sizes)
                case Copy(source, target):
                    self._move(moves.copy(), source, target)
                case Clear(target):
                    self._move(moves.clear(), target)
                case Swap(source, target):
                    old = self._new_register(self._address(target), 0)
                    self.add(Opcode.ADD, self._address(target).register, self._address(source), 0)
                    self.add(Opcode.ADD, self._address(source).register, old, 0)
                case Branch(choice, arms):
                    self._branch(choice, [lambda arm=arm: self._block(arm) for arm in arms])
                case Loop():
                    self._loop(step)
                case Check(status, messages):
                    failures = [lambda text=text: self._return(text) for text in messages]
                    self._branch(status, [lambda: None, *failures])
                case Callback():
                    self._return(step)
                case Call():
                    self._call(step)

    def _launch(
        self, kernel: int, workgroups: Size, buffers: Sequence[Buffer], sizes: Sequence[Size]
    ) -> None:
        arguments = *map(self._address, buffers), *map(self._size, sizes)
        self.add(Opcode.LAUNCH, kernel, self._size(workgroups), *arguments)

    def _move(self, kernel: KernelSource, *buffers: Buffer) -> None:
        number = self._assembler.kernels.setdefault(kernel, len(self._assembler.kernels))
        nbytes = buffers[0].nbytes
        self._launch(number, sharing.workgroups_to_move(nbytes), buffers, [nbytes])

    def _branch(self, choice: Buffer, arms: Sequence[Callable[[], None]]) -> None:
        ends = []
        for number, write in enumerate(arms[:-1]):
            to_next = self._jump_unless(self._address(choice), choice.nbytes, number)
            write()
            ends.append(self._jump_ahead(Opcode.JUMP))
            self._land(to_next)
        arms[-1]()
        self._land(*ends)

    def _loop(self, loop: Loop) -> None:
        start = len(self._pairs)
        self._block(loop.test)
        to_end = self._jump_unless(self._address(loop.condition), 1, 1)
        self._end_if_stopped()
        self._block(loop.body)
        self.add(Opcode.JUMP, start)
        self._land(to_end)

    def _call(self, call: Call) -> None:
        start, (*registers, back) = self._assembler.subroutines[call.name]
        given = *call.inputs, *call.outputs, call.scratch
        for register, buffer in zip(registers, given, strict=True):
            self.add(Opcode.ADD, register, self._address(buffer) if buffer.nbytes else 0, 0)
        self.add(Opcode.ADD, back, 0, 0)
        after = len(self._pairs) - 1
        self.add(Opcode.JUMP, start)
        self._land(after)

    def _end_if_stopped(self) -> None:
        to_end = self._jump_unless(_Operand(frames.ADDRESS), 1, 1)
        self._return(stops.STOPPED)
        self._land(to_end)

    def _return(self, event: str | Callback) -> None:
        events = self._entry.events
        events += [event] * (event not in events)
        self.add(Opcode.RETURN, runner.FIRST_EVENT + events.index(event))

    def _jump_unless(self, address: _Operand, width: int, expected: int) -> int:
        opcode = Opcode.JUMP_UNLESS_BYTE if width == 1 else Opcode.JUMP_UNLESS_INT32
        return self._jump_ahead(opcode, address, expected)

    def _jump_ahead(self, opcode: Opcode, *operands: _Operand | int) -> int:
        """Returns the place of its target, for `_land`."""
        self.add(opcode, 0, *operands)
        return len(self._pairs) - len(operands) - 1

    def _land(self, *places: int) -> None:
        for place in places:
            self._pairs[place] = frames.ZERO, len(self._pairs)

    def _address(self, buffer: Buffer) -> _Operand:
        if buffer.role is Role.CONSTANT:
            return self._assembler.constants[str(buffer.key)]
        is_flag = buffer.role is Role.STOP_FLAG
        return _Operand(frames.ADDRESS) if is_flag else self._addresses[buffer]

    def _size(self, size: Size) -> _Operand | int:
        if isinstance(size, int):
            return size
        if size not in self._entry.sizes:
            self._entry.sizes[size] = self._assembler.new_registers()
        return _Operand(self._entry.sizes[size])
