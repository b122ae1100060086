"""Estimates how far rounding alone can move a program's results, by running it with more of it.

Each value has a shadow. The shadow of an operation that can cancel is computed from operands that
are off by a few units in the last place. Integers, comparisons and branches follow the values
themselves, so a shadow takes the same path, and only differs by what the rounding adds up to.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from iree.jax.program import equations

# The results of these can be much smaller than what their operands were rounded by.
_CANCELLING = {
    *("add", "add_any", "sub"),
    *("log", "sin", "cos", "tan", "acos", "acosh", "lgamma", "digamma", "polygamma"),
}
_CONTRACTIONS = ("dot_general", "conv_general_dilated")
# These round their own partial results, so even exact operands give noise.
_SUMMING = {
    *("reduce_sum", "reduce_window_sum", "cumsum", "cumlogsumexp", "scatter-add"),
    *(*_CONTRACTIONS, "fft"),
    *("cholesky", "lu", "qr", "geqrf", "householder_product", "eig", "eigh", "svd", "schur"),
    *("triangular_solve", "tridiagonal_solve", "custom_linear_solve", "call_exported"),
}
# The parts of a complex product are sums.
_SUMMING_IF_COMPLEX = {"mul", "div", "integer_pow", "square", "pow", "exp"}
_STEPWISE = {"floor", "ceil", "round", "sign", "rem", "nextafter", "reduce_precision"}
_REFS = {"new_ref", "ref", "get", "swap", "addupdate", "freeze"}
# The most units in the last place that an operand is off by, by the bytes of a real number.
_UNITS = {2: 1, 4: 8, 8: 8}


class Pair(NamedTuple):
    """An exact value, such as an argument, is its own shadow."""

    value: Any
    shadow: Any


def evaluate(closed: Any, consts: Sequence[Any], inputs: Sequence[Any], seed: Any) -> list[Pair]:
    """The outputs of a closed jaxpr, for inputs that are pairs or exact arrays.

    Each `seed`, a uint32, gives other errors.
    """
    pairs = [x if isinstance(x, Pair) else Pair(x, x) for x in inputs]
    return _Shadowing(seed * jnp.uint32(0x3C6EF372)).run(closed.jaxpr, consts, pairs)


class _Shadowing:
    def __init__(self, seed: Any) -> None:
        self._seed, self._operands = seed, itertools.count()

    def run(self, jaxpr: Any, consts: Sequence[Any], inputs: Sequence[Pair]) -> list[Pair]:
        known = {var: Pair(x, x) for var, x in zip(jaxpr.constvars, consts, strict=True)}
        known |= zip(jaxpr.invars, inputs, strict=True)

        def read(atom: Any) -> Pair:
            return Pair(atom.val, atom.val) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            outputs = self._apply(equation, list(map(read, equation.invars)))
            known |= zip(equation.outvars, outputs, strict=True)
        return list(map(read, jaxpr.outvars))

    def _call(self, closed: Any, *inputs: Pair) -> list[Pair]:
        return self.run(*equations.opened(closed), inputs)

    def _apply(self, equation: Any, inputs: list[Pair]) -> Sequence[Pair]:
        name, params = equation.primitive.name, equation.params
        if (called := equations.callee(equation)) is not None:
            return self._call(called, *inputs)
        if name == "cond":
            branches = [lambda x=x: self._call(x, *inputs[1:]) for x in params["branches"]]
            return lax.switch(inputs[0].value, branches)  # type: ignore[no-any-return]
        if name == "scan":
            return self._scan(equation, inputs)
        if name == "while":
            return self._while(params, inputs)
        values = _bind(equation, [pair.value for pair in inputs])
        has_floats = any(_is_inexact(var.aval) for var in equation.outvars)
        is_repeatable = not equation.effects and "callback" not in name
        if name not in _REFS and (name in _STEPWISE or not (has_floats and is_repeatable)):
            return [Pair(x, x) for x in values]
        operands = [pair.shadow for pair in inputs]
        is_complex = any(_is_inexact(v.aval, jnp.complexfloating) for v in equation.outvars)
        if name in _SUMMING or (is_complex and name in _SUMMING_IF_COMPLEX):
            # A matmul of bfloat16 into float32 is as precise as float32.
            if not (name in _CONTRACTIONS and _widens(equation)):
                operands = list(map(self._rounded, operands))
        elif name in _CANCELLING:
            operands = [y if x is y else self._rounded(y) for x, y in inputs]
        pairs = zip(values, _bind(equation, operands), equation.outvars, strict=True)
        return [Pair(x, y if name in _REFS or _is_inexact(v.aval) else x) for x, y, v in pairs]

    def _scan(self, equation: Any, inputs: list[Pair]) -> list[Pair]:
        params, (constants, carried) = equation.params, equations.scan_counts(equation)

        def step(carry: list[Pair], sliced: list[Pair]) -> tuple[list[Pair], list[Pair]]:
            outputs = self._call(params["jaxpr"], *inputs[:constants], *carry, *sliced)
            return outputs[:carried], outputs[carried:]

        first, xs = inputs[constants : constants + carried], inputs[constants + carried :]
        last, ys = lax.scan(step, first, xs, params["length"], params["reverse"])
        return last + ys

    def _while(self, params: Any, inputs: list[Pair]) -> list[Pair]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def with_condition(carry: list[Pair]) -> tuple[Any, list[Pair]]:
            return self._call(params["cond_jaxpr"], *inputs[:first], *carry)[0].value, carry

        def iteration(state: tuple[Any, list[Pair]]) -> tuple[Any, list[Pair]]:
            goes_on, old = state
            new = self._call(params["body_jaxpr"], *inputs[first:second], *old)
            if jnp.ndim(goes_on):  # Under `vmap`, each row stops at its own time.
                new = jax.tree.map(lambda a, b: _select(goes_on, a, b), new, old)
            return with_condition(new)

        start = with_condition(inputs[second:])
        return lax.while_loop(lambda state: jnp.any(state[0]), iteration, start)[1]

    def _rounded(self, x: Any) -> Any:
        if not _is_inexact(aval := jax.typeof(x)):
            return x
        if aval.dtype.kind == "c":
            return lax.complex(self._rounded(jnp.real(x)), self._rounded(jnp.imag(x)))
        if (units := _UNITS.get(aval.dtype.itemsize)) is None:
            return x
        # A hash of the number itself gives each iteration of a loop other errors.
        bits = lax.bitcast_convert_type(jnp.asarray(x, "float32"), "uint32")
        bits += self._seed + jnp.uint32(next(self._operands) * 0x9E3779B9 % 2**32)
        for _ in range(2):
            bits = (bits ^ bits >> 15) * jnp.uint32(0x2C1B3C6D)
        error = (bits.astype("float32") / 2.0**31 - 1) * units * float(jnp.finfo(aval.dtype).eps)
        return x * (1 + error.astype(aval.dtype))


def _bind(equation: Any, operands: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def _widens(equation: Any) -> bool:
    size = equation.outvars[0].aval.dtype.itemsize
    return all(atom.aval.dtype.itemsize < size for atom in equation.invars)


def _select(rows: Any, new: Any, old: Any) -> Any:
    return jnp.where(jnp.expand_dims(rows, range(rows.ndim, jnp.ndim(new))), new, old)


def _is_inexact(aval: Any, kind: Any = jnp.inexact) -> bool:
    return hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, kind)
