"""The plan never gives out memory that is still needed, and gives out little."""

import random

import pytest

from iree.jax.cgen import memory
from iree.jax.cgen.schedule import (
    BUFFER,
    Allocation,
    Assignment,
    Block,
    Call,
    Jump,
    Routine,
    Schedule,
    Variable,
    compose,
    expression,
)


def random_schedule(rng):
    state = [Variable(f"g{i}", BUFFER, is_global=True) for i in range(3)]

    def routine(name, known):
        blocks = [Block() for _ in range(4)]
        carried = [Variable(f"{name}_carried{i}", BUFFER) for i in range(3)]
        for index, block in enumerate(blocks):
            visible = [*known, *(carried if index else ())]
            for number in range(4):
                target = Variable(f"{name}_{index}_{number}", BUFFER)
                if visible and rng.random() < 0.5:
                    either = compose("{} {}", *(x.value for x in rng.choices(visible, k=2)))
                    block.steps.append(Assignment(target, either))
                else:
                    block.steps.append(Allocation(target, expression(rng.randint(1, 99))))
                visible.append(target)
                block.steps.append(Call(rng.choice(visible).value))
            if index < 3:
                for following in (blocks[index + 1], rng.choice(blocks[1:])):
                    moves = [Assignment(x, rng.choice(visible).value) for x in carried]
                    block.jumps.append(Jump(None, following, moves))
        stored = rng.sample(state, 2) if known else state
        block.steps += [Assignment(x, rng.choice(visible).value) for x in stored]
        return Routine(blocks)

    return Schedule(routine("first", []), {x: routine(x, state) for x in "ab"}, state, [])


@pytest.mark.parametrize("seed", range(3))
def test_no_buffer_is_read_after_its_block_was_given_out_again(seed):
    rng = random.Random(seed)
    for schedule in (random_schedule(rng) for _ in range(15)):
        # A variable holds a block, and the mark of the allocation that last got the block.
        plan, values, marks = memory.plan(schedule), {}, {}

        def read(value, values=values, marks=marks):
            block, mark = values[rng.choice(sorted(value.reads))]
            assert marks[block] is mark
            return block, mark

        for routine in [schedule.initializer, *rng.choices(schedule.routines[1:], k=30)]:
            block = routine.blocks[0]
            while block:
                for step in block.steps:
                    if isinstance(step, Allocation):
                        place = plan.places[step]
                        held = {values[x][0] for x in place.holders if x in values}
                        taken = next(x for x in place.blocks if x not in held)
                        assert plan.sizes[taken] >= step.value.number
                        marks[taken] = object()
                        values[step.target] = taken, marks[taken]
                    else:
                        values[step.target] = read(step.value)
                jump = rng.choice(block.jumps or [Jump(None, None, [])])
                values |= {move.target: read(move.value) for move in jump.moves}
                block = jump.block


def test_a_state_in_one_buffer_takes_turns_in_two_blocks_and_temporaries_share():
    state = [Variable(f"g{i}", BUFFER, is_global=True) for i in range(50)]
    first, new, *scratch = (Variable(f"b{i}", BUFFER) for i in range(12))

    def stored(buffer):
        return [Allocation(buffer, expression(1000)), *(Assignment(x, buffer.value) for x in state)]

    steps = [step for x in scratch for step in (Allocation(x, expression(10)), Call(x.value))]
    procedures = {"step": Routine([Block([*steps, *stored(new)])])}
    plan = memory.plan(Schedule(Routine([Block(stored(first))]), procedures, state, []))
    assert plan.sizes == [1000, 1000, 1000, 10]
