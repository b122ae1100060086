"""The planner and its verifier, on random steps that a model of memory then runs.

None of this runs iree-compile, but for the last tests, which look at the plans of real programs.
"""

import dataclasses
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.plan import placing, steps, verifier
from iree.jax.compiler.plan.steps import (
    Branch,
    Buffer,
    Call,
    Check,
    Copy,
    Launch,
    Loop,
    Port,
    Procedure,
    Role,
    Spot,
    Swap,
)
from iree.jax.compiler.planner import planning

from helpers import assert_close, normal

SIZES = 64, 2048, 4096


class Writer:
    """Writes steps as `building` does: a buffer for each value, and copies between them."""

    def __init__(self, seed):
        self.random, self.kernels = random.Random(seed), itertools.count()

    def procedure(self):
        roles = Role.ARGUMENT, Role.DONATED, Role.STATE, Role.CONSTANT
        given = [Buffer(n, role, f"{role.name}{n}") for role in roles for n in SIZES]
        values = list(given)
        block = self.block(values, depth=0)
        results = [Buffer(n, Role.RESULT, i) for i, n in enumerate(SIZES)]
        stored = self.random.sample([x for x in given if x.role is Role.STATE], 2)
        stores = {x.key: Buffer(x.nbytes, Role.NEXT, x.key) for x in stored}
        block += [Copy(self.pick(values, x.nbytes), x) for x in (*results, *stores.values())]
        arguments, results = (tuple(Port(x, (), None) for x in xs) for xs in (given[:6], results))
        return Procedure("f", arguments, results, tuple(block), stores)

    def pick(self, values, nbytes=None):
        fitting = [x for x in values if nbytes in (None, x.nbytes)]
        return fitting[-1] if self.random.random() < 0.5 else self.random.choice(fitting)

    def new(self, count):
        return [Buffer(self.random.choice(SIZES)) for _ in range(count)]

    def block(self, values, depth):
        block = []
        for _ in range(self.random.randint(0, 7 - 2 * depth)):
            kind = self.random.choice(["launch"] * 3 + ["loop", "branch", "check"] * (depth < 3))
            made = self.new(self.random.randint(1, 3))
            if kind == "launch":
                count = self.random.randint(0, len(made))
                block += [Copy(self.pick(values, x.nbytes), x) for x in made[:count]]
                inputs = tuple(self.pick(values) for _ in range(self.random.randint(0, 2)))
                updated, outputs = tuple(made[:count]), tuple(made[count:])
                block.append(Launch(next(self.kernels), 1, updated, inputs, outputs, ()))
            elif kind == "loop":
                block += [Copy(self.pick(values, x.nbytes), x) for x in made]
                tested, inner = values + made, values + made
                test, body = self.block(tested, 3), self.block(inner, depth + 1)
                staged = [Buffer(x.nbytes) for x in made]
                body += [Copy(self.pick(inner, x.nbytes), x) for x in staged]
                body += map(Copy, staged, made)
                block.append(Loop(tuple(test), self.pick(tested), tuple(body)))
            elif kind == "branch":
                arms = []
                for inner in (list(values), list(values)):
                    arm = self.block(inner, depth + 1)
                    arms.append((*arm, *(Copy(self.pick(inner, x.nbytes), x) for x in made)))
                block.append(Branch(self.pick(values), tuple(arms)))
            else:
                block += [Check(self.pick(values), ())] * (depth == 0)
                continue
            values += made
        return block


class Model:
    """Memory of 64-byte cells. A launch's results are digests of all that it has read."""

    def __init__(self, procedure, seed):
        self.procedure, self.random = procedure, random.Random(seed)
        self.cells, self.seen = {}, []
        self.places = {x: ("arena", offset // 64) for x, (_, offset) in procedure.spots.items()}

    def span(self, buffer):
        key = buffer if buffer.role is Role.TEMPORARY else (buffer.role, buffer.key)
        memory, first = self.places.get(buffer, (key, 0))
        return [(memory, first + i) for i in range(buffer.nbytes // 64)]

    def read(self, buffer):
        return tuple(self.cells.get(cell, cell) for cell in self.span(buffer))

    def write(self, buffer, contents):
        self.cells.update(zip(self.span(buffer), contents, strict=True))

    def outcome(self):
        procedure = self.procedure
        self.run(procedure.steps)
        outputs = [*(port.buffer for port in procedure.results), *procedure.stores.values()]
        kept = [Buffer(n, r, f"{r.name}{n}") for r in (Role.ARGUMENT, Role.CONSTANT) for n in SIZES]
        kept += [x for x in self.state() if x.key not in procedure.stores]
        return list(map(self.read, outputs + kept)), self.seen

    def state(self):
        return [Buffer(n, Role.STATE, f"STATE{n}") for n in SIZES]

    def run(self, block):
        for step in block:
            match step:
                case Launch():
                    before = tuple(map(self.read, step.updated))
                    for x in steps.written(step):
                        self.write(x, ["unfinished"] * (x.nbytes // 64))
                    digest = hash((step.kernel, before, *map(self.read, step.inputs)))
                    for n, x in enumerate(steps.written(step)):
                        self.write(x, [hash((digest, n, i)) for i in range(x.nbytes // 64)])
                case Copy(source, target):
                    for old, new in zip(self.span(source), self.span(target), strict=True):
                        self.cells[new] = self.cells.get(old, old)
                case Swap(a, b):
                    self.places[a], self.places[b] = self.places[b], self.places[a]
                case Check(status):
                    self.seen.append((self.read(status), *map(self.read, self.state())))
                case Branch(choice, arms):
                    self.seen.append(self.read(choice))
                    self.run(self.random.choice(arms))
                case Loop(test, condition, body):
                    for is_last in [False] * self.random.randint(0, 3) + [True]:
                        self.run(test)
                        self.seen.append(self.read(condition))
                        self.run(() if is_last else body)


HEIRS = {3: 0, 4: 1, 5: 2}


def test_a_placed_procedure_computes_what_the_plain_one_does():
    kinds = set()
    for seed in range(300):
        plain = Writer(seed).procedure()
        placed = planning.planned(plain, HEIRS)
        kinds |= {type(step) for step in steps.walk(placed.steps)}
        kinds |= {x.role for x in placed.overwritten}
        for path in range(2):
            assert Model(placed, path).outcome() == Model(plain, path).outcome(), seed
    assert kinds >= {Swap, Role.STATE, Role.DONATED}


def spoiled(placement, rng):
    """A placement with one careless decision."""
    homes, spots = dict(placement.homes), dict(placement.spots)
    a, b = (rng.choice([x for x in homes.values() if x.nbytes == 2048]) for _ in range(2))
    if a in spots and b in spots and rng.random() < 0.5:
        spots[a] = Spot(0, min(spots[b].offset + 64, placement.regions[0] - 2048))
    else:
        homes = {x: b if home is a else home for x, home in homes.items()}
    return dataclasses.replace(placement, homes=homes, spots=spots)


def test_the_verifier_refuses_each_placement_that_changes_an_answer(monkeypatch):
    refused = 0
    for seed in range(400):
        plain = Writer(seed).procedure()
        careless = spoiled(placing.place(plain, HEIRS), random.Random(seed))
        with monkeypatch.context() as patch:
            patch.setattr(placing, "place", lambda *_, careless=careless: careless)
            try:
                placed = planning.planned(plain, HEIRS)
            except verifier.UnsoundPlan:
                refused += 1
                continue
        for path in range(3):
            assert Model(placed, path).outcome() == Model(plain, path).outcome(), seed
    assert 100 < refused < 390


@pytest.fixture
def plan_of(plans):
    """Exports a function, and gives its module and its plan."""
    return lambda function, *args: (ij.export(function, *args).load(), plans["main"])


def large(plan, kind):
    found = (step for step in steps.walk(plan.steps) if isinstance(step, kind))
    return [step for step in found if step.target.nbytes > 2**10]


def test_a_chain_of_layers_needs_two_buffers_and_no_copy(plan_of):
    x, w = normal(256, 128), normal(128, 128) / 11

    def layers(x):
        for _ in range(9):
            x = jnp.tanh(x @ w)
        return x

    module, plan = plan_of(layers, x)
    assert_close(module(x), layers(x), 1e-4)
    assert plan.regions == (2 * x.nbytes,) and not large(plan, Copy)


def test_a_loop_on_the_host_swaps_what_it_cannot_update(plan_of):
    def blur(x):
        return lax.fori_loop(0, 5, lambda _, u: (u + jnp.flip(u) + 1) / 2, x + 1) * 2

    module, plan = plan_of(blur, x := normal(2**21))
    assert_close(module(x), blur(x))
    assert len(large(plan, Swap)) == 1 and not large(plan, Copy)


def test_branches_that_may_skip_their_work_copy_nothing(plan_of):
    def skipping(x, keep):
        x = x + 1
        for i in range(6):
            x = lax.cond(keep[i], lambda y: jnp.sin(jnp.flip(y)), lambda y: y, x)
        return x * 2

    x, keep = normal(2**15), np.arange(6) % 3 > 0
    module, plan = plan_of(skipping, x, keep)
    assert_close(module(x, keep), skipping(x, keep))
    assert plan.regions[0] < 2.1 * x.nbytes and not large(plan, Copy)


def test_a_function_that_is_called_many_times_is_planned_once(plan_of):
    @jax.jit
    def advance(u):
        for k in range(1, 13):
            u = jnp.roll(jnp.sin(u), k) + 0.1 * u
        return lax.while_loop(lambda v: v.max() > 1, lambda v: v / 2, u)

    def simulate(u):
        for _ in range(10):
            u = advance(u)
        return u

    module, plan = plan_of(simulate, u := normal(16))
    assert_close(module(u), simulate(u))
    assert [type(step) for step in plan.steps] == [Call] * 10
