"""The loop IR's arithmetic against plain integers, and its verifier. None of this compiles."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.loops import expressions, indices, listing, nodes, rewriting, verifier
from iree.jax.compiler.loops.nodes import Apply, Array, Axis, Load, Reduce, Total
from iree.jax.compiler.loops.statements import Block, Branch, Compute, Loop, Nest, Store
from iree.jax.compiler.schedule import shaping

N = polynomials.variable("n")
F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
ON_INTEGERS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "xor": operator.xor,
    "maximum": max,
    "minimum": min,
    **{f"compare {x}": getattr(operator, x.lower()) for x in ("LT", "LE", "EQ", "NE", "GE", "GT")},
}


def at(size, n):
    return size if isinstance(size, int) else size.evaluate(lambda _: n, polynomials.apply)


def wrapped(number, dtype):
    return int(np.array(int(number) % 2**64, np.uint64).astype(dtype))


def evaluate(root, steps, n=0):
    """Also checks that every node lies within its bounds."""
    known = dict(steps)
    for node in rewriting.walk([root], done=steps):
        given = [known[x] for x in node.operands]
        match node:
            case nodes.Index(terms, constant):
                value = at(constant, n) + sum(known[x] * at(factor, n) for x, factor in terms)
            case nodes.Quotient(_, divisor) | nodes.Remainder(_, divisor):
                assert given[0] >= 0
                value = divmod(given[0], at(divisor, n))[isinstance(node, nodes.Remainder)]
            case nodes.Clamp(_, limit):
                value = min(max(given[0], 0), at(limit, n))
            case nodes.Constant():
                value = node.value
            case nodes.IndexValue(dtype) | Apply("convert", dtype):
                value = wrapped(given[0], dtype)
            case Apply(name, dtype):
                value = wrapped(ON_INTEGERS[name](*given), dtype)
        assert not node.bounds or at(node.bounds[0], n) <= value <= at(node.bounds[1], n)
        known[node] = value
    return known[root]


def random_view(rng, shape):
    """A new shape, the old index in terms of the new, and the same view of a NumPy array."""
    axis = rng.randrange(len(shape))
    size, kind = shape[axis], rng.choice(["reshape", "reshape", "transpose", "flip", "slice"])
    if kind == "transpose":
        order = rng.sample(range(len(shape)), len(shape))
        new = tuple(shape[a] for a in order)
        return (
            new,
            lambda i: tuple(i[a] for a in np.argsort(order)),
            lambda x, _: x.transpose(order),
        )
    if kind == "reshape":
        factors = list(shape)
        for part in (2, 3):
            if rest := polynomials.exact_quotient(factors[axis], part):
                factors[axis : axis + 1] = rest, part
        rng.shuffle(factors)
        cut = rng.randrange(len(factors))
        new = (*factors[:cut], math.prod(factors[cut : cut + 2]), *factors[cut + 2 :])
        return (
            new,
            lambda i: indices.reshaped(i, new, shape),
            lambda x, n: x.reshape([at(size, n) for size in new]),
        )
    if kind == "flip" or not isinstance(size, int):
        start, step, length, part = size - 1, -1, size, np.s_[::-1]
    else:
        start, step = rng.randrange(min(size, 3)), rng.choice([1, 2])
        length, part = len(range(start, size, step)), np.s_[start::step]
    return (
        (*shape[:axis], length, *shape[axis + 1 :]),
        lambda i: (*i[:axis], indices.total([(i[axis], step)], start), *i[axis + 1 :]),
        lambda x, _: x[(np.s_[:],) * axis + (part,)],
    )


@pytest.mark.parametrize("dynamic", [[], [N], [N - 1], [2 * N, N + 1]], ids=str)
def test_a_chain_of_views_finds_the_element_that_numpy_does(dynamic):
    for rng in map(random.Random, range(80)):
        first = [*dynamic, *rng.choices([1, 2, 3, 4, 6], k=3 - len(dynamic))]
        shape = first = tuple(rng.sample(first, 3))
        position, views = indices.ravel(indices.over(shape)[1], shape), []
        for _ in range(rng.randint(1, 6)):
            new, old_index, view = random_view(rng, shape)
            pairs = zip(indices.over(shape)[1], old_index(indices.over(new)[1]), strict=True)
            (position,) = rewriting.substituted(
                [position], {a: i for x, i in pairs for a in x.axes}
            )
            shape, views = new, [*views, view]
        axes = indices.over(shape)[0]
        for n in (1, 2, 3) if dynamic else (0,):
            sizes = [at(size, n) for size in first]
            expected = np.arange(math.prod(sizes)).reshape(sizes)
            for view in views:
                expected = view(expected, n)
            steps = itertools.product(*(range(at(x.size, n)) for x in axes))
            found = [evaluate(position, dict(zip(axes, x, strict=True)), n) for x in steps]
            assert found == expected.ravel().tolist()


def test_a_reshape_and_its_inverse_leave_no_division():
    index = indices.over(shape := (6, N, 4))[1]
    there = indices.reshaped(index, shape, (N, 8, 3))
    assert indices.reshaped(there, (N, 8, 3), shape) == index


@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, ["int8", "uint8", "int32", "uint32", "uint64"])], ids=str
)
def test_folded_integers_wrap_and_clamp_as_unfolded_ones_do(dtype):
    low, high = nodes.range_of(dtype)
    axes = Axis(0, 5), Axis(1, 3)
    places = [dict(zip(axes, x, strict=True)) for x in np.ndindex(5, 3)]
    for rng in map(random.Random, range(100)):
        # Each expression is paired with its values at all places.
        numbers = rng.sample([0, 1, 2, 3, 50, 100, low, high, high - 1, -1, -4], 3)
        pool = [(expressions.constant(x, dtype), [wrapped(x, dtype)] * 15) for x in numbers]
        pool += [(expressions.number(indices.of(x), dtype), [p[x] for p in places]) for x in axes]
        for _ in range(8):
            name, ((a, left), (b, right)) = rng.choice([*ON_INTEGERS]), rng.choices(pool, k=2)
            kind = expressions.BOOL if "compare" in name else dtype
            between = rng.choice([kind, np.dtype(np.int8), np.dtype(np.int64)])
            found, expected = (
                expressions.apply(name, kind, a, b),
                map(ON_INTEGERS[name], left, right),
            )
            for step in (kind, between, dtype):
                found = expressions.apply("convert", step, found)
                expected = [wrapped(x, step) for x in expected]
            assert [evaluate(found, x) for x in places] == expected
            clamped = expressions.clamped(found, limit := rng.choice([0, 2, 6, 300]))
            assert [evaluate(clamped, x) for x in places] == [
                min(max(x, 0), limit) for x in expected
            ]
            pool.append((found, expected))


X, Y, FLAG = Array(F32, (8,)), Array(F32, (8,)), Array(expressions.BOOL, ())
(STEP,), (PLACE,) = indices.over((8,))
ELEMENT, ZERO = Load(X, (PLACE,)), expressions.constant(0, F32)


def computing(value=ELEMENT, place=PLACE, array=Y, updated=(), **store):
    nest = Nest((STEP,), (Store(array, (place,), value, **store),))
    return Compute(None, (Y,), (nest,), dict(updated))


def summed(term, axis):
    return Total(Reduce((axis,), (term,), (ZERO,), expressions.combiner("add", F32), 32), 0)


INNER, OUTER, FLIPPED = Axis(-1, 2), Axis(-2, 2), indices.total([(STEP, -1)], 7)
MALFORMED = {
    "read before it is defined": [computing(Load(Array(F32, (8,)), (PLACE,)))],
    "defined twice": [computing(), computing()],
    "a result is not defined": [],
    "an axis has no loop": [computing(Load(X, (indices.of(Axis(1, 8)),)))],
    "not into a result": [computing(array=X)],
    "a store has the wrong dtype": [computing(expressions.constant(0, I32))],
    "a guard is not a boolean": [computing(guard=ELEMENT)],
    "left undefined": [computing(guard=Load(FLAG, ()))],
    "store the same element": [computing(place=indices.ZERO)],
    "wrong rank": [computing(Load(X, (PLACE, PLACE)))],
    "leaves its array": [computing(Load(X, (indices.shifted(PLACE, 1),)))],
    "loaded where it is not stored": [computing(Load(Y, (FLIPPED,)), updated={Y: X})],
    "the dtypes of `add` differ": [computing(Apply("add", F32, (ELEMENT, Load(FLAG, ()))))],
    "not an integer": [computing(Load(X, (indices.of(nodes.Clamp(ELEMENT, 7)),)))],
    "not associative": [computing(nodes.Scan("subtract", STEP, ELEMENT))],
    "lies within another": [
        computing(summed(summed(Load(X, (indices.total([(INNER, 1), (OUTER, 2)]),)), INNER), OUTER))
    ],
    "two arrays differ": [Branch(None, (Y,), FLAG, (Block((), (X,)), Block((), (FLAG,))))],
    "gives no boolean": [
        Loop(None, (Y,), (X,), (Array(F32, (8,)),), Block((), (X,)), Block((), (X,)), None)
    ],
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_the_verifier_refuses(fault):
    verifier.verify(Block((computing(Load(Y, (PLACE,)), updated={Y: X}),), (Y,)), [X, FLAG])
    with pytest.raises(verifier.Malformed, match=fault):
        verifier.verify(Block(tuple(MALFORMED[fault]), (Y,)), [X, FLAG])


def test_a_listing_tells_close_constants_apart_under_any_print_options():
    def text(number):
        wide = expressions.constant(number, np.dtype(np.float64))
        return listing.text(Block((computing(Apply("convert", F32, (wide,))),)), [])

    with np.printoptions(precision=2, legacy="1.13"):
        assert len({text(x) for x in (0.0, -0.0, 1.0, 1 + 2**-52, np.nan, -np.nan)}) == 6


def test_the_windows_of_a_scatter_are_never_cut():
    item, column, table = Axis(0, 10), Axis(1, 64), Array(I32, (10,))
    corner = expressions.clamped(Load(table, (indices.of(item),)), 100)
    source = expressions.clamped(expressions.signed(indices.shifted(column, -32)), 7)
    store = Store(
        Array(F32, (164,)), (indices.total([(corner, 1), (column, 1)]),), Load(X, (source,))
    )
    assert len(shaping.in_parts(Nest((item, column), (store,)), ())) > 1
    assert len(shaping.in_parts(Nest((item, column), (store,), frozenset([item])), ())) == 1
